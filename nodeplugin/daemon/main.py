"""Stand by, take over, run the jobs, and stop."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import sys
from functools import partial

from nodeplugin.daemon import loading
from nodeplugin.daemon.background import keep_running
from nodeplugin.daemon.loading import Loaded
from nodeplugin.daemon.parts import Parts
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.problems import Problems, Subject
from nodeplugin.errors import OperationError
from nodeplugin.host import systemd
from nodeplugin.store.run_dir import RunDir, peek_offer
from nodeplugin.store.state_dir import StateDir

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
        parts = Parts(settings, RunDir(settings.run_dir), loaded.layout)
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
    gc.freeze()  # or each full collection would walk all that we have imported, for 10 ms
    try:
        async with asyncio.TaskGroup() as group:
            jobs = (_work(parts, loaded), _keep_systemd_informed())
            tasks = [group.create_task(job) for job in jobs]
            await stop.wait()
            systemd.notify("STOPPING=1")
            for task in tasks:
                task.cancel()
    except ExceptionGroup as errors:
        raise _first(errors) from None
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(parts.memory.save(), 2)
    log.info("stopped; running containers keep their CPUs")


async def _work(parts: Parts, loaded: Loaded) -> None:
    parts.take_over(await parts.custody.stand_by(loaded))
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, parts.reloader.signal)
    async with asyncio.TaskGroup() as group:
        for name, job in parts.jobs.items():
            group.create_task(keep_running(job, partial(_report, parts.problems, name)))


def _report(problems: Problems, job: str, error: Exception | None) -> None:
    message = f"failed while {job} ({_first(error)!r}); trying again" if error else None
    problems.set("background", message, Subject("node", job))


def _first(error: Exception) -> Exception:
    return _first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


async def _keep_systemd_informed() -> None:
    # Ready at once: the kubelet may be ordered after us, and we need it to become truly ready.
    systemd.notify("READY=1")
    while seconds := systemd.watchdog_seconds():
        systemd.notify("WATCHDOG=1")
        await asyncio.sleep(seconds / 2)
