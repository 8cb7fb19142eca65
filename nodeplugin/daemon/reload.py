"""Follows the config file and CPU hotplug. A bad config leaves the last good one in force."""

import asyncio
import logging
import time
from functools import partial
from typing import NoReturn

from nodeplugin.cpuset import CpuSet
from nodeplugin.daemon import loading
from nodeplugin.daemon.background import Workers, until_tick, wait_for_event
from nodeplugin.daemon.granting.reservation import Reservation
from nodeplugin.daemon.loading import Loaded
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.changes import Changes, KubeletAnswered, Reloaded
from nodeplugin.daemon.state.containers import Containers
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import Problems
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.daemon.state.saved import SavedState
from nodeplugin.errors import BadInputError
from nodeplugin.host import systemd
from nodeplugin.host.sysfs import read_online
from nodeplugin.pools import Layout
from nodeplugin.store.records import GoodConfig
from nodeplugin.text import some

log = logging.getLogger(__name__)

POLL_SECONDS = 3.0
SETTLE_SECONDS = 0.2  # so that a file is not read half written, or between unlink and rename
READ_SECONDS = 10.0


def describe_pools(layout: Layout) -> str:
    pools = (f"{pool.name} ({pool.cpus})" for pool in layout.pools)
    if layout.config.borrows:
        return f"{some(layout.by_name, 16)}, on unallocated CPUs"
    return some(pools, 16) if layout.has_pools else "none yet"


class Reloader:
    """Keeps the config in force up to date.

    A config counts as good once it has loaded and the kubelet has confirmed that its pools are
    reserved.
    """

    def __init__(
        self,
        settings: Settings,
        containers: Containers,
        pools: Pools,
        readiness: Readiness,
        saved: SavedState,
        reservation: Reservation,
        problems: Problems,
        changes: Changes,
    ) -> None:
        self._settings, self._source = settings, settings.source
        self._containers, self._pools, self._readiness = containers, pools, readiness
        self._saved, self._reservation = saved, reservation
        self._problems, self._changes = problems, changes
        self._name = loading.source_name(settings.source)
        self._seen: object = None  # the file's identity when it was last read
        self._kubelet_said: object = (False, None)
        self._signalled = False
        self.fault: str | None = None  # why the source's config is not in force
        self._wake = changes.watch(KubeletAnswered)
        self._lock, self._reader = asyncio.Lock(), Workers(2, READ_SECONDS)

    def start(self, while_standing_by: Layout) -> None:
        """Read the config afresh, as it or the CPUs may have changed while we stood by."""
        if good := self._saved.good_config(self._name):
            self._readiness.recall_served(loading.pool_cpus(good))
        loaded = loading.load(self._settings, good or GoodConfig.of(while_standing_by))
        log.info("starting; pools: %s", describe_pools(loaded.layout))
        self._configure(loaded.layout, loaded.layout.machine.online)
        self._take(loaded)

    def signal(self) -> None:
        self._signalled = True
        self._wake.set()

    async def run(self) -> NoReturn:
        while True:
            await wait_for_event(self._wake, until_tick(POLL_SECONDS))
            self._follow_hotplug()
            if self._signalled:
                self._signalled = False
                systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
                try:
                    await self.reload()
                finally:
                    systemd.notify("READY=1")
            elif (identity := loading.identity(self._source)) != self._seen:
                await asyncio.sleep(SETTLE_SECONDS)
                if loading.identity(self._source) == identity:
                    await self.reload()
            elif self._kubelet_has_news() or self._has_new_cpus():
                await self.reload()

    def _follow_hotplug(self) -> None:
        try:
            online = read_online(self._source.sysfs)
        except BadInputError:
            return
        if online and online != self._pools.online:
            self._configure(self._pools.configured, online)

    def _configure(self, layout: Layout, online: CpuSet) -> None:
        self._pools.configure(layout, online)
        self._containers.withdraw_unusable_cpus()

    def _has_new_cpus(self) -> bool:
        """Say whether CPUs have come online whose place in the machine we have not read yet."""
        return not self._pools.online <= self._pools.configured.machine.online

    def _kubelet_has_news(self) -> bool:
        """Say whether the kubelet's latest answer calls for reading the config again.

        Its reservation may suit a config that we turned down, or rule out the one in force.
        """
        readiness, configured = self._readiness, self._pools.configured
        said = readiness.kubelet_asked, readiness.kubelet_cpus
        if said == self._kubelet_said:
            return False
        self._kubelet_said = said
        self._remember()
        return bool(self.fault or configured.config.auto or readiness.exposed_cpus(configured))

    async def reload(self) -> str | None:
        """Read the config and put it in force. Return why it is not in force, or None if it is."""
        async with self._lock:
            before = self._pools.configured
            try:
                loaded = await self._read(before)
            except BadInputError as error:  # the machine itself cannot be read
                loaded = Loaded(before, str(error), loading.identity(self._source))
            except OSError as error:
                fault = f"cannot read {self._name} ({error.strerror})"
                loaded = Loaded(before, fault, None)  # so that the next look tries again
            self._take(loaded)
            if loaded.fault:
                self._changes.publish(Reloaded("refused"))
            elif loaded.layout != before:
                self._changes.publish(Reloaded("applied"))
                log.info("reloaded the config; pools: %s", describe_pools(loaded.layout))
            return loaded.fault

    async def _read(self, in_force: Layout) -> Loaded:
        readiness = self._readiness
        read = partial(loading.load, self._settings, GoodConfig.of(in_force))
        loaded = await self._reader.run(read)
        if loaded.layout.cpus != in_force.cpus and any(readiness.registered.values()):
            await self._reservation.ask()
        exposure = readiness.describe_exposure(loaded.layout)
        if exposure and (good := self._saved.good_config(self._name)):
            last = await self._reader.run(partial(loading.lay_out, self._source, good))
            if not readiness.exposed_cpus(last):
                return Loaded(last, loaded.fault or exposure, loaded.identity)
        return loaded

    def _take(self, loaded: Loaded) -> None:
        layout, fault, self._seen = loaded
        self.fault = fault
        if layout != self._pools.configured:
            self._configure(layout, layout.machine.online)
        stays = "; the last good config stays in force" if layout.has_pools else ""
        self._problems.set("config", fault and fault + stays)
        self._remember()

    def _remember(self) -> None:
        readiness, configured = self._readiness, self._pools.configured
        proven = readiness.kubelet_asked and not readiness.exposed_cpus(configured)
        if proven or not self._saved.good_config(self._name):
            self._saved.remember_config(self._name, GoodConfig.of(configured))
