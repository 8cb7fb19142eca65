"""Debian's dpdk-testpmd beside housekeeping that works 30 ms in every 100. It needs root."""

import os
import re
import statistics
import time
from typing import NamedTuple

import testbed
from tests import real
from tests.benchmarks.figures import Figure

ROUNDS = 7
PHASE_SECONDS = 3.3  # testpmd reports every second, and the last two reports count
SCRIPT = """
threads chores:${SHARED_CPUS:-any}:burst &
exec dpdk-testpmd --no-huge -m 256 --no-pci --vdev net_null0 --lcores 0@1,1@1 -- \
    --total-num-mbufs 2048 --auto-start --stats-period 1
"""
WAYS = ("exclusive CPU only", "pool with a finite quota", "nodeplugin")


class Phase(NamedTuple):
    packets: float  # each a second
    switches: float
    throttled_ms: float


def _counters(app, poller):
    status = app.node.read(f"/proc/{poller}/status").split()
    stat = app.node.read(app.cgroup / "cpu.stat").split()
    key, per_ms = ("throttled_time", 1e6) if app.v1 else ("throttled_usec", 1e3)
    switches = int(status[status.index("nonvoluntary_ctxt_switches:") + 1])
    return time.monotonic(), switches, int(stat[stat.index(key) + 1]) / per_ms


def _phase(app, poller):
    before = _counters(app, poller)
    time.sleep(PHASE_SECONDS)
    seconds, switches, throttled = (
        b - a for a, b in zip(before, _counters(app, poller), strict=True)
    )
    rates = re.findall(r"Rx-pps: +([0-9]+)", app.cluster.logs(app.pod))[-2:]
    return Phase(statistics.mean(map(int, rates)), switches / seconds, throttled / seconds)


def _rounds(cluster, image, way):
    """Pairs of phases in one pod: the poller alone, then with the housekeeping."""
    node, naive = cluster.node, way == WAYS[1]
    real.start_daemon(cluster, {"sharedCpus": "0"})
    spec = testbed.container(
        mixed=way != WAYS[0], command=["sh", "-c", SCRIPT], image=image, limits={"memory": "600Mi"}
    )
    [app] = real.run_pods(cluster, testbed.pod("testpmd", spec))
    if naive:
        node.stop_daemon()  # or it would lift the quota again
    testbed.wait_for(lambda: cluster.logs("testpmd").count("Rx-pps") > 1, "testpmd to forward")
    poller = node.sh(f"grep -l worker /proc/{app.pid}/task/*/comm").split("/")[4]
    chores = node.sh("pgrep --full '^threads chores'").strip()
    quota, unlimited = ("cpu.cfs_quota_us", "-1") if app.v1 else ("cpu.max", "max")
    pairs = []
    for _ in range(ROUNDS):
        pair = []
        for sig, limit in (("STOP", unlimited), ("CONT", "100000")):
            node.sh(f"kill -{sig} {chores}")
            if naive:
                node.write(app.cgroup / quota, limit)
            pair.append(_phase(app, poller))
        pairs.append(pair)
    cluster.delete_pods()
    node.stop_daemon()
    return pairs


def dpdk():
    """testpmd's packet rate three ways, each against the poller alone."""
    with testbed.boot() as cluster:
        image = cluster.node.load_dpdk_image()
        # As on a planned node, everything but the poller stays off the exclusive CPU.
        cluster.node.sh("for p in /proc/[0-9]*; do taskset -apc 0 ${p#/proc/} || true; done")
        everywhere = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {0})
        try:
            results = {way: _rounds(cluster, image, way) for way in WAYS}
        finally:
            os.sched_setaffinity(0, everywhere)
    shares = {
        way: [100 * busy.packets / alone.packets for alone, busy in pairs]
        for way, pairs in results.items()
    }
    if path := os.environ.get("NODEPLUGIN_PLOT"):
        _plot(shares, path)
    for way, pairs in results.items():
        alone, busy = (
            Phase(*map(statistics.median, zip(*side, strict=True)))
            for side in zip(*pairs, strict=True)
        )
        ours = way == WAYS[2]
        detail = f"{busy.packets / 1e6:.1f} against {alone.packets / 1e6:.1f} Mpps"
        share = statistics.median(shares[way])
        yield Figure(f"{way}: packets", share, "%", detail, at_least=97 if ours else None)
        yield Figure(
            f"{way}: involuntary switches", busy.switches, "a second", f"alone {alone.switches:.1f}"
        )
        throttled = statistics.mean(busy.throttled_ms for _, busy in pairs)
        detail = f"alone {alone.throttled_ms:.0f}"
        yield Figure(f"{way}: throttled", throttled, "ms a second", detail, 0 if ours else None)


def _plot(shares, path):
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, axes = pyplot.subplots(figsize=(7, 2.4), layout="constrained")
    medians = [statistics.median(values) for values in shares.values()]
    bars = axes.barh(list(shares), medians, color=["#b0b7bf", "#b0b7bf", "#6aa9dc"])
    axes.bar_label(bars, fmt="%.0f%%", label_type="center")
    for row, values in enumerate(shares.values()):
        axes.plot(values, [row] * len(values), ".", color="#222222")
    axes.invert_yaxis()
    axes.set_xlabel("Packets a second, % of the lone poller's (bar: median; dots: rounds)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
