"""A daemon's part in a fleet, against a stand-in API server. tests/cluster has the real one."""

import contextlib
import shutil
import time

import pytest
import yaml

from nodeplugin.apiserver import fleet
from tests.fleet import conditions, policy
from tests.machines import TWO_POOLS, write
from tests.standins.api_server import CUT, NODE, ApiServer
from tests.standins.kubectl import run_plugin
from tests.standins.pages import code, get, scrape
from tests.standins.preludes import (
    NO_FINDINGS,
    NO_ROUTINE_LISTS,
    QUICK_FLEET_REPORTS,
    in_a_fleet,
    one_finding_each,
)
from tests.standins.rig import cpuset, eventually, eventually_equal
from tests.standins.runtime import RefusedError

PRELUDE = in_a_fleet(grace=0.3)
MOVING = {"sharedCpus": "2", "onChange": "move"}


@pytest.fixture
def api(rig):
    with contextlib.closing(ApiServer(rig.root).install_fleet()) as server:
        server.flags = f"--kubeconfig={server.kubeconfig}", f"--node-name={NODE}"
        yield server
        rig.kill()


def start(rig, api, *flags, config=None, prelude=PRELUDE):
    return rig.start(config, *api.flags, *flags, prelude=prelude)


def restart(rig, api, *flags):
    rig.kill()
    rig.spawn(*api.flags, *flags, prelude=PRELUDE)
    rig.runtime.accept()


def status(api):
    return api.objects["sharedcpunodes"].get(NODE, {}).get("status", {})


def expect(api, **reasons):
    eventually(lambda: reasons.items() <= conditions(status(api)).items())


def order(api, **spec):
    eventually(lambda: status(api))
    generation = api.change("sharedcpunodes", NODE, spec=spec)["metadata"]["generation"]
    eventually(lambda: status(api)["observedGeneration"] == generation)


def turns(api):
    return [name for name in list(api.objects["leases"]) if "turn" in name]


def test_a_daemon_waits_for_its_first_policy_without_holding_up_a_rollout(rig, api, port):
    rig.launch(None, *api.flags, "--policy", f"--metrics-address=127.0.0.1:{port}", prelude=PRELUDE)
    expect(api, Ready="NotReady", ConfigApplied="NoPolicy")
    assert (code(port, "/standbyz"), "SharedCpuPolicy" in get(port, "/readyz")[1]) == (200, True)
    api.put("sharedcpupolicies", policy("all", {"sharedCpus": 999}))
    expect(api, Ready="NotReady", ConfigApplied="Refused")
    restart(rig, api, "--policy")  # the daemon restarts on a policy that has never fitted
    api.put("sharedcpupolicies", policy("all", {"sharedCpus": 2, "allowExclusivePools": True}))
    expect(api, Ready="Ready", ConfigApplied="Applied")
    assert (cpuset(rig.run()), rig.problems()) == ("2,4-5", {})
    assert (
        status(api)["config"].items()
        >= {"source": "policy", "name": "all", "generation": 2}.items()
    )
    assert (
        api.objects["sharedcpunodes"][NODE]["metadata"]["ownerReferences"][0]["uid"] == "node-uid"
    )


def test_the_last_good_policy_and_the_cordons_outlast_a_reboot_with_no_api_server(rig, api):
    api.put("sharedcpupolicies", policy("all", TWO_POOLS))
    start(rig, api, "--policy")
    order(api, cordon=["numa0"])
    # This policy is refused, because the kubelet gives CPU 4 out exclusively.
    api.put("sharedcpupolicies", policy("all", {"sharedCpus": "4"}))
    expect(api, ConfigApplied="Refused")
    rig.wait_remembered("numa1")
    rig.kill()
    shutil.rmtree(rig.run_dir)
    rig.kubelet.remember(*rig.kubelet.plugins)
    api.refusal = 503
    restart(rig, api, "--policy")
    rig.wait_ready()
    assert cpuset(rig.run(exclusive="5")) == "5,10-11"
    rig.wait_problem("api", "503")
    api.refusal = None
    eventually(lambda: "api" not in rig.problems())
    rig.configure(TWO_POOLS)
    rig.restart()  # with no API access nobody could lift the cordon, so the daemon drops it
    assert cpuset(rig.run(exclusive="6")) == "2-3,6"


def test_a_file_serves_until_the_first_policy(rig, api, cli):
    start(rig, api, "--policy", f"--config={rig.config_file}")
    eventually(lambda: status(api).get("config", {}).get("source") == "file")
    from_file = status(api)["config"]["hash"]
    api.put("sharedcpupolicies", policy("same", {"sharedCpus": "2,3"}))
    eventually(lambda: status(api)["config"].get("name") == "same")
    expect(api, ConfigApplied="Applied")
    assert status(api)["config"]["hash"] == from_file
    api.put("sharedcpupolicies", policy("same", {"sharedCpus": "2"}))
    eventually(lambda: status(api)["config"]["hash"] != from_file)
    file = write(rig.root / "policy.yaml", yaml.dump(policy("p", {"sharedCpus": 99})))
    assert "policy p: sharedCpus" in cli("pools", "--config", file, "--sysfs", rig.sysfs)[2]


def test_a_daemon_with_no_policy_does_not_take_over_from_one_that_serves(rig, api, port):
    rig.start()
    rig.spawn(*api.flags, "--policy", f"--metrics-address=127.0.0.1:{port}", prelude=PRELUDE)
    eventually(lambda: code(port, "/standbyz") == 503 and "selects" in get(port, "/standbyz")[1])
    api.put("sharedcpupolicies", policy("all", TWO_POOLS))
    eventually(lambda: "selects" not in get(port, "/standbyz")[1])
    assert api.objects["sharedcpunodes"] == {}


def test_containers_move_only_in_the_nodes_turn(rig, api):
    api.put("sharedcpupolicies", policy("all", MOVING))
    app = start(rig, api, "--policy").run(exclusive="4")
    taken = {"name": "nodeplugin-turn-0.all", "labels": {fleet.TURN_LABEL: "all"}}
    api.put("leases", {"metadata": taken, "spec": {"holderIdentity": "other"}})
    api.put("sharedcpupolicies", policy("all", MOVING | {"sharedCpus": "3"}))
    expect(api, ConfigApplied="WaitingForTurn")
    assert cpuset(rig.run(exclusive="5")) == "3,5"
    time.sleep(1.5)
    assert cpuset(app) == "2,4"
    api.delete(taken["name"], "leases")
    expect(api, ConfigApplied="Applied")
    assert cpuset(app) == "3-4"
    eventually(lambda: not turns(api))

    # A new daemon gives up a turn that its predecessor left behind.
    api.put("leases", {"metadata": taken, "spec": {"holderIdentity": NODE}})
    restart(rig, api, "--policy")
    eventually(lambda: not turns(api))


def test_orders_add_to_the_nodes_own_cordons_and_a_rebalance_runs_once(rig, api, cli):
    app = start(rig, api, "--fleet", config=TWO_POOLS).run(exclusive="4")
    rig.call("cordon", pool="numa1")
    order(api, drain=["numa0"], cordon=["numa1"])
    assert [pool["cordonedBy"] for pool in status(api)["pools"]] == [["api"], ["node", "api"]]
    eventually(lambda: "drain_stuck" in rig.problems())
    assert "through the API" in cli("uncordon", "numa1", "--run-dir", rig.run_dir)[2]
    order(api, cordon=[])
    eventually(lambda: cpuset(app) == "4,10-11" and not rig.problems())
    order(api, drain=[], rebalance={"id": "first"})
    eventually(lambda: (status(api).get("rebalance") or {}).get("id") == "first")
    assert (cpuset(app), status(api)["rebalance"]["moved"][0]["toPool"]) == ("2-4", "numa0")
    rig.call("drain", pool="numa0", grace=0)
    rig.call("uncordon", pool="numa0")
    restart(rig, api, "--fleet")
    order(api, cordon=["gone"])
    eventually_equal(lambda: list(rig.problems()), ["misplaced"])
    assert cpuset(app) == "4,10-11"
    api.delete(NODE, "sharedcpunodes")
    eventually(lambda: status(api).get("containerCount") == 1)


def test_events_tell_each_thing_once_and_as_text(rig, api):
    def events():
        found = list(api.objects["events"].values())
        return [(e["reason"].removeprefix("SharedCpus"), e["type"]) for e in found]

    start(rig, api, "--fleet", config=TWO_POOLS)
    api.refusal = 429
    pod = rig.pod("du", pool="numa0", near="volume:/\x1b[2J")
    rig.call("cordon", pool="numa0")
    for _ in range(3):
        with pytest.raises(RefusedError):
            rig.run(pod)
    rig.call("uncordon", pool="numa0")
    rig.run(pod)
    rig.set_online("0-2,4-15")
    time.sleep(1)
    api.refusal = None
    eventually(lambda: ("Lost", "Warning") in events())
    assert [e for e in events() if e[0] != "Waiting"] == [
        ("Granted", "Normal"),
        ("Lost", "Warning"),
    ]
    messages = [each["message"] for each in api.objects["events"].values()]
    assert (len(set(messages)), all(map(str.isprintable, messages))) == (len(messages), True)
    assert {each["involvedObject"]["uid"] for each in api.objects["events"].values()} == {pod.uid}


def test_an_idle_node_writes_only_its_heartbeat(rig, api):
    start(rig, api, "--fleet", prelude=PRELUDE + QUICK_FLEET_REPORTS).run()
    with pytest.raises(RefusedError):
        rig.run(rig.pod(pool="absent"), "6")
    eventually(lambda: status(api).get("waiting") and len(api.objects["events"]) == 2)
    time.sleep(2)
    before = len(api.writes())
    time.sleep(2)
    assert {path.rpartition("/")[2] for _, path in api.writes()[before:]} == {
        fleet.heartbeat_name(NODE)
    }


def test_a_balancer_that_cuts_idle_watches_causes_no_problem_and_no_new_list(rig, api):
    api.put("sharedcpupolicies", policy("all", TWO_POOLS))
    start(rig, api, "--policy", prelude=PRELUDE + NO_ROUTINE_LISTS)
    expect(api, ConfigApplied="Applied")
    time.sleep(2)  # a watch that is cut in its first second has not worked
    api.send_to_watchers(CUT)
    api.put("sharedcpupolicies", policy("all", {"sharedCpus": "2"}))
    eventually(lambda: status(api)["config"]["generation"] == 2)
    order(api, cordon=["default"])
    assert "cannot reach" not in rig.log()
    assert api.requests.count(("GET", fleet.POLICIES)) == 3  # one list and two watches


def test_findings_reach_the_status_and_the_metrics(rig, api, port):
    canned = one_finding_each(doctor="warning", verify="error")
    start(rig, api, "--fleet", f"--metrics-address=127.0.0.1:{port}", prelude=PRELUDE + canned)
    expect(api, Healthy="Errors", ConfigApplied="Applied")
    eventually_equal(
        lambda: [each["code"] for each in status(api)["findings"]], ["by-verify", "by-doctor"]
    )
    wanted = {"findings error", "findings warning", f"config_info {status(api)['config']['hash']}"}
    assert {name: scrape(port).get(name) for name in wanted} == dict.fromkeys(wanted, 1)


def test_with_dra_alone_the_object_is_kept_where_the_cluster_has_it(rig, dra):
    dra.start(TWO_POOLS, prelude=PRELUDE)
    eventually(lambda: dra.api.slices)
    assert (rig.problems(), dra.api.objects["leases"]) == ({}, {})
    dra.api.install_fleet()
    dra.restart(prelude=PRELUDE)
    expect(dra.api, Ready="Ready")


def test_a_node_with_no_policy_has_no_pool_and_one_finding(rig, api, command):
    rig.launch(None, *api.flags, "--policy", prelude=PRELUDE + NO_FINDINGS)
    for cpus, cause in ((None, "no SharedCpuPolicy selects"), (999, "CPU 999")):
        if cpus:
            api.put("sharedcpupolicies", policy("all", {"sharedCpus": cpus}))
        eventually(lambda cause=cause: cause in run_plugin(api, "doctor").out)
        [finding] = run_plugin(api, "doctor --json").json()["findings"]
        assert finding["fix"] == "give the node a policy that fits it"
        assert (conditions(status(api))["Healthy"], status(api)["pools"]) == ("Errors", [])
        told = " ".join(command("status")[1].split())
        assert (told.count(cause), "default" in told, "last good" in told) == (1, False, False)


@pytest.mark.parametrize("has_served", [True, False])
def test_a_policy_that_does_not_fit_the_node_holds_up_no_upgrade(rig, api, port, has_served):
    rig.launch(None, *api.flags, "--policy", prelude=PRELUDE)
    if has_served:
        api.put("sharedcpupolicies", policy("all", TWO_POOLS))
        rig.wait_remembered("numa1")
    api.put("sharedcpupolicies", policy("all", {"sharedCpus": 999}))
    expect(api, ConfigApplied="Refused")
    rig.stand_by(*api.flags, "--policy", "--no-dra", f"--metrics-address=127.0.0.1:{port}")
    with contextlib.closing(rig.runtime.accept_beside().link):
        eventually_equal(lambda: code(port, "/standbyz") and get(port, "/standbyz")[1], "ready\n")


def test_a_daemon_whose_first_policy_does_not_fit_replaces_none_that_serves(rig, api, port):
    api.put("sharedcpupolicies", policy("all", {"sharedCpus": 999}))
    rig.start().stand_by(*api.flags, "--policy", f"--metrics-address=127.0.0.1:{port}")
    eventually(lambda: code(port, "/standbyz") == 503 and "999" in get(port, "/standbyz")[1])


def test_a_daemon_that_stops_says_so_unless_another_takes_over(rig, api):
    start(rig, api, "--fleet")
    expect(api, Ready="Ready")
    first = rig.stand_by(*api.flags, "--fleet", prelude=PRELUDE)
    link = rig.runtime.accept_beside().link
    first.terminate()
    assert first.wait(15) == 0
    assert "Stopped" not in str(api.events)
    rig.wait_ready()
    expect(api, Ready="Ready")
    rig.daemon.terminate()
    assert rig.daemon.wait(15) == 0
    link.close()
    told = {each["type"]: each["status"] for each in status(api)["conditions"]}
    assert told == {"Ready": "False", "ConfigApplied": "Unknown", "Healthy": "Unknown"}
    assert run_plugin(api, "status --json").json()["nodes"][0]["state"] == "stopped"
    restart(rig, api, "--fleet")
    expect(api, Ready="Ready")
