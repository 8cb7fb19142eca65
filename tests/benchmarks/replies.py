"""How long the runtime waits for the daemon."""

import contextlib
import gc
import statistics
import subprocess
import sys
import time

from nodeplugin.stubs import nri_pb2 as nri
from tests.benchmarks.figures import Figure, large_rig, lifelike
from tests.standins.runtime import Runtime

ROUNDS = 1000
PAUSE_SECONDS = 0.005  # creations never come back to back, so each finds the plugin asleep
RUNTIME_LIMIT_MS = 2000


def _timed(runtime, method, request, reply):
    time.sleep(PAUSE_SECONDS)
    began = time.perf_counter()
    reply.FromString(runtime.call(method, request))
    return time.perf_counter() - began


def create():
    """CreateContainer's round trip, against a null plugin on the same driver."""
    with large_rig() as rig, contextlib.ExitStack() as stack:
        rig.start()
        for number in range(100):
            rig.runtime.create(running := lifelike(rig, number))
            rig.runtime.start(running)
        null = stack.enter_context(contextlib.closing(Runtime(rig.root / "null.sock", rig.root)))
        null.listen()
        plugin = subprocess.Popen([sys.executable, "-m", f"{__package__}.null_plugin", null.path])
        stack.callback(plugin.kill)
        null.accept()
        gc.freeze()
        times = {(mixed, runtime): [] for mixed in (True, False) for runtime in (rig.runtime, null)}
        for number in range(ROUNDS):
            for (mixed, runtime), samples in times.items():
                container = lifelike(rig, 100 + number % 100, mixed)
                pod = rig.runtime.pods[container.pod_sandbox_id]
                if mixed:  # as the gate does
                    rig.run_dir.joinpath(container.mounts[0].source).mkdir(exist_ok=True)
                event = nri.Event(pod=pod, container=container)
                samples.append(_timed(runtime, "CreateContainer", event, nri.CreateReply))
                runtime.event("StopContainer", container, pod)
    for name, mixed, percentile, goal in [
        ("CreateContainer, mixed, median", True, 50, 2),
        ("CreateContainer, mixed, p99", True, 99, 3),
        ("CreateContainer, did not ask, median", False, 50, 1.25),
    ]:
        ours, base = (
            statistics.quantiles(times[mixed, runtime], n=100)[percentile - 1] * 1e6
            for runtime in (rig.runtime, null)
        )
        yield Figure(name, ours / base, "x", f"{ours:.0f} against {base:.0f} us", at_most=goal)


def synchronize():
    """Synchronize after a restart of the daemon, with every container mixed."""
    medians = {}
    for count in (100, 1000):
        with large_rig() as rig:
            rig.start()
            for number in range(count):
                rig.runtime.create(container := lifelike(rig, number))
                rig.runtime.start(container)
            runtime, samples = rig.runtime, []
            state = nri.SynchronizeRequest(
                pods=runtime.pods.values(), containers=runtime.containers.values()
            )
            for _ in range(7):
                rig.kill()
                rig.spawn()
                runtime.greet()
                time.sleep(0.3)  # or its registration with the kubelet would be timed too
                samples.append(_timed(runtime, "Synchronize", state, nri.Updates))
            medians[count] = statistics.median(samples) * 1000
    detail = f"{medians[1000]:.0f} against {medians[100]:.1f} ms"
    yield Figure("Synchronize, 1,000 against 100", medians[1000] / medians[100], "x", detail, 12)
    yield Figure("Synchronize, 1,000", medians[1000], "ms", at_most=RUNTIME_LIMIT_MS / 4)
