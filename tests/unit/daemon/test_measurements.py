"""The kubectl plugin's orders to measure, carried out by a real daemon and its real children."""

import contextlib
import signal
import subprocess

import psutil
import pytest

from nodeplugin.kubectl import advising
from nodeplugin.stubs import cri_pb2 as cri
from tests.machines import TWO_POOLS, write
from tests.standins.api_server import NODE, ApiServer
from tests.standins.kubectl import run_plugin
from tests.standins.kubelet import serve
from tests.standins.preludes import QUICK_ANSWERS, in_a_fleet
from tests.standins.rig import eventually, eventually_equal

PRELUDE = in_a_fleet(grace=0.3)


@pytest.fixture
def api(rig):
    with contextlib.closing(ApiServer(rig.root).install_fleet()) as server:
        server.flags = "--fleet", f"--kubeconfig={server.kubeconfig}", f"--node-name={NODE}"
        yield server
        rig.kill()


def start(rig, api, prelude="", flags=()):
    rig.start(TWO_POOLS, *api.flags, *flags, prelude=PRELUDE + prelude)
    eventually(lambda: api.objects["leases"] and status(api))


def status(api):
    return api.objects["sharedcpunodes"].get(NODE, {}).get("status", {})


def answers(api):
    return {each["id"]: each for each in status(api)["measuring"]["answers"]}


def states(api):
    return {key: each["state"] for key, each in answers(api).items()}


def order(api, key, command="top", seconds=0.1, **more):
    given = {"command": command, "seconds": seconds, "daemon": status(api)["measuring"]["daemon"]}
    api.change("sharedcpunodes", NODE, spec={"measure": {key: given | more}})


def withdraw(api, key):
    api.change("sharedcpunodes", NODE, spec={"measure": {key: None}})


def children(rig):
    return psutil.Process(rig.daemon.pid).children()


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextlib.contextmanager
def sleeper_in(rig, container):
    with subprocess.Popen(["sleep", "600"]) as process:
        try:
            write(rig.runtime.cgroup(container) / "cgroup.threads", process.pid)
            yield process.pid
        finally:
            process.kill()


def test_top_and_threads_show_the_nodes_own_reports_and_leave_nothing_behind(rig, api):
    start(rig, api)
    du, other = rig.run(rig.pod("du")), rig.run(rig.pod("du-2"), "12-13")
    eventually(lambda: status(api)["containerCount"] == 2)
    with sleeper_in(rig, du) as pid, sleeper_in(rig, other):
        [node] = run_plugin(api, "top --interval=0.1 -o json").json()["nodes"]
        assert {each["name"]: each["pool"] for each in node["containers"]} == {
            "ran/du/app": "numa0",
            "ran/du-2/app": "numa1",
        }
        code, out, err = run_plugin(api, f"top node/{NODE} --interval=0.1")
        assert (code, err, "ran/du/app" in out, f"Node {NODE}" in out) == (0, "", True, True)

        said = run_plugin(api, "threads pod/du -n ran --interval=1 --json")
        [container] = said.json()["containers"]
        assert [(each["id"], each["name"]) for each in container["threads"]] == [(pid, "sleep")]
        assert (said.code, "du-2" in said.out) == (int(not said.json()["ok"]), False)
        out = run_plugin(api, "threads ran/du --interval=1").out
        assert ("sleep" in out, "Checked 1 thread in 1 container" in out) == (True, True)
    eventually_equal(lambda: answers(api), {})
    assert (api.objects["sharedcpunodes"][NODE]["spec"]["measure"], children(rig)) == ({}, [])


@pytest.fixture
def running(rig):
    """Yield the containers that a runtime at `listing.sock` lists, for the test to add to."""
    listed = cri.ListReply()
    server = serve(
        rig.root / "listing.sock",
        "runtime.v1.RuntimeService",
        ListContainers=lambda *_: listed.SerializeToString(),
    )
    yield listed.containers
    server.stop(None).wait()


def test_advise_runs_on_the_node_and_top_does_not_wait_for_it(rig, api, running):
    (procfs := rig.root / "proc").mkdir()
    start(rig, api, flags=(f"--cri-socket={rig.root}/listing.sock", f"--procfs={procfs}"))
    code, _, err = run_plugin(api, "advise --duration=1")
    assert (code, f"{NODE}: {advising._NOTHING_TO_FREE}" in err) == (1, True), err

    du = rig.run(pod := rig.pod("du"))
    rig.list_pod(pod, du, [4, 5])
    names = {"pod.namespace": "ran", "pod.name": "du", "pod.uid": pod.uid, "container.name": "app"}
    running.add(id=du.id, labels={f"io.kubernetes.{key}": name for key, name in names.items()})
    write(rig.runtime.cgroup(du) / "cpu.stat", "usage_usec 0")
    with sleeper_in(rig, du):
        said = run_plugin(api, f"advise {NODE} --duration=1 --json")
        assert (said.code, said.err) == (0, "")
        [found] = said.json()["containers"]
        wanted = {"name": "ran/du/app", "node": NODE, "cpus": 2, "mixed": True}
        assert wanted.items() <= found.items()
        for key in "ab":
            order(api, key, "advise", seconds=600)
        assert run_plugin(api, "top --interval=0.1").code == 0
        eventually_equal(lambda: states(api), {"a": "running", "b": "running"})


def test_orders_at_once_get_their_own_answers_and_bad_ones_say_why(rig, api):
    start(rig, api)
    order(api, "a", seconds=0.1)
    order(api, "b", seconds=1)
    faults = {
        "dash": ({"command": "threads", "seconds": 1, "pod": "--help/x"}, '"--help/x" has no'),
        "none": ({"command": "threads", "seconds": 1}, '"" must be NAMESPACE/POD'),
        "null": ({"command": "threads", "seconds": 1, "pod": "a/\0"}, "cannot run verify"),
        "long": ({"seconds": 61}, "top takes 0.1 to 60 s, not 61 s"),
        "word": ({"command": "setup"}, 'no command "setup"'),
    }
    for key, (fields, _) in faults.items():
        order(api, key, **fields)
    eventually_equal(
        lambda: states(api), {"a": "done", "b": "done"} | dict.fromkeys(faults, "failed")
    )
    found = answers(api)
    assert found["a"]["report"] != found["b"]["report"]
    for key, (_, words) in faults.items():
        assert words in found[key]["error"]
    assert "measuring" not in run_plugin(api, "status --json").json()["nodes"][0]


def test_an_answer_expires_and_the_next_command_removes_its_order(rig, api):
    start(rig, api, QUICK_ANSWERS)
    order(api, "left")
    eventually_equal(lambda: states(api), {"left": "expired"})
    assert answers(api)["left"]["report"] == ""
    assert run_plugin(api, "top --interval=0.1").code == 0
    eventually_equal(lambda: answers(api), {})


def test_long_orders_hold_up_no_cordon_and_end_when_they_are_withdrawn(rig, api):
    start(rig, api, QUICK_ANSWERS)
    for key in "ab":
        order(api, key, seconds=60)
    eventually(lambda: len(children(rig)) == 2)
    assert run_plugin(api, f"drain numa0 {NODE}").code == 0
    code, _, err = run_plugin(api, "top --interval=0.1")
    assert (code, "it is busy with 2 such orders" in err) == (1, True)
    backup = api.objects["sharedcpunodes"][NODE]["spec"]["measure"]
    withdraw(api, "a")
    withdraw(api, "b")
    eventually_equal(lambda: (children(rig), answers(api)), ([], {}))
    api.change("sharedcpunodes", NODE, spec={"measure": backup})  # as a restore of etcd would
    eventually_equal(lambda: states(api), {"a": "expired", "b": "expired"})
    assert children(rig) == []


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_child_ends_with_its_daemon_and_the_next_daemon_does_not_repeat_it(rig, api, how):
    start(rig, api)
    order(api, "a", seconds=60)
    eventually_equal(lambda: states(api), {"a": "running"})
    [child], first = eventually(lambda: children(rig)), status(api)["measuring"]["daemon"]
    rig.daemon.send_signal(how)
    rig.daemon.wait(10)
    eventually(lambda: has_ended(child))
    rig.spawn(*api.flags, prelude=PRELUDE)
    rig.runtime.accept()
    eventually(lambda: status(api)["measuring"]["daemon"] not in ("", first))
    assert (answers(api), children(rig)) == ({}, [])
    assert run_plugin(api, "top --interval=0.1").code == 0
    assert api.objects["sharedcpunodes"][NODE]["spec"]["measure"] == {}
