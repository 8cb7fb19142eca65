"""Repairs a container whose cpuset, quotas or files differ from its grant.

A container that a change has touched is checked at once, and every container is checked every 30 s.
"""

import asyncio
from collections.abc import Iterable
from functools import cache, partial
from typing import NoReturn

from nodeplugin.daemon.background import in_slices, wait_for_event
from nodeplugin.daemon.enforcement.cpusets import Cpusets
from nodeplugin.daemon.enforcement.quotas import Quotas
from nodeplugin.daemon.state.changes import (
    Changes,
    Connected,
    Corrected,
    Granted,
    Lent,
    Narrowed,
    Repaired,
    Unattended,
)
from nodeplugin.daemon.state.containers import Containers, Entry, Phase
from nodeplugin.daemon.state.problems import Problems, of_container
from nodeplugin.errors import OperationError
from nodeplugin.host.cgroups import Cgroups
from nodeplugin.placement.grant import Grant

DRIFT_SECONDS = 30.0
RETRY_SECONDS = 2.0


class DriftRepair:
    def __init__(
        self,
        cgroups: Cgroups,
        containers: Containers,
        cpusets: Cpusets,
        quotas: Quotas,
        problems: Problems,
        changes: Changes,
    ) -> None:
        self._cgroups, self._containers = cgroups, containers
        self._cpusets, self._quotas = cpusets, quotas
        self._problems, self._changes = problems, changes
        self._due: set[str] = set()
        self._barred: set[str] = set()  # those that cannot reach their pool
        self._lent: set[str] = set()  # their pools have borrowed other CPUs, which is no drift
        self._wake = asyncio.Event()
        changes.follow(Connected, lambda _: self.check(entry.id for entry in containers))
        changes.follow(Granted, self._check_if_adopted)
        changes.follow(Corrected, lambda change: self.check([change.grant.id]))
        changes.follow(Narrowed, lambda change: self.check([change.grant.id]))
        changes.follow(Lent, self._follow_loan)
        changes.follow(Unattended, lambda change: self.check([change.container_id]))

    def check(self, container_ids: Iterable[str]) -> None:
        self._due.update(container_ids)
        self._wake.set()

    def _check_if_adopted(self, granted: Granted) -> None:
        if granted.adopted:
            self.check([granted.grant.id])

    def _follow_loan(self, lent: Lent) -> None:
        self._lent.add(lent.grant.id)
        self.check([lent.grant.id])

    async def run(self) -> NoReturn:
        while True:
            await wait_for_event(self._wake, RETRY_SECONDS if self._due else None)
            async for container_id in in_slices(list(self._due)):
                self._due.discard(container_id)  # one by one, so that an error loses no other
                await self._repair(container_id)
                if container_id not in self._due:
                    self._lent.discard(container_id)

    async def watch_drift(self) -> NoReturn:
        """Look for drift with few reads, as this is most of an idle daemon's work."""
        while True:
            await asyncio.sleep(DRIFT_SECONDS)
            above_pods = cache(self._cgroups.effective_cpuset)  # one read serves most pods
            self._barred = set(filter(self._containers.ledger.get, self._barred))
            async for grant in in_slices(self._containers.ledger):
                limit = above_pods(grant.site.pod_cgroup.rpartition("/")[0])
                is_barred = limit is not None and not grant.shared <= limit
                if is_barred or grant.id in self._barred or self._has_drifted(grant):
                    self.check([grant.id])

    def _report_reach(self, grant: Grant) -> None:
        """Report a pool that a cgroup above the container withholds.

        No repair helps there, because on cgroup v2 a cpuset is only a request.
        """
        leaf, message = self._cgroups.leaf(grant.site.cgroup), None
        barred = self._cpusets.out_of_reach(grant.shared, self._cgroups.effective_cpuset(leaf))
        self._barred.discard(grant.id)
        if barred and self._cpusets.cpuset_holds(grant, leaf):
            self._barred.add(grant.id)
            message = (
                f"{grant.request.name}: a cgroup above it, or a cpuset partition, keeps it off "
                f"pool CPU {barred}; see nodeplugin doctor"
            )
        self._problems.set("pool_out_of_reach", message, of_container(grant.id))

    def _has_drifted(self, grant: Grant) -> bool:
        site, leaf = grant.site, self._cgroups.leaf(grant.site.cgroup)
        return (
            self._quotas.pod_is_limited(site)
            or bool(self._quotas.limited_levels(site, leaf))
            or self._cpusets.cpuset_holds(grant, leaf) is False
            or not (self._containers.has_files(grant) and self._containers.is_recorded(grant))
        )

    async def _repair(self, container_id: str) -> None:
        containers = self._containers
        entry = containers.get(container_id)
        if entry and entry.phase == Phase.DISOWNED:
            faults = await self._give_back(entry)
        elif entry and entry.grant:
            faults = await self._restore(entry.grant)
        else:
            return
        if grant := containers.ledger.get(container_id):
            self._report_reach(grant)
        if containers.get(container_id):  # it may have ended meanwhile
            message = f"{entry.request.name}: {'; '.join(faults)}; trying again"
            subject = of_container(container_id)
            self._problems.set("repair_pending", message if faults else None, subject)
            if faults:
                self._due.add(container_id)

    async def _restore(self, grant: Grant) -> list[str]:
        if self._containers.repair_files(grant.id):  # which reports itself
            self._due.add(grant.id)
        repaired, faults = [], []
        for kind, repair in (
            ("pod_quota", partial(self._quotas.lift_pod, grant.request, grant.site)),
            ("container_quota", partial(self._quotas.lift_container, grant.request, grant.site)),
            ("cpuset", partial(self._restore_cpuset, grant.id)),
        ):
            try:
                if self._containers.ledger.get(grant.id) and await repair():
                    repaired.append(kind)
            except OperationError as error:
                faults.append(str(error))
        if repaired:
            self._changes.publish(Repaired(grant, tuple(repaired)))
        return faults

    async def _restore_cpuset(self, container_id: str) -> bool:
        """Give the container its grant's cpuset, and say whether it had drifted from that."""
        grant = self._containers.ledger.get(container_id)
        if not (grant and grant.bound) or self._containers.is_in_move(container_id):
            return False
        if self._cpusets.cpuset_holds(grant) is not False:
            return False
        await self._cpusets.push_cpuset(grant)
        return container_id not in self._lent

    async def _give_back(self, entry: Entry) -> list[str]:
        """Give a disowned container back its own cpuset, its quota and its pod's quota."""
        disowning = self._containers.disowning(entry.request)
        if not (disowning and disowning.owed and disowning.container_id == entry.id):
            return []
        try:
            quota = self._quotas.original_of_container(entry.site)
            await self._cpusets.set_cpuset(entry.id, disowning.owed, quota)
            await self._quotas.give_back(entry.request, entry.site)
        except OperationError as error:
            return [str(error)]
        self._containers.owe(entry.request, None)
        return []
