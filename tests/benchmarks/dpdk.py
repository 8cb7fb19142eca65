"""The packet rate of Debian's dpdk-testpmd while housekeeping runs beside it."""

import json
import statistics
from pathlib import Path
from typing import NamedTuple

import testbed
from nodeplugin.host.sysfs import read_machine
from tests import programs
from tests.benchmarks import ways
from tests.benchmarks.figures import Figure
from tests.benchmarks.ways import BORROWED, OURS, OUTSIDE

ROUNDS = {OURS: 120, BORROWED: 120, OUTSIDE: 120}  # the other ways are far from any goal
FEWER_ROUNDS = 30
PHASE_SECONDS = 0.3  # three periods of the housekeeping
TESTPMD = (
    "dpdk-testpmd --no-huge -m 256 --no-pci --vdev net_null0 --lcores 0@1,1@1 -- "
    "--total-num-mbufs 2048 --auto-start --stats-period 60"
)
SOCKET = "root/var/run/dpdk/rte/dpdk_telemetry.v2"
# This script runs on the node. Every other round swaps its two phases, to cancel a drift.
MEASURE = f"""
import json, os, socket, sys, time
pid, poller, stat, rounds, *switches = sys.argv[1:]
telemetry = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
telemetry.connect(f"/proc/{{pid}}/{SOCKET}")
telemetry.recv(4096)

def counters():
    telemetry.send(b"/ethdev/stats,0")
    packets = json.loads(telemetry.recv(65536))["/ethdev/stats"]["ipackets"]
    now, found = time.monotonic(), dict(line.split() for line in open(stat))
    throttled = int(found.get("throttled_usec") or int(found["throttled_time"]) / 1e3) / 1e3
    status = open(f"/proc/{{poller}}/status").read().split()
    return now, packets, int(status[status.index("nonvoluntary_ctxt_switches:") + 1]), throttled

def phase(busy):
    os.system(switches[busy])
    time.sleep(0.1)
    before = counters()
    time.sleep({PHASE_SECONDS})
    seconds, *grown = (b - a for a, b in zip(before, counters()))
    return [each / seconds for each in grown]

for number in range(int(rounds)):
    phases = {{busy: phase(busy) for busy in (number % 2, 1 - number % 2)}}
    print(json.dumps([phases[0], phases[1]]))
"""


class Phase(NamedTuple):
    packets: float  # all three fields are per second
    switches: float
    throttled_ms: float


def _rounds(cluster, image, way):
    """Measure pairs of phases in one pod: the poller alone, and then with the housekeeping."""
    node = cluster.node
    with ways.running(cluster, way, image, TESTPMD) as (app, alone, busy):
        testbed.wait_for(lambda: "Rx-pps" in cluster.logs(app.pod), "testpmd to forward")
        if way in (OURS, BORROWED):
            programs.wait_on(app, app.exclusive(), ["dpdk-worker1"])
        poller = node.sh(f"grep -l worker /proc/{app.pid}/task/*/comm").split("/")[4]
        arguments = app.pid, poller, app.cgroup / "cpu.stat", ROUNDS.get(way, FEWER_ROUNDS)
        lines = node.run("python3", "-Ic", MEASURE, *arguments, alone, busy).stdout.splitlines()
    return [[Phase(*side) for side in json.loads(line)] for line in lines]


def dpdk():
    """Compare testpmd's packet rate with and without housekeeping, in each setup."""
    with ways.planned_node() as cluster:
        image = cluster.node.load_dpdk_image()
        # One core is reserved and one is the poller's, so borrowing takes a third.
        borrowing = [BORROWED] if len(read_machine(Path("/sys")).cores) > 2 else []
        results = {way: _rounds(cluster, image, way) for way in (*ways.WAYS, *borrowing, OUTSIDE)}
    if not borrowing:
        print(f"{BORROWED}: not run, as this machine has no core to borrow")
    shares = {
        way: [100 * busy.packets / alone.packets for alone, busy in pairs]
        for way, pairs in results.items()
    }
    label = "Packets a second, % of the lone poller's (bar: mean; lines: rounds)"
    ways.plot(shares, statistics.mean, label, "dpdk")
    for way, pairs in results.items():
        alone, busy = (
            Phase(*map(statistics.mean, zip(*side, strict=True)))
            for side in zip(*pairs, strict=True)
        )
        ours, (share, margin) = way in (OURS, BORROWED), ways.mean_and_margin(shares[way])
        detail = f"{busy.packets / 1e6:.1f} against {alone.packets / 1e6:.1f} Mpps"
        yield Figure(f"{way}: packets", share, "%", detail, at_least=99 if ours else None)
        yield Figure(f"{way}: 95% interval", margin, "% each way", at_most=1 if ours else None)
        yield Figure(
            f"{way}: involuntary switches", busy.switches, "a second", f"alone {alone.switches:.1f}"
        )
        detail = f"alone {alone.throttled_ms:.0f}"
        yield Figure(
            f"{way}: throttled", busy.throttled_ms, "ms a second", detail, 0 if ours else None
        )
