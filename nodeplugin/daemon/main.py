"""Starts the daemon's parts, and stops them all when one fails or a signal comes."""

import asyncio
import contextlib
import logging
import os
import signal
from collections.abc import Coroutine
from typing import NoReturn

from nodeplugin import names
from nodeplugin.cpuset import NO_CPUS
from nodeplugin.daemon.background import wait_for_event
from nodeplugin.daemon.control import Control
from nodeplugin.daemon.enforcement.enforce import Enforcer
from nodeplugin.daemon.enforcement.moves import Mover
from nodeplugin.daemon.enforcement.sweep import Sweep
from nodeplugin.daemon.enforcement.unprompted_moves import UnpromptedMoves
from nodeplugin.daemon.enforcement.upkeep import Upkeep
from nodeplugin.daemon.frontends.tickets import Offers
from nodeplugin.daemon.granting.confirm import KubeletChecks
from nodeplugin.daemon.granting.intake import Intake
from nodeplugin.daemon.granting.locality import Locality
from nodeplugin.daemon.node import Node, Settings
from nodeplugin.daemon.reload import Reloader, describe_pools
from nodeplugin.daemon.runtime.events import Events
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.host import systemd, threads
from nodeplugin.host.files import DamagedFileError, file_identity
from nodeplugin.kubelet.registration import socket_path
from nodeplugin.nri.connection import stay_connected
from nodeplugin.pools import Layout
from nodeplugin.store.run_dir import Offer, RunDir, load_offer

log = logging.getLogger(__name__)

MAX_SOCKET_PATH = 107
LOCK_RETRY_SECONDS = 0.05
_Part = Coroutine[None, None, None]


async def serve(settings: Settings) -> None:
    loaded_from = settings.source.path and file_identity(settings.source.path)
    offer = _earlier_offer(settings)
    # A pool CPU that has gone offline since an earlier start must not keep us from this one.
    layout = settings.source.load(offer.cpus if offer else NO_CPUS)
    _check_socket_paths(settings, layout)
    os.umask(0o022)  # workloads that are not root read our files
    try:
        node = Node(settings, layout, RunDir(settings.run_dir))
    except OSError as error:
        raise OperationError(f"cannot use --run-dir {settings.run_dir}: {error.strerror}") from None

    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, stop.set)
    loop.add_signal_handler(signal.SIGINT, stop.set)
    loop.add_signal_handler(signal.SIGHUP, systemd.notify, "READY=1")  # until there is a reloader
    if settings.metrics_address:
        from nodeplugin.daemon.reporting.metrics import (
            serve_metrics,  # takes memory, so only if wanted
        )

        await serve_metrics(settings.metrics_address, node)
    async with asyncio.TaskGroup() as group:
        parts = (_work(node, loaded_from), _keep_systemd_informed())
        tasks = [group.create_task(part) for part in parts]
        await stop.wait()
        systemd.notify("STOPPING=1")
        for task in tasks:
            task.cancel()
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(node.memory.save_history(), 2)
    log.info("stopped; running containers keep their CPUs")


async def _work(node: Node, loaded_from: object) -> None:
    settings = node.settings
    while not node.run_dir.try_lock():
        node.problems.set("runtime", f"waiting for the daemon that holds {node.run_dir.path}/lock")
        await asyncio.sleep(LOCK_RETRY_SECONDS)
    node.problems.set("runtime", None)
    log.info("starting; pools: %s", describe_pools(node.configured))
    node.memory.load()
    node.grants.load()
    node.set_pools(node.configured, node.online)

    enforcer, locality = Enforcer(node), Locality(node)
    intake = Intake(node, enforcer, locality)
    upkeep = Upkeep(node, enforcer, intake)
    kubelet = KubeletChecks(node, enforcer, intake, upkeep)
    mover = Mover(node, enforcer, upkeep.check)
    reloader = Reloader(node, kubelet, upkeep, loaded_from)
    events = Events(node, enforcer, locality, intake, upkeep, kubelet)
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reloader.signal)
    parts: list[_Part] = [
        Offers(node, _earlier_offer(settings), kubelet.registered).run(),
        stay_connected(settings.nri_socket, settings.plugin_name, settings.plugin_index, events),
        Control(node, mover, reloader).run(),
        Sweep(node).run(),
        upkeep.run(),
        UnpromptedMoves(node, mover).run(),
        reloader.run(),
        kubelet.watch_reservation(),
        kubelet.watch_grants(),
        enforcer.keep_telling_systemd(),
        node.memory.keep_saved(),
    ]
    if settings.avoid_pools:
        parts.append(_avoid_pools(node))
    async with asyncio.TaskGroup() as group:
        for part in parts:
            group.create_task(part)


def _earlier_offer(settings: Settings) -> Offer | None:
    try:
        return load_offer(settings.run_dir)
    except DamagedFileError as error:
        log.warning("%s", error)
        return None


def _check_socket_paths(settings: Settings, layout: Layout) -> None:
    resources = (*layout.config.resources, names.BUDGET_RESOURCE)
    paths = [("--device-plugin-dir", socket_path(settings.device_plugin_dir, r)) for r in resources]
    paths += [("--run-dir", settings.run_dir.resolve() / names.CONTROL_SOCKET)]
    for flag, path in [*paths, ("--nri-socket", settings.nri_socket)]:
        if len(bytes(path)) > MAX_SOCKET_PATH:
            raise BadInputError(
                f'{flag}: the socket path "{path}" is over {MAX_SOCKET_PATH} bytes; shorten it'
            )


async def _keep_systemd_informed() -> None:
    # Ready at once: the kubelet may be ordered after us, and we need it to become truly ready.
    systemd.notify("READY=1")
    while seconds := systemd.watchdog_seconds():
        systemd.notify("WATCHDOG=1")
        await asyncio.sleep(seconds / 2)


async def _avoid_pools(node: Node) -> NoReturn:
    changed = node.watch()
    first = current = threads.affinity(0)
    while True:
        home = set(node.system_cpus()) or first - set(node.configured.cpus)
        if home and home != current:
            current = home
            for thread in os.listdir("/proc/self/task"):
                with contextlib.suppress(OSError):
                    threads.pin(int(thread), home)
        await wait_for_event(changed, None)
