"""What `top`, `threads` and `advise` make of nodes that answer, fail, are old or are dead."""

import json
import signal
import subprocess
import time

import pytest

from nodeplugin import kubectl
from nodeplugin.errors import OperationError
from nodeplugin.kubectl import asking, cluster
from tests.standins.api_store import ApiStore
from tests.standins.kubectl import run_plugin
from tests.unit.kubectl.test_reports import report

TOP = {"seconds": 2, "pools": [], "containers": []}
VERIFIED = {"ok": True, "containers": [], "findings": []}
DU = [{"namespace": "ran", "pod": "du"}]


class Fleet(ApiStore):
    """Each node reacts to an order as `reactions` says, as soon as the order is stored."""

    def __init__(self):
        super().__init__()
        self.install_fleet().objects["nodes"].clear()
        self.reactions, self.orders, self.prunes = {}, [], False

    def add(self, name, reaction=None, daemon="first", **more):
        report(self, name, measuring={"daemon": daemon}, **more)
        self.reactions[name] = reaction

    def answer(self, method, path, query, body):
        if method == "PATCH" and self.prunes:
            body = {}
        code, stored = super().answer(method, path, query, body)
        for key, order in stored.get("spec", {}).get("measure", {}).items():
            self.orders.append((name := stored["metadata"]["name"], order))
            if react := self.reactions[name]:
                self.change("sharedcpunodes", name, **react(key, order))
        return code, stored

    def left_behind(self):
        return [
            n for n, each in self.objects["sharedcpunodes"].items() if each["spec"].get("measure")
        ]


def answering(found=None, state="done", **more):
    """React with this answer, which stands after one to somebody else's order."""
    theirs = {"id": "theirs", "state": "failed", "error": "not ours"}
    ours = {"state": state, "report": json.dumps(found), **more}
    return lambda key, _: {"status": {"measuring": {"answers": [theirs, ours | {"id": key}]}}}


def advice(freed, pool, mixed=False, **more):
    container = {"name": "ran/du/app", "cpus": 8, "suggestedCpus": 8 - freed, "budget": 10}
    container["mixed"] = mixed
    sums = {"freedCpus": freed, "poolCpus": pool, "netCpus": freed - pool}
    return answering(
        {"seconds": 60, "containers": [container], "adopt": freed > pool, **sums, **more}
    )


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(asking, "LOOK_SECONDS", (0.01, 0.01))
    return Fleet()


@pytest.mark.parametrize(
    ("node", "words"),
    [
        ({"ago": 600}, "has not been heard from for 10 min"),
        ({}, "it did not answer in time"),
        (
            {"daemon": "", "observedGeneration": 9},
            "its daemon, of version 1, takes no such order; upgrade it",
        ),
        (
            {"reaction": lambda *_: {"status": {"measuring": {"daemon": "second"}}}},
            "its daemon has restarted",
        ),
        ({"reaction": lambda *_: {"spec": {"measure": None}}}, "the order was removed"),
        ({"reaction": answering(state="expired")}, "its answer was dropped"),
        ({"reaction": answering(state="failed", error="no \x1b[2J")}, "no \\x1b[2J"),
        ({"reaction": answering([])}, "its answer is not a report"),
        ({"reaction": answering({"pools": 3})}, "cannot read its report"),
    ],
)
def test_a_node_with_no_report_is_named_and_the_others_are_shown(api, node, words):
    api.add("a", **node)
    api.add("b", answering(TOP))
    code, out, err = run_plugin(api, "top --interval=0.1 --timeout=0.1")
    assert (code, err.startswith("nodeplugin: a: "), words in err) == (1, True, True), err
    assert ("Node b" in out, "No container has a pool." in out) == (True, True)
    assert api.left_behind() == []


def test_an_older_resource_is_told_from_an_older_daemon(api):
    api.add("a", daemon="")
    api.prunes = True
    code, _, err = run_plugin(api, "top")
    assert (code, "resource is too old" in err, "crds.yaml" in err) == (1, True, True)


def test_a_daemon_that_last_wrote_under_an_older_resource_is_asked_again_by_name(api):
    def react(key, order):
        named = {"status": {"measuring": {"daemon": "now"}}}
        return answering(TOP)(key, order) if order["daemon"] else named

    api.add("a", react, daemon="")
    assert run_plugin(api, "top").code == 0
    assert [order["daemon"] for _, order in api.orders] == ["", "now"]


def test_a_viewer_is_told_the_role_once(api, monkeypatch):
    for name in "abc":
        api.add(name, answering(TOP))
    refusal = {"message": "(Forbidden): User viewer cannot patch resource sharedcpunodes"}
    real = api.answer
    monkeypatch.setattr(
        api, "answer", lambda m, *a: (403, refusal) if m == "PATCH" else real(m, *a)
    )
    code, out, err = run_plugin(api, "top")
    assert (code, out, err.count("takes the role nodeplugin-operator")) == (1, "", 1)


@pytest.mark.parametrize(("failures", "code"), [(2, 0), (10**6, 1)])
def test_an_outage_is_borne_until_the_answer_is_overdue(api, monkeypatch, failures, code):
    real, left = cluster.Cluster.nodes, iter(range(failures))

    def nodes(self, names=None):
        if api.orders and next(left, None) is not None:
            raise OperationError("connection refused")
        return real(self, names)

    api.add("a", answering(TOP))
    monkeypatch.setattr(cluster.Cluster, "nodes", nodes)
    said = run_plugin(api, "top --interval=0.1 --timeout=1")
    assert (said.code, "a: connection refused" in said.err) == (code, bool(code))


def test_a_kill_withdraws_the_order(api, monkeypatch):
    api.add("a")
    monkeypatch.setattr(time, "sleep", lambda _: signal.raise_signal(signal.SIGTERM))
    assert (run_plugin(api, "advise a").code, len(api.orders), api.left_behind()) == (130, 1, [])


def test_many_nodes_measure_together_with_few_requests_at_a_time(api, monkeypatch):
    monkeypatch.setattr(asking, "BATCH", 20)
    running, most, verbs = [], [], []

    def slowly():
        running.append(1)
        most.append(len(running))
        time.sleep(0.01)
        running.pop()
        verbs[:] = [call.args[0][1] for call in subprocess.run.call_args_list]

    for number in range(50):
        api.add(f"n{number}", advice(3, 1))
    found = run_plugin(api, "advise --json", before_patch=slowly).json()
    assert (found["netCpus"], found["complete"], api.left_behind()) == (100, True, [])
    assert 1 < max(most) <= cluster.AT_ONCE
    assert (len(most), verbs.count("get")) == (100, 3 + 2 * 3)


def test_advice_is_summed_over_the_nodes_that_answer(api):
    api.add("gains", advice(6, 2))
    api.add("loses", advice(1, 2))
    api.add("dead", advice(9, 1), ago=600)
    api.put("nodes", {"metadata": {"name": "bare"}})
    said = run_plugin(api, "advise -o json --duration 2m")
    found = said.json()
    assert [found[key] for key in ("freedCpus", "poolCpus", "netCpus")] == [7, 4, 3]
    assert found["whereItPays"] == {"nodes": ["gains"], "freedCpus": 6, "poolCpus": 2, "netCpus": 4}
    assert [each["node"] for each in found["containers"]] == ["gains", "loses"]
    assert (said.code, found["complete"], found["unreported"]) == (1, False, ["bare"])
    assert [each["node"] for each in found["unanswered"]] == ["dead"]
    assert {(name, order["seconds"]) for name, order in api.orders} == {
        ("gains", 120),
        ("loses", 120),
    }

    out = run_plugin(api, "advise").out
    rows = [" ".join(line.split()) for line in out.splitlines()]
    assert {"gains 6 2 4 adopt", "loses 1 2 -1 do not adopt", "dead ? ? ? no answer"} <= set(rows)
    assert "pays on 1 of 2 nodes that answered. Net gain there: 4 CPUs" in out
    assert "Do not adopt on loses." in out
    assert "the sum leaves out dead" in out
    assert run_plugin(api, "advise dead --json").json()["netCpus"] is None
    assert run_plugin(api, "advise loses --json").json()["netCpus"] == -1


def test_a_sum_tells_what_is_not_owed_to_new_pools(api):
    api.add("idle", advice(5, 1, adopt=False, freedWithoutPool=5))
    api.add("using", advice(2, 1, mixed=True))
    api.add(
        "plain", answering(state="failed", error="no container on this node has exclusive CPUs")
    )
    code, out, _ = run_plugin(api, "advise")
    assert (code, "in use, and pays" in out, "Net gain there: 1 CPU (" in out) == (0, True, True)
    assert "lower requests alone free 5 CPUs" in out
    assert "no container has exclusive CPUs on plain" in out
    found = run_plugin(api, "advise --json").json()
    assert (found["complete"], found["nothingToFree"]) == (True, ["plain"])
    assert run_plugin(api, "advise plain").code == 1


def test_a_selector_asks_only_its_nodes(api):
    for name in "ab":
        api.add(name, advice(1, 1))
    api.change("nodes", "b", metadata={"labels": {"edge": ""}})
    assert run_plugin(api, "advise -l edge").code == 0
    assert [name for name, _ in api.orders] == ["b"]


def test_threads_finds_the_node_by_the_pod_or_else_by_the_reports(api):
    api.add("dead", ago=600, containers=DU, containerCount=1)
    api.add("live", answering(VERIFIED), containers=DU, containerCount=1)
    api.add("new", answering(VERIFIED | {"ok": False}))
    said = run_plugin(api, "threads du -n ran --json")
    assert (said.code, said.json()["node"], api.orders[0][1]["pod"]) == (0, "live", "ran/du")
    code, _, err = run_plugin(api, "threads ran/young")
    assert (code, "but it may be on dead" in err) == (1, True)
    young = {"metadata": {"name": "young", "namespace": "ran"}, "spec": {"nodeName": "new"}}
    api.objects["pods"] = {"young": young}
    said = run_plugin(api, "threads ran/young --json")
    assert (said.code, said.json()["node"]) == (1, "new")


def test_what_is_cut_is_told_and_a_pods_text_stays_text(api):
    finding = {"code": "a\x1b[2J", "severity": "warning", "message": "[b]x\x1b]0;", "fix": "\r"}
    cut = [{"list": "threads", "entries": 70}]
    reaction = answering(VERIFIED | {"findings": [finding]}, cut=cut)
    api.add("a", reaction, containers=DU, containerCount=1)
    out = run_plugin(api, "threads ran/du").out
    assert ("leaves out 70 of its threads" in out, "[b]x\\x1b]0;" in out) == (True, True)
    assert out.replace("\n", "").isprintable()
    assert run_plugin(api, "threads ran/du --json").json()["cut"] == {"threads": 70}


@pytest.mark.parametrize(
    "line", ["top --interval=2m", "threads a --interval=0.5", "advise --duration=2h"]
)
def test_a_time_out_of_bounds_is_bad_input(line, capsys):
    with pytest.raises(SystemExit, match="2"):
        kubectl.main(line.split())
    assert f'"{line.rpartition("=")[2]}" must be a time from' in capsys.readouterr().err
