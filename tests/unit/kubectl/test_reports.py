"""What the kubectl plugin makes of reports that are old, cut, missing or from an older daemon."""

import time

import msgspec
import pytest

from nodeplugin import kubectl
from nodeplugin.apiserver import fleet, trust
from nodeplugin.apiserver.objects import timestamp
from nodeplugin.kubectl import cluster, maintenance, rollout
from tests.fleet import policy
from tests.standins.api_store import ApiStore
from tests.standins.kubectl import kubectl_on, run_plugin

HOLDING = [{"type": kind, "status": "True"} for kind in ("Ready", "ConfigApplied", "Healthy")]
CONFIG = {"source": "policy", "name": "all", "generation": 1, "offered": "all/1"}
CONFIG |= {"followsPolicies": True}


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(cluster.Cluster, "looks", lambda _: [None])
    made = ApiStore().install_fleet()
    made.objects["nodes"].clear()
    return made


def report(api, name, ago=0, lease=(), **status):
    """Add a node whose daemon was last heard so many seconds ago."""
    head = {"version": "1", "leaseNamespace": "nodeplugin", "conditions": HOLDING, "config": CONFIG}
    api.put("nodes", {"metadata": {"name": name}})
    api.put("sharedcpunodes", {"metadata": {"name": name}, "status": head | status})
    api.clock = lambda: time.time() - ago
    metadata = {"name": fleet.heartbeat_name(name), "labels": {fleet.HEARTBEAT_LABEL: "true"}}
    spec = {"renewTime": timestamp(api.clock())}
    api.put("leases", {"metadata": metadata | dict(lease), "spec": spec})
    api.clock = time.time


def states(api, line):
    return {each["name"]: each["state"] for each in run_plugin(api, line).json()["nodes"]}


def test_a_node_with_no_daemon_is_named_and_is_not_done(api):
    stored = api.put("sharedcpupolicies", policy("all", {"sharedCpus": 2}))
    typed = msgspec.json.decode(msgspec.json.encode(stored), type=fleet.SharedCpuPolicy)
    report(api, "a", config=CONFIG | {"offeredRevision": trust.revision(typed)})
    assert run_plugin(api, "rollout all") == (0, "generation 1: 1 of 1 node done\n", "")
    for name in "bc":
        api.put("nodes", {"metadata": {"name": name}})
    code, out, err = run_plugin(api, "rollout all")
    assert (code, out) == (1, "generation 1: 1 of 3 nodes done, 2 unknown\n")
    for told in (err, run_plugin(api, "status").out, run_plugin(api, "doctor").out):
        assert "no daemon reports for b, c" in told
    assert states(api, "status b --json") == {"b": "missing"}


def test_rollout_waits_for_no_node_that_has_no_daemon_once_the_rest_are_done(api, monkeypatch):
    monkeypatch.setattr(cluster.Cluster, "looks", lambda _: looks)
    monkeypatch.setattr(rollout, "FIRST_REPORT_SECONDS", 0)
    api.put("sharedcpupolicies", policy("all", {"sharedCpus": 2}))
    api.put("nodes", {"metadata": {"name": "a"}})
    looks = iter(range(3))
    assert (run_plugin(api, "rollout all").code, list(looks)) == (1, [1, 2])


def test_a_report_of_an_earlier_policy_of_the_same_name_is_not_done(api):
    api.clock = lambda: time.time() - 30
    api.put("sharedcpupolicies", policy("all", {"sharedCpus": 2}))
    report(api, "new", config=CONFIG | {"offeredRevision": "another-uid/0"})
    report(api, "older-paused", ago=60)
    report(api, "older-running")
    wanted = {"new": "waiting", "older-paused": "waiting", "older-running": "done"}
    assert states(api, "rollout all --json") == wanted


def test_whoever_holds_a_turn_is_named_even_outside_the_policy(api):
    api.put("sharedcpupolicies", policy("all", {"sharedCpus": 2}))
    report(api, "a")
    turn = {"name": "nodeplugin-turn-0.all", "labels": {fleet.TURN_LABEL: "all"}}
    api.put("leases", {"metadata": turn, "spec": {"holderIdentity": "gone"}})
    assert "gone has a turn" in (told := run_plugin(api, "rollout all").err)
    assert "delete the Lease nodeplugin/nodeplugin-turn-0.all" in told


def test_only_a_fresh_heartbeat_vouches_for_a_report(api):
    report(api, "fresh", ago=60)
    report(api, "old", ago=100)
    report(api, "future", ago=-3600)
    report(api, "rolled-back", lease={"annotations": {fleet.STALE_ANNOTATION: "left behind"}})
    report(api, "elsewhere", leaseNamespace="other")
    assert states(api, "status --json") == {
        **dict.fromkeys(("fresh", "rolled-back"), "ready"),
        **{"old": "dead", "future": "unknown", "elsewhere": "dead"},
    }
    assert "ahead of this machine's clock" in run_plugin(api, "doctor future").out


def test_what_an_old_or_cut_list_lacks_is_not_taken_to_be_absent(api):
    listed = [{"namespace": "ran", "pod": "du", "state": "bound", "pool": "p"}]
    report(api, "cut", containers=listed, containerCount=3)
    report(api, "dead", ago=100, containers=listed, containerCount=1)
    report(api, "older", problems=[{"message": "a typo"}] * 50)
    out = run_plugin(api, "pods").out
    assert [line.split()[-1] for line in out.splitlines() if "ran/du" in line] == [
        "bound",
        "unknown",
    ]
    assert "cut may have others: its report leaves out 2 more containers" in out
    assert "it may be on cut" in run_plugin(api, "explain ran/other").err
    assert "leaves out any problems past 50" in run_plugin(api, "status older").out
    assert "cannot tell whether it has the pool" in run_plugin(api, "cordon new dead").err


def test_no_field_of_a_report_can_drive_the_terminal(api):
    def spoilt(*keys):
        return dict.fromkeys(keys, "\x1b[2J")

    container = spoilt("container", "reason", "pool", "state") | {"namespace": "n", "pod": "p"}
    report(
        api,
        "a",
        **spoilt("version"),
        findings=[spoilt("code", "severity", "message", "fix", "since")],
        problems=[spoilt("kind", "message")],
        pools=[spoilt("name", "cpus")],
        containers=[container],
        waiting=[container],
    )
    for line in ("status", "doctor", "pods", "explain n/p"):
        out = run_plugin(api, line).out
        assert ("\x1b" in out, r"\x1b[2J" in out) == (False, True)


@pytest.mark.parametrize("command", ["cordon", "drain", "uncordon"])
def test_an_order_gets_through_while_others_come_for_other_pools(api, command, monkeypatch):
    monkeypatch.setattr(maintenance, "SPREAD_SECONDS", 0)
    others, key = [f"p{n}" for n in range(7)], "drain" if command == "drain" else "cordon"
    after = [] if command == "uncordon" else ["api"]
    report(api, "a", observedGeneration=99, pools=[{"name": "ours", "cordonedBy": after}])
    spec = api.objects["sharedcpunodes"]["a"]["spec"]
    spec[key] = [*others, "ours"] if command == "uncordon" else []

    def somebody_is_quicker():
        pools = api.objects["sharedcpunodes"]["a"]["spec"][key]
        if others:
            (pools.remove if command == "uncordon" else pools.append)(others.pop(0))

    said = run_plugin(api, f"{command} ours a", before_patch=somebody_is_quicker)
    left = api.objects["sharedcpunodes"]["a"]["spec"][key]
    assert (said.code, left) == (0, [] if command == "uncordon" else ["p0", "ours"])


def test_an_order_is_not_done_until_its_pool_shows_it(api):
    unready = [{"type": "Ready", "status": "False", "message": "the runtime has gone"}]
    report(api, "a", observedGeneration=99, pools=[{"name": "p"}], conditions=unready)
    code, _, err = run_plugin(api, "cordon p a")
    assert (code, "not done in time; the node reports: the runtime has gone" in err) == (1, True)


@pytest.mark.parametrize("command", ["status", "pods", "doctor"])
def test_more_nodes_take_no_more_calls_and_each_list_is_paged(api, command, capsys):
    def calls(count):
        for number in range(count):
            report(api, f"n{number}", containers=[{"pod": f"p{number}"}], containerCount=1)
        with kubectl_on(api) as run:
            assert kubectl.main([command]) == 0
        return [call.args[0] for call in run.call_args_list]

    few = calls(2)
    assert calls(200) == few
    assert all("--chunk-size=500" in call for call in few)
