"""The three ways to run a poller's pod that the dpdk and jitter benchmarks compare.

The pod's housekeeping works for 30 ms in every 100. Running it needs root.
"""

import contextlib
import os
import statistics
from typing import NamedTuple

import testbed
from tests import real

EXCLUSIVE_ONLY, FINITE_QUOTA, OURS = WAYS = (
    "exclusive CPU only",
    "pool with a finite quota",
    "nodeplugin",
)
# This control shows how the two CPUs slow each other by sharing a core, a cache or a hypervisor.
OUTSIDE = "the same work in no pod"
BORROWED = "nodeplugin, unallocated"
# With a finite quota the daemon is stopped, so the housekeeping has to take the pool by itself.
CHORES = {
    EXCLUSIVE_ONLY: "threads chores:any:burst &",
    FINITE_QUOTA: "threads chores:shared:burst &",
    OURS: "threads chores:any:burst &",
    BORROWED: "threads chores:any:burst &",
    OUTSIDE: "",
}


class Pod(NamedTuple):
    app: real.Running
    alone: str  # a shell command that stops the housekeeping
    busy: str


@contextlib.contextmanager
def planned_node():
    """Boot a cluster on which everything but the poller stays off the exclusive CPU."""
    with testbed.boot() as cluster:
        cluster.node.sh("for p in /proc/[0-9]*; do taskset -apc 0 ${p#/proc/} || true; done")
        everywhere = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {0})
        try:
            yield cluster
        finally:
            os.sched_setaffinity(0, everywhere)


@contextlib.contextmanager
def running(cluster, way, image, command):
    node, mixed = cluster.node, way in (FINITE_QUOTA, OURS, BORROWED)
    real.start_daemon(cluster, {"sharedCpus": "unallocated" if way == BORROWED else "0"})
    script = f"{CHORES[way]}\nexec {command}"
    limits = {"memory": "600Mi"}
    spec = testbed.container(mixed=mixed, command=["sh", "-c", script], image=image, limits=limits)
    spec["securityContext"] = {"capabilities": {"add": ["IPC_LOCK"]}}  # oslat locks its memory
    [app] = real.run_pods(cluster, testbed.pod("poller", spec))
    if way == OUTSIDE:
        node.spawn("chores", [f"/proc/{app.pid}/root/bin/threads", "chores:0:burst"])
    chores = testbed.wait_for(lambda: node.sh("pgrep -f '^[^ ]*threads chores'").strip(), "chores")
    alone, busy = f"kill -STOP {chores}", f"kill -CONT {chores}"
    if way == FINITE_QUOTA:
        node.stop_daemon()  # or the daemon would lift the quota again
        file, unlimited = ("cpu.cfs_quota_us", "-1") if app.v1 else ("cpu.max", "max")
        alone += f"; echo {unlimited} >{app.cgroup / file}"
        busy += f"; echo 100000 >{app.cgroup / file}"
    yield Pod(app, alone, busy)
    node.end("chores", 9)
    cluster.delete_pods()
    node.stop_daemon()


def mean_and_margin(values):
    """Return the mean and half its 95% interval."""
    students_t = 1.96 + 2.4 / (len(values) - 2.05)  # within 1% of the true one from five values on
    return statistics.mean(values), students_t * statistics.stdev(values) / len(values) ** 0.5


def plot(rounds, middle, label, name, scale="linear"):
    """Plot a bar and the single rounds for each way, if NODEPLUGIN_PLOTS names a folder."""
    if not (folder := os.environ.get("NODEPLUGIN_PLOTS")):
        return
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(7, 2.6), layout="constrained")
    middles = [middle(values) for values in rounds.values()]
    labels = [f"{way}: {value:.3g}" for way, value in zip(rounds, middles, strict=True)]
    axes.barh(labels, middles, color=["#6aa9dc" if way == OURS else "#b0b7bf" for way in rounds])
    for row, values in enumerate(rounds.values()):
        axes.plot(values, [row] * len(values), "|", color="#222222", alpha=0.4)
    axes.invert_yaxis()
    axes.set(xlabel=label, xscale=scale)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(f"{folder}/{name}.svg", metadata={"Date": None, "Creator": None})
