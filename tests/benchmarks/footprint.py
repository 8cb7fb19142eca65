"""The memory and CPU time that the daemon takes from the node."""

import contextlib
import subprocess
import time

from tests.benchmarks.figures import (
    Figure,
    cpu_percent,
    large_rig,
    lifelike,
    resident_mib,
    run_lifelike,
)
from tests.machines import write
from tests.standins.api_server import ApiServer
from tests.standins.claims import ClaimRig
from tests.standins.kernel import ALLOW_ALL, Kernel
from tests.standins.pages import free_port, get
from tests.standins.rig import eventually

CONTAINERS = 250
IDLE_SECONDS = 60  # long enough for two drift checks


def _fill(rig, *flags):
    run_lifelike(rig.start(None, *flags), CONTAINERS)
    rig.runtime.link.close()
    # One Synchronize lists every container, as after a restart of the runtime.
    rig.runtime.accept()
    rig.wait_ready()
    time.sleep(1)


def _show_threads(rig, container, threads):
    """Write the files that the sweep reads, as for a container that sleeps."""
    write(rig.runtime.cgroup(container) / "cgroup.threads", threads)
    write(rig.runtime.cgroup(container) / "cpu.stat", "usage_usec 1000")


def _start_sleepers(rig, stack):
    """Give each container a real process for the sweep to read."""
    for container in rig.runtime.containers.values():
        sleeper = stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        _show_threads(rig, container, sleeper.pid)


def memory():
    """Measure resident memory with 250 mixed containers."""
    with large_rig() as rig:
        _fill(rig)
        yield Figure("Resident memory", resident_mib(rig.daemon.pid), "MiB", at_most=45)
    port = free_port()
    with large_rig() as rig:
        _fill(rig, f"--metrics-address=127.0.0.1:{port}")
        for _ in range(20):
            get(port, "/metrics")
        yield Figure("Resident memory, metrics on", resident_mib(rig.daemon.pid), "MiB", at_most=50)


def fill_with_claims(claims, port):
    rig = claims.rig
    for number in range(CONTAINERS):
        cdi_id = claims.prepared(f"c{number}", f"numa{number % 2}", seat=number // 2)
        rig.runtime.create(container := rig.inject(lifelike(rig, number, mixed=False), cdi_id))
        _show_threads(rig, container, "")
        rig.runtime.start(container)
    rig.runtime.link.close()
    rig.runtime.accept()
    for _ in range(20):
        get(port, "/metrics")
    time.sleep(2)


def dra():
    """Measure memory, API writes and the keeper with 250 containers that have claims."""
    port = free_port()
    with large_rig() as rig, contextlib.closing(ApiServer(rig.root)) as api:
        fill_with_claims(
            ClaimRig(rig, api).start(None, f"--metrics-address=127.0.0.1:{port}"), port
        )
        yield Figure(
            "Resident memory, DRA and metrics on", resident_mib(rig.daemon.pid), "MiB", at_most=56
        )
        before = len(api.writes())
        time.sleep(IDLE_SECONDS / 2)
        yield Figure(
            "API writes while nothing changes", len(api.writes()) - before, "in 30 s", at_most=0
        )
        rig.kill()
        keeper = rig.spawn_keeper()
        rig.runtime.accept()
        for container in rig.runtime.containers.values():
            rig.runtime.update(container, rig.files(container)["exclusive"])
        yield Figure("Resident memory of the keeper", resident_mib(keeper.pid), "MiB", at_most=15)


def churn():
    """Compare memory after 20,000 mixed containers have come and gone, and after 5,000."""
    resident = []
    with large_rig() as rig:
        rig.start(stderr=subprocess.DEVNULL)
        for number in range(20_000):
            rig.runtime.create(container := lifelike(rig, number % CONTAINERS))
            rig.runtime.start(container)
            rig.runtime.stop(container)
            rig.runtime.event("RemovePodSandbox", container)
            if not (number + 1) % 5000:  # the sticky history is full by the first sample
                resident.append(resident_mib(rig.daemon.pid))
    first, *_, last = resident
    detail = f"{last:.1f} against {first:.1f} MiB"
    yield Figure("Memory, 20,000 containers on against 5,000", last / first, "x", detail, 1.02)


def idle():
    """Measure CPU time with 250 mixed containers and nothing to do."""
    with large_rig() as rig, contextlib.ExitStack() as stack:
        _fill(rig)
        _start_sleepers(rig, stack)
        time.sleep(10)
        share = cpu_percent(rig.daemon.pid, IDLE_SECONDS)
        yield Figure("Idle CPU", share, "% of a CPU", at_most=0.25)


def idle_tuned():
    """Measure CPU time with 50 tuned containers, 500 stand-in IRQs and irqbalance."""
    wishes = {"interrupts": "avoid", "wake_latency": "0us", "governor": "performance"}
    with large_rig() as rig, contextlib.ExitStack() as stack:
        kernel = Kernel(rig.root / "proc", rig.sysfs, 512)
        for number in range(500):
            kernel.add_irq(number, "0-511")
        with kernel.irqbalance():
            rig.start({"sharedCpus": "2-3", "reservedCpus": "0-1"} | ALLOW_ALL, *kernel.flags)
            for cpu in range(4, 54):
                rig.run(rig.pod(**wishes), str(cpu))
            _start_sleepers(rig, stack)
            eventually(lambda: kernel.mask(499).read_text() == "0-3,54-511")
            time.sleep(10)
            share = cpu_percent(rig.daemon.pid, IDLE_SECONDS)
    yield Figure("Idle CPU with 50 tuned containers", share, "% of a CPU", at_most=0.3)


def registration():
    """Time the wait from a new kubelet's socket to its first list of tickets."""
    with large_rig() as rig:
        rig.start()
        delays = []
        for attempt in range(30):
            rig.kubelet.stop()
            time.sleep(0.2 + attempt / 300)
            began = time.perf_counter()
            rig.kubelet.start()
            eventually(lambda: rig.tickets())
            delays.append((time.perf_counter() - began) * 1000)
    yield Figure("Registration after a kubelet restart", max(delays), "ms", "slowest of 30", 250)
