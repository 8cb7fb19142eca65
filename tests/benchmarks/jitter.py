"""The gaps that oslat, from Debian's rt-tests, sees while housekeeping runs beside it."""

import json
import math
import statistics
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from testbed.supplies import images
from tests.benchmarks import ways
from tests.benchmarks.figures import Figure
from tests.benchmarks.ways import OURS, OUTSIDE

ROUNDS = {OURS: 12, OUTSIDE: 30}  # the other ways are far from any goal
FEWER_ROUNDS = 3
GAP_US = 20
# Each turn of oslat's loop does some work. Empty turns would be so many that the percentile would
# show nothing.
OSLAT = (
    "exec oslat --cpu-list=1 --cpu-main-thread=1 --duration={} --bucket-size=1024 "
    "--workload=memmove --workload-mem=64K --quiet --json=/tmp/result >/dev/null"
)
# The daemon needs some seconds to find each new oslat, and oslat reports only on a whole run. So
# its own housekeeping stays stopped until the daemon has moved it. ONCE_MOVED runs on the node, and
# prints when that was.
LONG_RUN_SECONDS = 12
STOPPED_CHILD = "exec >/dev/null 2>&1; threads chores:any:burst & kill -STOP $!; "
ONCE_MOVED = """
until child=$(pgrep -P "$(pgrep -x oslat || echo 0)" -r T) &&
    grep -q 'Cpus_allowed_list:.0$' /proc/$child/status; do sleep 0.2; done
kill -{} $child; echo $child $(cut -d' ' -f1 /proc/uptime)
"""


class Run(NamedTuple):
    lost_ms: float  # the time lost each second to turns that took over GAP_US
    # This counts turns by their length in microseconds. The last bucket takes all longer turns.
    turns: Counter
    share: float = 1.0  # of the run in which the housekeeping could work


def _run(pod, switch):
    pod.app.node.sh(switch)
    pod.app.cluster.exec(pod.app.pod, "sh", "-c", OSLAT.format(1))
    return _result(pod.app)


def _run_with_a_child(pod, switch):
    """Run oslat with housekeeping that nobody but the daemon places."""
    app, script = pod.app, STOPPED_CHILD + OSLAT.format(LONG_RUN_SECONDS)
    app.node.sh(pod.alone)
    with ThreadPoolExecutor() as pool:
        moved = pool.submit(
            app.node.sh, ONCE_MOVED.format("CONT" if switch == pod.busy else "STOP")
        )
        app.cluster.exec(app.pod, "sh", "-c", script)
        child, since = moved.result().split()
    seconds = float(app.node.sh(f"kill -KILL {child}; cat /proc/uptime").split()[0]) - float(since)
    return _result(app)._replace(share=seconds / LONG_RUN_SECONDS)


def _result(app):
    [thread] = json.loads(app.node.read(f"/proc/{app.pid}/root/tmp/result"))["thread"].values()
    turns = Counter({int(length): count for length, count in thread["histogram"].items()})
    # The histogram cuts off the longest turns, so the total time has to come from the mean.
    short = sum(length * count for length, count in turns.items() if length <= GAP_US)
    return Run((thread["avg"] * turns.total() - short) / 1000 / thread["duration"], turns)


def _rounds(cluster, way):
    with ways.running(cluster, way, images.OSLAT, "sleep 9999") as pod:
        for number in range(ROUNDS.get(way, FEWER_ROUNDS)):
            order = (pod.alone, pod.busy)[:: -1 if number % 2 else 1]
            run = _run_with_a_child if way == OURS else _run
            runs = {switch: run(pod, switch) for switch in order}
            yield runs[pod.alone], runs[pod.busy]


def _percentile(runs):
    turns = sum((run.turns for run in runs), Counter())
    left = turns.total() / 10_000
    for length in sorted(turns, reverse=True):
        if (left := left - turns[length]) < 0:
            return length


def jitter():
    """Compare oslat's gaps with and without housekeeping, in each setup."""
    with ways.planned_node() as cluster:
        cluster.node.load_image(images.oslat_archive())
        results = {way: list(_rounds(cluster, way)) for way in (*ways.WAYS, OUTSIDE)}
    lost = {"alone": [alone.lost_ms for alone, _ in results[OURS]]}
    lost |= {way: [busy.lost_ms for _, busy in pairs] for way, pairs in results.items()}
    label = f"ms a second lost to gaps over {GAP_US} µs (bar: median; lines: rounds)"
    ways.plot(lost, statistics.median, label, "jitter", "log")
    for way, pairs in results.items():
        goal, sides = 1.2 if way == OURS else None, list(zip(*pairs, strict=True))
        alone, busy = (statistics.median(run.lost_ms for run in side) for side in sides)
        detail = f"{busy:.2f} against {alone:.2f} ms a second"
        # The ratio is taken round by round, as a virtual machine's own gaps drift by a factor of
        # two. It is scaled up to a run in which the housekeeping works throughout.
        ratios = [math.log(b.lost_ms / a.lost_ms) / b.share for a, b in pairs]
        middle, margin = ways.mean_and_margin(ratios)
        if way in ROUNDS:
            detail += f"; 95%: {math.exp(middle - margin):.2f} to {math.exp(middle + margin):.2f}"
        yield Figure(f"{way}: time lost", math.exp(middle), "x", detail, goal)
        alone, busy = map(_percentile, sides)
        yield Figure(
            f"{way}: 99.99th percentile", busy / alone, "x", f"{busy} against {alone} us", goal
        )
