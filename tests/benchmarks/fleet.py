"""What the fleet features cost a node."""

import contextlib
import gc
import statistics
import time

from nodeplugin.stubs import nri_pb2 as nri
from tests import fleet as real_fleet
from tests.benchmarks.figures import (
    Figure,
    cpu_percent,
    large_rig,
    lifelike,
    resident_mib,
    run_lifelike,
)
from tests.benchmarks.footprint import fill_with_claims
from tests.benchmarks.replies import timed
from tests.standins.api_server import NODE, ApiServer
from tests.standins.claims import ClaimRig
from tests.standins.pages import free_port
from tests.standins.preludes import NO_FINDINGS, in_a_fleet
from tests.standins.rig import eventually

POLICY = real_fleet.policy(
    "all", {"sharedCpus": "2-3,258-259", "splitBy": "numa", "maxContainers": 2000}
)
# This covers two heartbeats and one of the daemon's periodic looks at its status.
IDLE_SECONDS = 65


@contextlib.contextmanager
def _rig_with_api():
    with large_rig() as rig, contextlib.closing(ApiServer(rig.root).install_fleet()) as server:
        server.put("sharedcpupolicies", POLICY)
        yield rig, server


def _start(rig, server):
    flags = "--policy", f"--kubeconfig={server.kubeconfig}", f"--node-name={NODE}"
    return rig.start(None, *flags, prelude=in_a_fleet(5) + NO_FINDINGS)


def _reported(server):
    return server.objects["sharedcpunodes"].get(NODE, {}).get("status", {}).get("containerCount")


def fleet():
    """Measure API writes under a policy, and memory with DRA and metrics on too."""
    with _rig_with_api() as (rig, server):
        _start(rig, server)
        eventually(lambda: _reported(server) == 0)
        time.sleep(2)
        before = len(server.writes())
        for number in range(100):  # pods come about as fast as a kubelet starts them
            rig.runtime.create(container := lifelike(rig, number))
            rig.runtime.start(container)
            time.sleep(0.2)
        eventually(lambda: _reported(server) == 100, timeout=30)
        count = sum(path.endswith("/status") for _, path in server.writes()[before:])
        yield Figure("Status writes for 100 creations in 20 s", count, "", at_most=10)
        time.sleep(20)
        before = len(server.writes())
        time.sleep(IDLE_SECONDS)
        others = sum("heartbeat" not in path for _, path in server.writes()[before:])
        yield Figure("Idle writes other than the heartbeat", others, "in 65 s", at_most=0)
    with _rig_with_api() as (rig, server):
        port = free_port()
        flags = "--policy", f"--metrics-address=127.0.0.1:{port}"
        # This daemon gets no prelude, because a prelude's imports would add to its memory.
        fill_with_claims(ClaimRig(rig, server).start(None, *flags), port)
        eventually(lambda: len(server.objects["events"]) == _reported(server), timeout=60)
        yield Figure(
            "Resident memory, fleet, DRA and metrics on",
            resident_mib(rig.daemon.pid),
            "MiB",
            at_most=56,
        )
        share = cpu_percent(rig.daemon.pid, IDLE_SECONDS)
        yield Figure("Idle CPU with those", share, "% of a CPU")


def fleet_create():
    """Time CreateContainer with a policy, reports and Events, against no API access."""
    with _rig_with_api() as (ours, server), large_rig() as plain:
        samples = {_start(ours, server): [], plain.start(): []}
        for rig in samples:
            run_lifelike(rig, 100)
        gc.freeze()
        for number in range(1000):
            for rig in sorted(samples, key=lambda rig: (rig is ours) == (number % 2)):
                container = lifelike(rig, 100 + number % 100)
                pod = rig.runtime.pods[container.pod_sandbox_id]
                rig.run_dir.joinpath(container.mounts[0].source).mkdir(exist_ok=True)
                event = nri.Event(pod=pod, container=container)
                samples[rig].append(timed(rig.runtime, "CreateContainer", event, nri.CreateReply))
                rig.runtime.event("StopContainer", container, pod)
    for name, percentile, goal in (("median", 50, 1.02), ("p99", 99, None)):
        on, off = (
            statistics.quantiles(each, n=100)[percentile - 1] * 1e6 for each in samples.values()
        )
        detail = f"{on:.0f} against {off:.0f} us"
        yield Figure(f"CreateContainer, API on against off, {name}", on / off, "x", detail, goal)
