"""Offers tickets to the kubelet, with a device plugin for each resource name and one for budgets.

The kubelet mounts a ticket's directory into the container, and that mount proves the request.
"""

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from nodeplugin import names
from nodeplugin.cpuset import NO_CPUS
from nodeplugin.daemon.background import wait_for_event
from nodeplugin.daemon.frontends import mounts
from nodeplugin.daemon.frontends.allocations import BudgetSource, TicketSource
from nodeplugin.daemon.frontends.fail_closed import FailClosed, cdi_name
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.changes import (
    CdiChecked,
    Changes,
    Connected,
    KubeletAnswered,
    PoolsChanged,
    RunDirRemade,
    WayChanged,
)
from nodeplugin.daemon.state.container_info import Proof
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import Problems
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.daemon.state.way import Way
from nodeplugin.kubelet.device_plugin import DevicePlugin
from nodeplugin.kubelet.registration import Registration
from nodeplugin.placement.eligibility import BUDGET_WITHOUT_TICKET
from nodeplugin.placement.grant import BUDGET_PER_CPU
from nodeplugin.store.records import TICKET, Offer
from nodeplugin.store.run_dir import RunDir, load_offer
from nodeplugin.store.versioned import UnreadableFileError
from nodeplugin.text import some

log = logging.getLogger(__name__)

# Where this file exists, OpenShift's kubelet publishes its resource name itself.
OPENSHIFT_MARKER = Path("/etc/kubernetes/openshift-workload-mixed-cpus")
RETRY_SECONDS = 5.0
_HELD_BY_CLAIMS = (
    "no tickets for {} yet: pods hold that name through DRA, and could not restart beside "
    "tickets; drain the node, or let DRA serve the name again"
)


class Tickets:
    def __init__(
        self,
        settings: Settings,
        run_dir: RunDir,
        fail_closed: FailClosed,
        way: Way,
        pools: Pools,
        readiness: Readiness,
        problems: Problems,
        changes: Changes,
    ) -> None:
        self._settings, self._run_dir, self._fail_closed = settings, run_dir, fail_closed
        self._way, self._pools = way, pools
        self._readiness, self._problems = readiness, problems
        self._plugins: dict[str, DevicePlugin] = {}
        self._offer: Offer | None = None  # in this boot, by us or by a daemon before us
        self._saved: Offer | None = None
        self._counts = (0, 0)
        self._changed = changes.watch(
            CdiChecked, Connected, KubeletAnswered, PoolsChanged, RunDirRemade, WayChanged
        )
        changes.follow(RunDirRemade, self._forget_saved)

    def load(self) -> None:
        try:
            self._offer = self._saved = load_offer(self._run_dir.path)
        except UnreadableFileError as error:
            self._problems.set_for_file(error, "offering as many tickets as the config gives")
            self._offer = Offer(1, 0, NO_CPUS)

    def prove(self, container_id: str, sources: Sequence[str]) -> Proof | None:
        run_dir, by_cdi = self._run_dir, False
        if (ticket := mounts.below(run_dir.tickets, sources)) is None:
            if (ticket := self._fail_closed.key_among(sources)) is None:
                alone = mounts.below(run_dir.budgets, sources) is not None
                return Proof(fault=BUDGET_WITHOUT_TICKET) if alone else None
            by_cdi = True
        if not TICKET.fullmatch(ticket):
            return mounts.unreadable(ticket)
        if by_cdi:
            self._fail_closed.renew_soon(cdi_name(ticket), ticket)
        return mounts.completed(Proof(ticket), run_dir, sources, by_cdi)

    async def run(self) -> NoReturn:
        readiness = self._readiness
        registering: dict[str, asyncio.Task[NoReturn]] = {}
        async with asyncio.TaskGroup() as registrations:
            while True:
                for resource in [each for each in self._plugins if self._is_not_for_tickets(each)]:
                    if task := registering.pop(resource, None):  # an error ended the earlier ones
                        task.cancel()
                    del self._plugins[resource]
                    readiness.forget_registration(resource)
                # A name dropped from the config stays until a restart: running pods hold it.
                wanted, claimed = self._pools.configured.config.resources, []
                if self._settings.dra_resource_required:  # pods may hold it, listed or not
                    wanted = (*wanted, self._way.resource)
                for resource in dict.fromkeys((*self._plugins, *wanted, names.BUDGET_RESOURCE)):
                    if resource in registering or self._is_not_for_tickets(resource):
                        continue
                    if self._is_held_by_claims(resource):
                        claimed.append(resource)
                    else:
                        registration = self._registration(resource)
                        registering[resource] = registrations.create_task(registration.run())
                fault = _HELD_BY_CLAIMS.format(some(claimed)) if claimed else None
                self._problems.set("held_by_claims", fault)
                if self._offer or (readiness.kubelet_asked and not readiness.why_no_tickets()):
                    self._update()
                unsettled = claimed or self._offer != self._saved
                await wait_for_event(self._changed, RETRY_SECONDS if unsettled else None)

    def _is_not_for_tickets(self, resource: str) -> bool:
        if not self._way.allows_tickets(resource):
            return True
        ours = resource in self._plugins
        return not ours and resource == names.OPENSHIFT_RESOURCE and OPENSHIFT_MARKER.exists()

    def _is_held_by_claims(self, resource: str) -> bool:
        return any(each.resource == resource for each in self._run_dir.prepared.peek_all())

    def _registration(self, resource: str) -> Registration:
        run_dir, why_wait = self._run_dir, self._readiness.why_gate_closed
        if resource == names.BUDGET_RESOURCE:
            plugin = DevicePlugin(resource, BudgetSource(run_dir), why_wait, prefer_low_ids=True)
        else:
            source = TicketSource(resource, run_dir, self._fail_closed)
            plugin = DevicePlugin(resource, source, why_wait)
        self._plugins[resource] = plugin
        self._readiness.expect_registration(resource)
        return Registration(
            plugin, self._settings.device_plugin_dir, self._readiness.set_registration
        )

    def _update(self) -> None:
        layout, before = self._pools.configured, self._offer or Offer(1, 0, NO_CPUS)
        # Tickets never become fewer within a boot: the kubelet kills a pod whose ticket is gone.
        self._offer = Offer(1, max(before.tickets, layout.tickets), before.cpus | layout.named_cpus)
        if self._offer != self._saved:
            self._save(self._offer)
        size = sum(pool.size for pool in layout.pools)
        tickets, budget = counts = self._offer.tickets, BUDGET_PER_CPU * size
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
