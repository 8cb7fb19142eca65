"""Offers tickets to the kubelet, with a device plugin for each resource name and one for budgets.

The kubelet mounts a ticket's directory into the container, and that mount proves the request.
"""

import asyncio
import contextlib
import logging
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from nodeplugin import names
from nodeplugin.cpuset import NO_CPUS
from nodeplugin.daemon.background import wait_for_event
from nodeplugin.daemon.frontends import mounts
from nodeplugin.daemon.frontends.fail_closed import FailClosed
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.changes import (
    CdiChecked,
    Changes,
    Connected,
    KubeletAnswered,
    PoolsChanged,
    RunDirRemade,
)
from nodeplugin.daemon.state.container_info import Proof
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import Problems
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.errors import OperationError
from nodeplugin.kubelet.device_plugin import DevicePlugin
from nodeplugin.kubelet.registration import Registration
from nodeplugin.placement.eligibility import BUDGET_WITHOUT_TICKET
from nodeplugin.placement.grant import BUDGET_PER_CPU
from nodeplugin.placement.ledger import Ledger
from nodeplugin.store import cdi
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
    "tickets; drain the node, or give --dra-resource again"
)


class Tickets:
    def __init__(
        self,
        settings: Settings,
        run_dir: RunDir,
        fail_closed: FailClosed,
        ledger: Ledger,
        pools: Pools,
        readiness: Readiness,
        problems: Problems,
        changes: Changes,
    ) -> None:
        self._settings, self._run_dir, self._fail_closed = settings, run_dir, fail_closed
        self._ledger, self._pools = ledger, pools
        self._readiness, self._problems = readiness, problems
        self._plugins: dict[str, DevicePlugin] = {}
        self._offer: Offer | None = None  # in this boot, by us or by a daemon before us
        self._saved: Offer | None = None
        self._counts = (0, 0)
        self._changed = changes.watch(
            CdiChecked, Connected, KubeletAnswered, PoolsChanged, RunDirRemade
        )
        changes.follow(RunDirRemade, self._forget_saved)

    def load(self) -> None:
        try:
            self._offer = self._saved = load_offer(self._run_dir.path)
        except UnreadableFileError as error:
            self._problems.set_for_file(error, "offering as many tickets as the config gives")
            self._offer = Offer(1, 0, NO_CPUS)

    def prove(self, container_id: str, sources: Sequence[str]) -> Proof | None:
        run_dir, mount = self._run_dir, ""
        if (ticket := mounts.below(run_dir.tickets, sources)) is None:
            if (ticket := self._fail_closed.key_among(sources)) is None:
                alone = mounts.below(run_dir.budgets, sources) is not None
                return Proof(fault=BUDGET_WITHOUT_TICKET) if alone else None
            mount = run_dir.directory(ticket)
        if not TICKET.fullmatch(ticket):
            return mounts.unreadable(ticket)
        if mount:
            self._fail_closed.renew_soon(_device_name(ticket), ticket)
        return mounts.with_budget(Proof(ticket, mount=mount), run_dir, sources)

    def _blocker_for(self, resource: str, devices: Sequence[int]) -> str:
        ticket = f"{resource}/{min(devices)}"
        with contextlib.suppress(OperationError):  # it is reported, and the creation waits
            self._fail_closed.write(_device_name(ticket), ticket)
        return cdi.device_id(_device_name(ticket))

    async def run(self) -> NoReturn:
        readiness, registering = self._readiness, set()
        async with asyncio.TaskGroup() as registrations:
            while True:
                # A name dropped from the config stays until a restart: running pods hold it.
                wanted, claimed = self._pools.configured.config.resources, []
                for resource in (*self._plugins, *wanted, names.BUDGET_RESOURCE):
                    if resource in registering or self._is_not_for_tickets(resource):
                        continue
                    if self._is_held_by_claims(resource):
                        claimed.append(resource)
                    else:
                        registering.add(resource)
                        registrations.create_task(self._registration(resource).run())
                fault = _HELD_BY_CLAIMS.format(some(claimed)) if claimed else None
                self._problems.set("held_by_claims", fault)
                if self._offer or (readiness.kubelet_asked and not readiness.why_no_tickets()):
                    self._update()
                unsettled = claimed or self._offer != self._saved
                await wait_for_event(self._changed, RETRY_SECONDS if unsettled else None)

    def _is_not_for_tickets(self, resource: str) -> bool:
        if resource == self._settings.dra_resource and resource not in self._plugins:
            # Without its plugin, the kubelet would fail the pods that hold one.
            return not any(g.site.ticket.startswith(f"{resource}/") for g in self._ledger)
        return resource == names.OPENSHIFT_RESOURCE and OPENSHIFT_MARKER.exists()

    def _is_held_by_claims(self, resource: str) -> bool:
        return any(each.resource == resource for each in self._run_dir.prepared.peek_all())

    def _registration(self, resource: str) -> Registration:
        run_dir, why_wait = self._run_dir, self._readiness.why_gate_closed
        if resource == names.BUDGET_RESOURCE:
            plugin = DevicePlugin(
                resource, names.BUDGET_MOUNT, run_dir.budget_directory, why_wait, True
            )
        else:
            directory_for = partial(run_dir.ticket_directory, resource)
            blocker = partial(self._blocker_for, resource) if self._settings.fail_closed else None
            plugin = DevicePlugin(
                resource, names.TICKET_MOUNT, directory_for, why_wait, False, blocker
            )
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


def _device_name(ticket: str) -> str:
    resource, _, number = ticket.rpartition("/")
    return f"ticket-{zlib.crc32(resource.encode()):08x}-{number}"
