"""The sweep under faults. The threads are real, and their cgroups are plain files."""

import contextlib
import json
import os
import subprocess
import sys
import time

import pytest

from testbed import pod
from tests.machines import write
from tests.standins.preludes import REFUSED_MASK_OF_MAIN_THREADS
from tests.standins.rig import eventually, eventually_equal
from tests.standins.runtime import RefusedError

POOL, OWN, BOTH = {0}, {1}, {0, 1}
# The main thread polls, and a helper sleeps.
PROGRAM = """
import select, signal, sys, threading
helper = threading.Thread(target=threading.Event().wait, daemon=True)
helper.start()
open(f"/proc/self/task/{helper.native_id}/comm", "w").write("helper")
if sys.argv[1] == "go":  # it handles signals as Go does, until it gets some input
    for number in range(signal.SIGRTMIN, signal.SIGRTMAX + 1): signal.signal(number, print)
print(helper.native_id, flush=True)
while sys.argv[1] == "go" and not select.select([0], [], [], 0)[0]: pass
for number in range(signal.SIGRTMIN, signal.SIGRTMAX + 1): signal.signal(number, signal.SIG_DFL)
while sys.argv[1] != "idle": pass
sys.stdin.read()
"""

pytestmark = pytest.mark.skipif(not os.sched_getaffinity(0) >= BOTH, reason="it needs CPUs 0 and 1")


@pytest.fixture
def run(rig):
    """Return a function that starts a container, and returns it with its two threads' ids."""
    rig.kubelet.allocatable = [1]
    with contextlib.ExitStack() as stack:

        def start(mode="idle", others=(), **wishes):
            command = ["taskset", "-c", "0,1", sys.executable, "-ISc", PROGRAM, mode]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            stack.enter_context(process)
            stack.callback(process.kill)
            threads = process.pid, int(process.stdout.readline())
            rig.runtime.create(app := rig.container(rig.pod(**wishes), "1"))
            listed = "\n".join(map(str, (*others, *threads)))
            write(rig.runtime.cgroup(app) / "cgroup.threads", listed)
            rig.runtime.start(app)
            return app, *threads

        yield start


def test_the_start_has_its_mask_before_the_reply_though_a_thread_has_ended(rig, run):
    rig.start({"sharedCpus": "0"})
    _, main, helper = run(others=[2**22 + 1])
    assert [os.sched_getaffinity(each) for each in (main, helper)] == [OWN, OWN]


def test_threads_that_cannot_be_listed_are_a_problem_until_the_container_ends(rig, run):
    rig.start({"sharedCpus": "0"})
    app, _, _ = run()
    (rig.runtime.cgroup(app) / "cgroup.threads").unlink()
    rig.wait_problem("sweep", "No such file")
    rig.runtime.stop(app)
    eventually_equal(rig.problems, {})


def test_a_container_that_an_older_release_started_is_not_narrowed(rig, run):
    rig.start({"sharedCpus": "0"})
    (old, old_main, _), (_, new_main, _) = run(), run()
    rig.kill()
    (rig.run_dir / f"thread-modes/{old.id}.json").unlink()
    for main in (old_main, new_main):
        os.sched_setaffinity(main, BOTH)
    rig.restart()
    eventually_equal(lambda: os.sched_getaffinity(new_main), OWN)
    assert os.sched_getaffinity(old_main) == BOTH
    assert [each["threads"] for each in rig.status()["containers"]] == ["manual", "auto"]


def test_threads_with_the_first_mask_follow_new_exclusive_cpus(rig, run):
    """A kubelet that has lost its state allocates afresh."""
    rig.kubelet.allocatable = [0, 1]
    rig.start({"sharedCpus": "2"})
    app, main, _ = run()
    time.sleep(1)
    rig.list_pod(rig.runtime.pods[app.pod_sandbox_id], app, [0, 1])
    rig.runtime.update(app, "0-1")
    eventually_equal(lambda: os.sched_getaffinity(main), BOTH)


def test_a_process_is_spared_as_go_only_for_as_long_as_it_is_go(rig, run):
    """A container's first process is runc, a Go program, until it calls exec."""
    rig.start({"sharedCpus": "0"})
    _, main, helper = run("go")
    time.sleep(8)
    assert os.sched_getaffinity(helper) == OWN
    with open(f"/proc/{main}/fd/0", "w") as its_input:
        its_input.write("\n")
    eventually_equal(lambda: os.sched_getaffinity(helper), POOL)


def test_nothing_gives_way_until_it_can_be_recorded(rig, run):
    rig.start({"sharedCpus": "0"})
    app, _, helper = run("spin")
    (obstacle := rig.run_dir / f"masks/.{app.id}.json.new").mkdir()
    rig.wait_problem("sweep", "Is a directory")
    assert os.sched_getaffinity(helper) == OWN
    obstacle.rmdir()
    eventually_equal(lambda: (os.sched_getaffinity(helper), rig.problems()), (POOL, {}))

    rig.remove(rig.run_dir)
    eventually((rig.run_dir / f"masks/{app.id}.json").exists)
    rig.runtime.stop(app)
    eventually(lambda: not list(rig.run_dir.glob("[mt]*s/*.json")))


@pytest.mark.parametrize("is_the_same_thread", [True, False])
def test_the_next_daemon_gives_back_only_what_was_taken(rig, run, is_the_same_thread):
    rig.start({"sharedCpus": "0"})
    app, main, helper = run()
    rig.kill()
    os.sched_setaffinity(helper, POOL)
    with open(f"/proc/{main}/task/{helper}/stat") as stat:
        started = int(stat.read().split()[21]) / os.sysconf("SC_CLK_TCK")
    group = {"why": "quiet", "own": "1", "ours": "", "was": None}
    group["threads"] = {helper: started if is_the_same_thread else started - 1}
    record = {"version": 1, "container_id": app.id, "given": [group], "chose": {}}
    file = write(rig.run_dir / f"masks/{app.id}.json", json.dumps(record))
    rig.restart()
    eventually(lambda: not file.exists())
    assert os.sched_getaffinity(helper) == (OWN if is_the_same_thread else POOL)


def test_a_mask_that_the_kernel_refuses_stops_nothing_else(rig, run):
    pools = [{"name": "real", "cpus": "0"}, {"name": "absent", "cpus": "15"}]
    if 15 in os.sched_getaffinity(0):
        pytest.skip("it needs a machine with fewer than 16 CPUs")
    rig.start({"pools": pools})
    _, _, refused = run(pool="absent", housekeeping="help*")
    other, _, moved = run(pool="real", housekeeping="help*")
    rig.wait_problem("sweep", "Invalid argument")
    eventually_equal(lambda: os.sched_getaffinity(moved), POOL)
    eventually(lambda: '"was":null' in (rig.run_dir / f"masks/{other.id}.json").read_text())
    written = (rig.run_dir / "masks").stat().st_mtime_ns
    time.sleep(3)
    assert os.sched_getaffinity(refused) == OWN
    assert (rig.run_dir / "masks").stat().st_mtime_ns == written


@pytest.mark.parametrize(
    ("config", "wishes", "budget", "mode", "guard"),
    [
        ({}, {}, 0, "auto", False),
        ({}, {"guard": "false"}, 0, "auto", False),
        ({"defaultBudget": 20}, {}, 0, "auto", False),
        ({"maxBudget": 20}, {}, 0, "auto", False),
        ({"threads": "manual"}, {"threads": "auto"}, 0, "auto", False),
        ({"threads": "manual"}, {}, 0, "manual", False),
        ({"defaultBudget": 20}, {"threads": "manual"}, 0, "manual", True),
        ({}, {}, 20, "manual", True),
        ({}, {"guard": "5s"}, 0, "manual", True),
        ({}, {"pin": "pmd"}, 0, "manual", True),
    ],
)
def test_the_mode_follows_the_pod_and_then_the_config(rig, config, wishes, budget, mode, guard):
    rig.start({"sharedCpus": "2-3"} | config).run(rig.pod(**wishes), budget=budget)
    [found] = rig.status()["containers"]
    assert (found["threads"], found["guard"]) == (mode, guard)


def test_the_last_good_config_keeps_its_mode(rig):
    rig.start({"sharedCpus": "2-3", "threads": "manual"}).wait_remembered("manual")
    rig.configure("nonsense: 1")
    rig.restart()
    rig.run()
    assert rig.status()["containers"][0]["threads"] == "manual"


@pytest.mark.parametrize(
    ("key", "value", "remedy"),
    [
        ("threads", "off", "use one of auto, manual"),
        ("housekeeping", "x" * 16, "use the name that"),
    ],
)
def test_a_bad_value_is_refused_alike_by_the_daemon_and_by_explain(
    rig, explain, key, value, remedy
):
    rig.start()
    with pytest.raises(
        RefusedError, match=f"annotation nodeplugin.io/{key}: .*{remedy}"
    ) as refusal:
        rig.run(rig.pod(**{key: value}))
    [fault] = explain(pod("bad", annotations={f"nodeplugin.io/{key}": value}))["faults"]
    assert str(refusal.value).partition("annotation")[2] in fault


def test_one_thread_that_the_kernel_refuses_leaves_the_others_guarded(rig, run):
    rig.start({"sharedCpus": "0"}, prelude=REFUSED_MASK_OF_MAIN_THREADS)
    _, main, helper = run(guard="true")
    eventually_equal(lambda: os.sched_getaffinity(helper), POOL)
    rig.wait_problem("sweep", "busy")
    assert os.sched_getaffinity(main) == BOTH


def test_one_thread_that_the_kernel_refuses_leaves_the_others_their_first_mask(rig, run):
    rig.start({"sharedCpus": "0"}, prelude=REFUSED_MASK_OF_MAIN_THREADS)
    _, main, helper = run()
    assert [os.sched_getaffinity(each) for each in (main, helper)] == [BOTH, OWN]
