"""The daemon's life: it stands by, takes over, runs its jobs and stops."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import sys
from functools import partial

from nodeplugin.daemon import loading
from nodeplugin.daemon.background import first_error, start_jobs
from nodeplugin.daemon.loading import Loaded
from nodeplugin.daemon.parts import Parts
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.errors import OperationError
from nodeplugin.host import systemd
from nodeplugin.store.run_dir import RunDir, peek_offer
from nodeplugin.store.state_dir import StateDir
from nodeplugin.text import printable

log = logging.getLogger(__name__)

# Each system call of an NRI reply waits this long for a thread that is reading the config.
THREAD_SWITCH_SECONDS = 0.0001


async def serve(settings: Settings) -> None:
    good_configs = StateDir(settings.state_dir).load_configs(holds_lock=False)
    good = good_configs.get(loading.source_name(settings.source))
    loaded = loading.load(settings, good)
    os.umask(0o022)  # workloads that are not root read our files
    sys.setswitchinterval(THREAD_SWITCH_SECONDS)
    try:
        run_dir = RunDir(settings.run_dir)
        parts = Parts(settings, run_dir, loaded.layout)
    except OSError as error:
        raise OperationError(f"cannot use --run-dir {settings.run_dir}: {error.strerror}") from None

    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_signal_handler(signal.SIGINT, stop.set)
    loop.add_signal_handler(signal.SIGHUP, systemd.notify, "READY=1")  # until there is a reloader
    if settings.metrics_address:
        has_served = bool(good or peek_offer(settings.run_dir))
        await parts.add_pages(settings.metrics_address, must_exist=not has_served)
    gc.collect()  # what starting up has left over would be frozen too
    gc.freeze()  # or each full collection would walk all that we have imported, for 10 ms
    try:
        async with asyncio.TaskGroup() as group:
            await _run_until(stop, parts, run_dir, loaded, group)
    except ExceptionGroup as errors:
        raise first_error(errors) from None
    log.info("stopped; running containers keep their CPUs")


async def _run_until(
    stop: asyncio.Event, parts: Parts, run_dir: RunDir, loaded: Loaded, group: asyncio.TaskGroup
) -> None:
    start = partial(start_jobs, group, report=parts.problems.set_for_job)

    async def take_over() -> None:
        parts.take_over(await parts.lock.stand_by(loaded))
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, parts.reloader.signal)
        tasks.update(start(parts.jobs))

    tasks = {"taking over": group.create_task(take_over())}
    tasks["informing systemd"] = group.create_task(_keep_systemd_informed(parts.readiness))
    early = start(parts.early_jobs)
    await stop.wait()
    systemd.notify("STOPPING=1")
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(parts.saved.save(), 2)
    # From here until the next daemon has registered, the kubelet fails pods with tickets.
    writers = [*tasks.values(), early.pop("serving the runtime")]
    for task in writers:
        task.cancel()
    await asyncio.wait(writers)
    run_dir.unlock()
    for task in early.values():
        task.cancel()


async def _keep_systemd_informed(readiness: Readiness) -> None:
    # Ready at once: the kubelet may be ordered after us, and we need it to become truly ready.
    systemd.notify("READY=1")
    async with asyncio.TaskGroup() as group:
        group.create_task(_tell_standby_status(readiness))
        while seconds := systemd.watchdog_seconds():
            systemd.notify("WATCHDOG=1")
            await asyncio.sleep(seconds / 2)


async def _tell_standby_status(readiness: Readiness) -> None:
    """Tell systemd whether we could take over. `systemd/install` waits for that in an upgrade."""
    if readiness.link == "standby":
        while readiness.link == "standby":
            systemd.notify(f"STATUS={printable(readiness.why_rollout_waits() or 'standing by')}")
            await asyncio.sleep(0.2)
        systemd.notify("STATUS=")
