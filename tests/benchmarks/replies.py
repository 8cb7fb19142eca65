"""How long the runtime waits for the daemon."""

import contextlib
import gc
import shutil
import statistics
import subprocess
import sys
import time

from nodeplugin.stubs import nri_pb2 as nri
from tests.benchmarks.figures import Figure, large_rig, lifelike, run_lifelike
from tests.machines import UNALLOCATED, cpus, write
from tests.standins.runtime import Runtime

ROUNDS = 1000
PAUSE_SECONDS = 0.005  # creations never come back to back, so each finds the plugin asleep
RUNTIME_LIMIT_MS = 2000
BORROWING = UNALLOCATED | {"maxContainers": 2000}
HAND_BACKS = 100
PART = 1000  # containers in each part of a Synchronize


def timed(runtime, method, request, reply):
    time.sleep(PAUSE_SECONDS)
    began = time.perf_counter()
    reply.FromString(runtime.call(method, request))
    return time.perf_counter() - began


def null_runtime(stack, socket, *arguments):
    """Return a stand-in runtime with the null plugin connected to it."""
    runtime = stack.enter_context(contextlib.closing(Runtime(socket, socket.parent)))
    runtime.listen()
    command = [sys.executable, "-m", f"{__package__}.null_plugin", socket, *arguments]
    stack.callback(subprocess.Popen(command).kill)
    runtime.accept()
    return runtime


def create():
    """Time CreateContainer's round trip, against a plugin that does nothing."""
    yield from _creations(None)


def create_borrowing():
    """The same with pools that borrow, for containers that take nothing borrowed."""
    yield from _creations(BORROWING)


def _creations(config):
    with large_rig() as rig, contextlib.ExitStack() as stack:
        run_lifelike(rig.start(config), 100)
        null = null_runtime(stack, rig.root / "null.sock")
        writer = null_runtime(stack, rig.root / "writer.sock", rig.root)
        gc.freeze()
        times = {(mixed, runtime): [] for mixed in (True, False) for runtime in (rig.runtime, null)}
        times[True, writer] = []
        for number in range(ROUNDS):
            for (mixed, runtime), samples in times.items():
                container = lifelike(rig, 100 + number % 100, mixed)
                pod = rig.runtime.pods[container.pod_sandbox_id]
                if mixed:  # make the ticket's directory, as the gate does
                    rig.run_dir.joinpath(container.mounts[0].source).mkdir(exist_ok=True)
                event = nri.Event(pod=pod, container=container)
                samples.append(timed(runtime, "CreateContainer", event, nri.CreateReply))
                runtime.event("StopContainer", container, pod)
    for name, measured, mixed, percentile, goal in [
        ("CreateContainer, mixed, median", rig.runtime, True, 50, 1.6),
        ("CreateContainer, mixed, p99", rig.runtime, True, 99, 3),
        ("The null plugin with the same writes, median", writer, True, 50, None),
        ("CreateContainer, did not ask, median", rig.runtime, False, 50, 1.25),
    ]:
        ours, base = (
            statistics.quantiles(times[mixed, runtime], n=100)[percentile - 1] * 1e6
            for runtime in (measured, null)
        )
        yield Figure(name, ours / base, "x", f"{ours:.0f} against {base:.0f} us", at_most=goal)


def hand_back():
    """Time a creation that takes a core back from 50 borrowers, against one with 5."""
    samples = {5: [], 50: []}
    with contextlib.ExitStack() as stack:
        rigs = {count: stack.enter_context(large_rig()) for count in samples}
        threads = _sleeping_threads(stack, 10)
        for count, rig in rigs.items():
            run_lifelike(rig.start(BORROWING), count)
            for borrower in rig.runtime.containers.values():
                write(rig.runtime.cgroup(borrower) / "cgroup.threads", threads)
        for _ in range(HAND_BACKS):
            for count, rig in rigs.items():
                samples[count].append(_time_hand_back(rig, count))
    few, many = (statistics.median(each) * 1000 for each in samples.values())
    detail = f"{many:.1f} against {few:.1f} ms"
    yield Figure("A hand-back by 50, against 5", many / few, "x", detail, 12)
    longest = max(samples[50]) * 1000
    yield Figure("A hand-back by 50, longest", longest, "ms", at_most=RUNTIME_LIMIT_MS / 10)


def _sleeping_threads(stack, count):
    """Return the ids of so many threads, whose masks the daemon reads for each borrower."""
    sleepers = [stack.enter_context(subprocess.Popen(["sleep", "inf"])) for _ in range(count)]
    for each in sleepers:
        stack.callback(each.kill)
    return "\n".join(str(each.pid) for each in sleepers)


def _time_hand_back(rig, borrowers):
    owner, runtime = lifelike(rig, 0, mixed=False), rig.runtime
    owner.linux.resources.cpu.cpus = str(cpus(rig.status()["pools"][0]["cpus"]).first)
    event = nri.Event(pod=runtime.pods[owner.pod_sandbox_id], container=owner)
    time.sleep(PAUSE_SECONDS)
    with runtime.lock:
        began = time.perf_counter()
        reply = nri.CreateReply.FromString(runtime.call("CreateContainer", event))
        seconds = time.perf_counter() - began
        assert len(runtime._apply_updates(reply.update)) == borrowers
    runtime.event("StopContainer", owner)
    return seconds


def time_synchronize(rig, records=True):
    """Return Synchronize's median time over seven restarts of the daemon, in ms.

    With `records` false, the grants are deleted first, so the daemon places every container anew.
    """
    runtime, samples = rig.runtime, []
    state = nri.SynchronizeRequest(
        pods=runtime.pods.values(), containers=runtime.containers.values()
    )
    for container in () if records else state.containers:
        cpu = container.linux.resources.cpu
        cpu.cpus = rig.files(container)["exclusive"]
    # Send the state as a runtime does, in parts that stay under NRI's limit for one message.
    parts = [
        nri.SynchronizeRequest(
            pods=state.pods[at : at + PART], containers=state.containers[at : at + PART], more=True
        )
        for at in range(0, len(state.containers), PART)
    ]
    parts[-1].more = False
    payloads = [part.SerializeToString() for part in parts]
    for _ in range(7):
        rig.kill()
        if not records:
            shutil.rmtree(rig.run_dir / "grants")
        rig.spawn()
        runtime.greet()
        time.sleep(0.5)  # or the daemon's registration with the kubelet would be timed too
        began = time.perf_counter()
        for payload in payloads:
            runtime.link.ask("Synchronize", payload)
        samples.append(time.perf_counter() - began)
    return statistics.median(samples) * 1000


def synchronize():
    """Time Synchronize after a restart of the daemon, with every container mixed."""
    medians = {}
    for count in (100, 1000):
        with large_rig() as rig:
            run_lifelike(rig.start(), count)
            medians[count] = time_synchronize(rig)
    detail = f"{medians[1000]:.0f} against {medians[100]:.1f} ms"
    yield Figure("Synchronize, 1,000 against 100", medians[1000] / medians[100], "x", detail, 12)
    yield Figure("Synchronize, 1,000", medians[1000], "ms", at_most=RUNTIME_LIMIT_MS / 4)
