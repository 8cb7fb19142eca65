"""Follows the config file and CPU hotplug. A bad config leaves the last good one in force."""

import asyncio
import logging
import time
from functools import partial
from typing import NoReturn

from nodeplugin.daemon.background import Workers, wait_for_event
from nodeplugin.daemon.enforcement.upkeep import Upkeep
from nodeplugin.daemon.granting.confirm import KubeletChecks
from nodeplugin.daemon.node import Node
from nodeplugin.errors import BadInputError
from nodeplugin.host import systemd
from nodeplugin.host.files import file_identity
from nodeplugin.host.sysfs import read_online
from nodeplugin.pools import Layout

log = logging.getLogger(__name__)

POLL_SECONDS = 3.0
SETTLE_SECONDS = 0.2  # so that a file is not read half written, or between unlink and rename


def describe_pools(layout: Layout) -> str:
    return ", ".join(f"{pool.name} ({pool.cpus})" for pool in layout.pools)


class Reloader:
    def __init__(
        self, node: Node, kubelet: KubeletChecks, upkeep: Upkeep, loaded_from: object
    ) -> None:
        """`loaded_from` is the config file's identity before it was first read."""
        self._node, self._kubelet, self._upkeep = node, kubelet, upkeep
        self._source = node.settings.source
        self._seen = loaded_from
        self._signalled = asyncio.Event()
        self._lock = asyncio.Lock()
        self._reader = Workers(1)

    def signal(self) -> None:
        self._signalled.set()

    def _identity(self) -> object:
        return self._source.path and file_identity(self._source.path)

    async def run(self) -> NoReturn:
        node = self._node
        reservation = node.kubelet_cpus
        while True:
            if await wait_for_event(self._signalled, POLL_SECONDS):
                systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
                await self.reload()
                systemd.notify("READY=1")
            elif (identity := self._identity()) != self._seen:
                await asyncio.sleep(SETTLE_SECONDS)
                if self._identity() == identity:
                    await self.reload()
            elif node.kubelet_cpus != reservation:
                reservation = node.kubelet_cpus
                # It may suit a config that we turned down, and `sharedCpus: auto` follows it.
                if node.problems.get("config") or node.configured.config.auto:
                    await self.reload()
            await self._follow_hotplug()

    async def _follow_hotplug(self) -> None:
        node = self._node
        try:
            online = read_online(self._source.sysfs)
        except BadInputError:
            return
        if online and online != node.online:
            self._upkeep.check(grant.id for grant in node.set_pools(node.configured, online))
            if not online <= node.configured.machine.online:  # its place is not known yet
                await self.reload()

    async def reload(self) -> None:
        async with self._lock:
            node = self._node
            self._seen = self._identity()
            try:
                layout = await self._reader.run(
                    partial(self._source.load, node.configured.named_cpus)
                )
                if layout.cpus != node.configured.cpus and any(node.registered.values()):
                    await self._kubelet.ask_reservation()
                if layout != node.configured and (fault := self._kubelet.why_unreserved(layout)):
                    raise BadInputError(fault)
            except BadInputError as error:
                node.counters.reloads["refused"] += 1
                faults = "; ".join(str(error).splitlines())
                node.problems.set("config", f"{faults}; the last good config stays in force")
                return
            node.problems.set("config", None)
            if layout != node.configured:
                self._upkeep.check(g.id for g in node.set_pools(layout, layout.machine.online))
                node.problems.set("pool_not_reserved", None)
                node.counters.reloads["applied"] += 1
                log.info("reloaded the config; pools: %s", describe_pools(layout))
