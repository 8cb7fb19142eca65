"""How long a pod takes to start on a real node. It needs root."""

import math
import statistics
import time
from datetime import datetime

import testbed
from testbed.api import pod_path
from tests import real
from tests.benchmarks.figures import Figure

ROUNDS = 30


def _seconds_to_start(cluster, mixed):
    """From the request to the workload's first line, by the runtime's own time stamp."""
    spec = testbed.container(mixed=mixed, command=["/bin/threads", "first:any:tick"])
    began = time.time()
    cluster.create(testbed.pod("timed", spec))
    time.sleep(1.5)  # asking meanwhile would slow it down
    cluster.wait_running("timed")
    stamp = cluster.api.text("GET", f"{pod_path('timed')}/log?timestamps=true").split()[0]
    cluster.delete_pods()
    return datetime.fromisoformat(stamp).timestamp() - began


def _uncertainty(samples):
    """Half the 95% interval of their median, as a box plot's notch has it."""
    low, _, high = statistics.quantiles(samples)
    return 1.58 * (high - low) / math.sqrt(len(samples))


def pod_start():
    """A mixed pod's start with the daemon, against a Guaranteed pod's with no plugin."""
    bare, ours = [], []
    with testbed.boot() as cluster:
        for _ in range(ROUNDS):
            bare.append(_seconds_to_start(cluster, mixed=False))
            real.start_daemon(cluster, {"sharedCpus": "0"})
            ours.append(_seconds_to_start(cluster, mixed=True))
            cluster.node.stop_daemon()
    base, median = statistics.median(bare), statistics.median(ours)
    noise = math.hypot(_uncertainty(bare), _uncertainty(ours)) / base
    detail = f"{median * 1000:.0f} against {base * 1000:.0f} ms; noise {noise:.1%}"
    goal = round(1 + max(0.02, noise), 3)
    yield Figure("Pod start, against no plugin", median / base, "x", detail, goal)
