"""How long a pod takes to start on a real node. These benchmarks need root."""

import math
import statistics
import time
from datetime import datetime

import testbed
from testbed.api import pod_path
from tests import claims, real
from tests.benchmarks.figures import Figure

ROUNDS = 30


def _seconds_to_start(cluster, mixed, claim=False):
    """Time a pod from its creation to its first log line, by the runtime's own time stamp."""
    command = ["/bin/threads", "first:any:tick"]
    manifest = testbed.pod("timed", testbed.container(mixed=mixed, command=command))
    began = time.time()
    cluster.create(claims.claim_pod("timed", command=command) if claim else manifest)
    time.sleep(1.5)  # polling during the start would slow the start down
    cluster.wait_running("timed")
    stamp = cluster.api.text("GET", f"{pod_path('timed')}/log?timestamps=true").split()[0]
    cluster.delete_pods()
    return datetime.fromisoformat(stamp).timestamp() - began


def _uncertainty(samples):
    """Return half the 95% interval of the samples' median, as in a box plot's notch."""
    low, _, high = statistics.quantiles(samples)
    return 1.58 * (high - low) / math.sqrt(len(samples))


def pod_start():
    """Time a mixed pod's start, against a Guaranteed pod's start with no plugin."""
    bare, ours = [], []
    with testbed.boot() as cluster:
        for _ in range(ROUNDS):
            bare.append(_seconds_to_start(cluster, mixed=False))
            real.start_daemon(cluster, {"sharedCpus": "0"})
            ours.append(_seconds_to_start(cluster, mixed=True))
            cluster.node.stop_daemon()
    ratio, noise, detail = _compare(ours, bare)
    yield Figure("Pod start, against no plugin", ratio, "x", detail, round(1 + max(0.02, noise), 3))


def claim_start():
    """Time the start of a pod with a claim, against that of a pod with a ticket."""
    tickets, claimed, objects = [], [], (claims.CLASS, claims.claim_template("pool"))
    with testbed.boot() as cluster, claims.applied(cluster, *objects):
        claims.start_daemon(cluster, {"sharedCpus": "0"})
        for _ in range(ROUNDS // 2):
            tickets.append(_seconds_to_start(cluster, mixed=True))
            claimed.append(_seconds_to_start(cluster, mixed=False, claim=True))
    ratio, _, detail = _compare(claimed, tickets)
    yield Figure("Pod start, a claim against a ticket", ratio, "x", detail)


def _compare(samples, baseline):
    base, median = statistics.median(baseline), statistics.median(samples)
    noise = math.hypot(_uncertainty(baseline), _uncertainty(samples)) / base
    return (
        median / base,
        noise,
        f"{median * 1000:.0f} against {base * 1000:.0f} ms; noise {noise:.1%}",
    )
