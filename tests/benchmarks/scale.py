"""The daemon on nodes with very many containers and pools."""

import contextlib
import gc
import multiprocessing
import os
import statistics
import subprocess
import time

from nodeplugin.cpuset import CpuSet
from nodeplugin.stubs import nri_pb2 as nri
from tests.benchmarks.figures import Figure, large_rig, lifelike, resident_mib, run_lifelike
from tests.benchmarks.replies import time_synchronize, timed
from tests.machines import build_machine
from tests.standins.pages import free_port, get
from tests.standins.preludes import kernel


@contextlib.contextmanager
def _rig_with_caches(count):
    """Yield a rig with 1,024 CPUs in `count` L3 caches on two sockets, and a config for it.

    The config makes a pool of the first CPU of each cache.
    """
    machine = build_machine(caches=count // 2, cores=1024 // count)
    shared = CpuSet.of(cache.first for cache in machine.l3)
    with large_rig(machine) as rig:
        # The free CPUs are taken in steps of a prime, so that the containers spread over the
        # machine.
        free = list(machine.online - shared)
        rig.kubelet.allocatable = [free[n * 101 % len(free)] for n in range(len(free))]
        yield rig, {"sharedCpus": str(shared), "splitBy": "l3", "maxContainers": 10_000}


def growth():
    """Compare the cost of 2,500 containers on 256 pools with that of 250 on 16."""
    rows = []
    for containers, pools in ((250, 16), (2500, 256)):
        with _rig_with_caches(pools) as (rig, config):
            run_lifelike(rig.start(config), containers)
            restored = time_synchronize(rig)
            rig.wait_ready()
            time.sleep(3)
            resident = resident_mib(rig.daemon.pid)
            stored = sum(path.stat().st_blocks for path in rig.run_dir.rglob("*")) / 2048
            rows.append((restored, time_synchronize(rig, records=False), resident, stored))
    names = (
        ("Synchronize, with records", "ms", 15),
        ("Synchronize, placing them all", "ms", 15),
        ("Resident memory", "MiB", 1.75),
        ("Run directory", "MiB", 11),
    )
    for (name, unit, goal), small, large in zip(names, *rows, strict=True):
        detail = f"{large:.0f} against {small:.1f} {unit}"
        yield Figure(f"{name}, 2,500 against 250", large / small, "x", detail, goal)


def _ask_again_and_again(ask, applied):
    while not applied.is_set():
        ask()


def _apply(rig, config, applied):
    rig.configure(config)
    planned = rig.call("apply", dry_run=True)["moved"]
    moved = rig.call("apply", grace=0.5)["moved"]
    applied.set()
    os._exit(0 if min(len(planned), len(moved)) >= 1000 else 1)


def contention():
    """Time the slowest creation beside apply, status and a scrape, at 1,000 containers."""
    port, context = free_port(), multiprocessing.get_context("fork")
    with _rig_with_caches(128) as (rig, config):
        flag, prelude = f"--metrics-address=127.0.0.1:{port}", kernel("6.12")
        rig.start(config | {"splitBy": "none"}, flag, prelude=prelude, stderr=subprocess.DEVNULL)
        run_lifelike(rig, 1000)
        gc.freeze()

        def create():
            container = lifelike(rig, 1000)
            pod = rig.runtime.pods[container.pod_sandbox_id]
            event = nri.Event(pod=pod, container=container)
            seconds = timed(rig.runtime, "CreateContainer", event, nri.CreateReply)
            rig.runtime.event("StopContainer", container, pod)
            return seconds * 1000

        median = statistics.median(create() for _ in range(300))
        applied = context.Event()
        clients = [
            context.Process(target=_apply, args=(rig, config, applied)),
            context.Process(target=_ask_again_and_again, args=(rig.status, applied)),
            context.Process(
                target=_ask_again_and_again, args=(lambda: get(port, "/metrics"), applied)
            ),
        ]
        for client in clients:
            client.start()
        waits = []
        while clients[0].is_alive():
            waits.append(create())
        applied.set()
        for client in clients:
            client.join()
        if any(client.exitcode for client in clients):
            raise RuntimeError("a command failed, or apply did not move every container")
    detail = f"{max(waits):.1f} ms, the longest of {len(waits)}, against {median:.2f}"
    yield Figure("Creation beside apply, status and a scrape", max(waits) / median, "x", detail, 50)
