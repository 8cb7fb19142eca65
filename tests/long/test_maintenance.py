"""Pools changed under running pods."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import pytest

from nodeplugin.cpuset import CpuSet
from testbed import container, pod, wait_for
from tests import real
from tests.machines import TWO_POOLS
from tests.real import run_pods
from tests.standins.preludes import MOVE_STEPS, daemon_program, kill_in_a_move

POOLS = {"numa0": CpuSet.parse("2-3"), "numa1": CpuSet.parse("10-11")}
PINNED = ["/bin/threads", "poller:exclusive:tick", "chores:shared:tick"]
TRAP = "/run/nodeplugin-test/trap"

# This script prints the cpuset, the `shared` file and the poller's mask whenever they change. It
# reads them in that order.
SAMPLER = """
import os, sys, time
pid, cpuset = sys.argv[1:]
read = lambda path: open(path).read().strip()
[poller] = [t for t in os.listdir(f"/proc/{pid}/task") if read(f"/proc/{t}/comm") == "poller"]
file = f"/proc/{pid}/root/run/shared-cpus/shared"
last = None
while True:
    now = read(cpuset), read(file), ",".join(map(str, os.sched_getaffinity(int(poller))))
    if now != last: print(*now, flush=True)
    last = now
    time.sleep(0.01)
"""

pytestmark = pytest.mark.usefixtures("tidy")


def start_trapped_daemon(cluster):
    program = daemon_program(kill_in_a_move(TRAP))
    node = cluster.node
    node.sync_code()
    node.spawn("daemon", [*node.python, "-c", program, "run", "--config", real.CONFIG])
    real.wait_ready(cluster)


def assert_settled_on(app, pool):
    wait_for(lambda: real.status(app.node)["containers"][0]["state"] == "bound", "the move to end")
    exclusive = app.exclusive()
    app.wait_cpuset(exclusive | pool)
    assert app.masks() == {"threads": exclusive, "poller": exclusive, "chores": pool}
    assert app.file("shared") == str(pool)
    app.assert_untouched()


def test_a_pinned_workload_through_drains_crashes_reloads_and_hotplug(cluster):
    node = cluster.node
    real.write_config(node, TWO_POOLS)
    start_trapped_daemon(cluster)
    [app] = run_pods(cluster, pod("du", container(cpu="2", command=PINNED)))
    app.wait_threads("poller", "chores")
    exclusive, (old, new) = app.exclusive(), POOLS.values()
    node.spawn("sampler", ["python3", "-ISc", SAMPLER, str(app.pid), app.cpuset_file])

    def samples():
        lines = node.read("/var/log/testbed/sampler.log").splitlines()
        return [tuple(map(CpuSet.parse, line.split())) for line in lines]

    wait_for(samples, "the first sample")
    drained = node.nodeplugin("drain", "numa0", "--grace", "1s").stdout
    assert "default/du/app moved from numa0 (2-3) to numa1 (10-11)" in drained
    assert_settled_on(app, new)
    assert [(cpuset - exclusive, file) for cpuset, file, _ in samples()] in (
        [(old, old), (old | new, old), (old | new, new), (new, new)],
        [(old, old), (old | new, new), (new, new)],
    )

    for step, (source, target) in zip(
        MOVE_STEPS, cycle([("numa1", "numa0"), ("numa0", "numa1")]), strict=False
    ):
        real.control(node, "uncordon", pool=target)
        node.write(TRAP, step)
        assert real.control(node, "drain", pool=source, grace=0.1) == {}
        wait_for(lambda: node.daemon_pid() is None, f"the daemon to die once {step}")
        start_trapped_daemon(cluster)
        assert_settled_on(app, POOLS[target])
        assert [p["name"] for p in real.status(node)["pools"] if p["cordoned"]] == [source]

    real.control(node, "uncordon", pool="numa0")
    assert [problem["kind"] for problem in real.status(node)["problems"]] == ["misplaced"]
    assert len(real.control(node, "rebalance", grace=0.1)["moved"]) == 1
    assert_settled_on(app, old)
    real.control(node, "drain", pool="numa0", grace=0.1)
    real.control(node, "uncordon", pool="numa0")
    real.reload(node, TWO_POOLS | {"sharedCpus": "2-3,9"})
    assert app.shared() == new
    assert len(real.control(node, "apply", grace=0.1)["moved"]) == 1
    assert_settled_on(app, CpuSet.parse("9"))
    real.reload(node, TWO_POOLS | {"sharedCpus": "2-3,11", "onChange": "move"})
    assert_settled_on(app, CpuSet.parse("11"))

    node.end("sampler", signal.SIGKILL)
    for cpuset, file, poller in samples():
        assert (poller, exclusive <= cpuset, bool(cpuset - exclusive)) == (exclusive, True, True)
        assert file
    assert app.cpus_seen("chores") <= CpuSet.parse("2-3,9-11")
    assert app.cpus_seen("poller") <= exclusive

    node.write("/sys/devices/system/cpu/cpu11/online", "0")
    try:
        app.wait_cpuset(exclusive | old)
        wait_for(lambda: app.file("pool") == "numa0", "the files to follow")
        assert app.masks()["poller"] == exclusive
    finally:
        node.write("/sys/devices/system/cpu/cpu11/online", "1")


def test_drains_and_reloads_racing_pods_never_hang_the_runtime(cluster):
    """Scenario 18."""
    node, done = cluster.node, threading.Event()
    log_start = len(node.log("daemon"))
    real.start_daemon(cluster, TWO_POOLS)

    def churn():
        moved = 0
        for pool, cpus in cycle([("numa0", "2,10-11"), ("numa1", "2-3,10")]):
            real.write_config(node, TWO_POOLS | {"sharedCpus": cpus})
            moved += len(real.control(node, "drain", pool=pool, grace=0)["moved"])
            real.control(node, "uncordon", pool=pool)
            moved += len(real.control(node, "apply", grace=0)["moved"])
            if done.is_set():
                return moved

    with ThreadPoolExecutor(1) as thread:
        churning = thread.submit(churn)
        try:
            run_pods(cluster, pod("a"), pod("b"))
            cluster.create(pod("c"))
            cluster.delete_pods("a")
            survivors = [real.Running(cluster, "b"), real.Running(cluster, "c")]
        finally:
            done.set()
        assert churning.result() >= 4
    pools = {pool["name"]: pool["cpus"] for pool in real.status(node)["pools"]}
    for app in survivors:
        assert str(app.shared()) == app.file("shared") == pools[app.file("pool")]
    assert node.log("daemon")[log_start:].count("info connected to ") == 1
