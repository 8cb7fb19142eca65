"""Tickets: a device plugin for each resource name and one for budgets, proved by their mounts."""

import asyncio
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from nodeplugin import names
from nodeplugin.cpuset import NO_CPUS
from nodeplugin.daemon.background import wait_for_event
from nodeplugin.daemon.state.changes import (
    Changes,
    Connected,
    KubeletAnswered,
    PoolsChanged,
    RunDirRemade,
)
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import Problems
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.daemon.state.sighting import Proof
from nodeplugin.kubelet.device_plugin import DevicePlugin
from nodeplugin.kubelet.registration import Registration
from nodeplugin.placement.decide import BUDGET_PER_CPU
from nodeplugin.placement.eligibility import BUDGET_WITHOUT_TICKET
from nodeplugin.store.run_dir import TICKET, Offer, RunDir, load_offer
from nodeplugin.store.versioned import UnreadableFileError
from nodeplugin.text import quote

log = logging.getLogger(__name__)

# Where this file exists, OpenShift's kubelet publishes its resource name itself.
OPENSHIFT_MARKER = Path("/etc/kubernetes/openshift-workload-mixed-cpus")
RETRY_SECONDS = 5.0


class Tickets:
    def __init__(
        self,
        device_plugin_dir: Path,
        run_dir: RunDir,
        pools: Pools,
        readiness: Readiness,
        problems: Problems,
        changes: Changes,
    ) -> None:
        self._device_plugin_dir, self._run_dir, self._pools = device_plugin_dir, run_dir, pools
        self._readiness, self._problems = readiness, problems
        self._plugins: dict[str, DevicePlugin] = {}
        self._offer: Offer | None = None  # in this boot, by us or by a daemon before us
        self._saved: Offer | None = None
        self._counts = (0, 0)
        self._changed = changes.watch(Connected, KubeletAnswered, PoolsChanged, RunDirRemade)
        changes.follow(RunDirRemade, self._forget_saved)

    def load(self) -> None:
        try:
            self._offer = self._saved = load_offer(self._run_dir.path)
        except UnreadableFileError as error:
            self._problems.set_for_file(error, "offering as many tickets as the config gives")
            self._offer = Offer(1, 0, NO_CPUS)

    def prove(self, sources: Sequence[str]) -> Proof | None:
        run_dir, ticket, budget = self._run_dir, None, None
        for source in sources:
            if source.startswith(run_dir.tickets):
                ticket = source.removeprefix(run_dir.tickets)
            elif source.startswith(run_dir.budgets):
                budget = source.removeprefix(run_dir.budgets)
        if ticket is None:
            return None if budget is None else Proof(fault=BUDGET_WITHOUT_TICKET)
        if not TICKET.fullmatch(ticket):
            return _unreadable(ticket)
        if budget is None:
            return Proof(ticket)
        return (
            Proof(ticket, int(budget))
            if budget.isdecimal() and len(budget) < 8
            else _unreadable(budget)
        )

    async def run(self) -> NoReturn:
        readiness, registering = self._readiness, set()
        async with asyncio.TaskGroup() as registrations:
            while True:
                # A name dropped from the config stays until a restart: running pods hold it.
                wanted = self._pools.configured.config.resources
                for resource in (*self._plugins, *wanted, names.BUDGET_RESOURCE):
                    if resource not in registering and not _published_by_kubelet(resource):
                        registering.add(resource)
                        registrations.create_task(self._registration(resource).run())
                if self._offer or (readiness.kubelet_asked and not readiness.why_unoffered()):
                    self._update()
                unsaved = self._offer != self._saved
                await wait_for_event(self._changed, RETRY_SECONDS if unsaved else None)

    def _registration(self, resource: str) -> Registration:
        run_dir, why_wait = self._run_dir, self._readiness.why_closed
        if resource == names.BUDGET_RESOURCE:
            plugin = DevicePlugin(
                resource, names.BUDGET_MOUNT, run_dir.budget_directory, why_wait, True
            )
        else:
            directory_for = partial(run_dir.ticket_directory, resource)
            plugin = DevicePlugin(resource, names.TICKET_MOUNT, directory_for, why_wait)
        self._plugins[resource] = plugin
        self._readiness.expect_registration(resource)
        return Registration(plugin, self._device_plugin_dir, self._readiness.set_registration)

    def _update(self) -> None:
        layout, before = self._pools.configured, self._offer or Offer(1, 0, NO_CPUS)
        # Tickets never become fewer within a boot: the kubelet kills a pod whose ticket is gone.
        self._offer = Offer(1, max(before.tickets, layout.tickets), before.cpus | layout.named_cpus)
        if self._offer != self._saved:
            self._save(self._offer)
        tickets, budget = counts = self._offer.tickets, BUDGET_PER_CPU * len(layout.cpus)
        for resource, plugin in self._plugins.items():
            plugin.offer(budget if resource == names.BUDGET_RESOURCE else tickets)
        self._readiness.tickets_offered()
        if counts != self._counts:
            self._counts = counts
            log.info("offering %d tickets and a budget of %d", *counts)

    def _save(self, offer: Offer) -> None:
        try:
            self._run_dir.save_offer(offer)
        except UnreadableFileError:
            pass  # a newer release's, which `load` has reported
        except OSError:
            return  # readiness reports a run directory that takes no writes
        self._saved = offer

    def _forget_saved(self, _: RunDirRemade) -> None:
        self._saved = None


def _unreadable(allocation: str) -> Proof:
    return Proof(fault=f"cannot read its allocation {quote(allocation)}; recreate the pod")


def _published_by_kubelet(resource: str) -> bool:
    return resource == names.OPENSHIFT_RESOURCE and OPENSHIFT_MARKER.exists()
