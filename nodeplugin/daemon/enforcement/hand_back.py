"""Sees to it that borrowed CPUs are really given back, and that pools come home.

The answer to an owner's creation asks the runtime to narrow each borrower. But a runtime goes on if
that fails, and containerd silently skips a borrower that it is creating or starting just then. So
the kernel is asked once more before the owner starts.
"""

import asyncio
import contextlib
from collections.abc import Sequence, Set
from pathlib import Path
from typing import NoReturn

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.daemon.background import in_slices, wait_for_event
from nodeplugin.daemon.enforcement.cpusets import Cpusets
from nodeplugin.daemon.state.changes import (
    Changes,
    Connected,
    Freed,
    KubeletAnswered,
    Lent,
    PoolsChanged,
    Repaired,
    RunDirRemade,
    Unattended,
)
from nodeplugin.daemon.state.containers import Containers, Phase
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import Problems, of_container
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.errors import OperationError
from nodeplugin.host.cgroups import Cgroups
from nodeplugin.kubelet import pod_resources
from nodeplugin.kubelet.pod_resources import ListedPod
from nodeplugin.placement.grant import Grant

LOOK_SECONDS = 2.0


class HandBack:
    def __init__(
        self,
        kubelet_dir: Path,
        cgroups: Cgroups,
        containers: Containers,
        pools: Pools,
        cpusets: Cpusets,
        readiness: Readiness,
        problems: Problems,
        changes: Changes,
    ) -> None:
        self._kubelet_dir, self._cgroups, self._cpusets = kubelet_dir, cgroups, cpusets
        self._containers, self._pools = containers, pools
        self._ledger, self._loans = containers.ledger, containers.loans
        self._readiness, self._problems, self._changes = readiness, problems, changes
        self._behind_the_runtime: set[str] = set()  # it and systemd still believe in the old cpuset
        self._may_have_moved = False
        self._doubted: set[str] = set()  # owners to which the kubelet's last list gave no CPUs
        self._wake = changes.watch(Connected, Freed, Lent, PoolsChanged, Unattended)
        changes.follow(PoolsChanged, self._note_move)
        changes.follow(KubeletAnswered, self._follow_reservation)
        changes.follow(RunDirRemade, self._save_again)

    def _note_move(self, _: PoolsChanged) -> None:
        self._may_have_moved = True

    def _save_again(self, _: RunDirRemade) -> None:
        if self._loans.is_on:
            self._loans.save(self._ledger, again=True)

    def _follow_reservation(self, _: KubeletAnswered) -> None:
        reserved = self._readiness.kubelet_reserved
        if reserved and reserved != self._pools.reserved:
            self._pools.reserved = reserved
            if self._loans.is_needed():
                self._containers.withdraw_unusable_cpus()

    def before_start(self, container_id: str) -> None:
        """Narrow the borrowers that still have this container's CPUs, and itself if it is one."""
        if self._loans.returning and (entry := self._containers.get(container_id)):
            own = entry.request.exclusive
            for borrower, lost in self._loans.returning.items():
                concerned = borrower == container_id or lost.overlaps(own)
                if concerned and (grant := self._ledger.get(borrower)):
                    self._narrow(grant, container_id)

    def _narrow(self, grant: Grant, starting: str = "") -> None:
        if self._cpusets.cpuset_holds(grant) is not False:
            return
        self._behind_the_runtime.add(grant.id)
        try:
            self._cgroups.set_cpuset(grant.site.cgroup, grant.cpuset)
        except FileNotFoundError:  # it has just ended
            pass
        except OSError as error:
            self._tell_owner(starting, f"its cpuset cannot be written ({error.strerror})", grant)
        else:
            self._changes.publish(Repaired(grant, ("cpuset",)))

    def look_over(self, running: Set[str]) -> None:
        """Take note of the borrowers' wrong cpusets, before Synchronize's answer mends them."""
        loans, cgroups, borrowers = self._loans, self._cgroups, dict[CpuSet, Grant]()
        wrong = []
        for grant in self._ledger:
            if lost := (cgroups.cpuset(cgroups.leaf(grant.site.cgroup)) or NO_CPUS) - grant.cpuset:
                wrong.append(grant)
                loans.owe(grant.id, lost)
                borrowers[lost - self._pools.reserved] = grant
        self._containers.unbind_threads(wrong)
        loans.save(self._ledger)
        for owner in filter(None, map(self._containers.get, running if borrowers else ())):
            for lost, grant in borrowers.items():
                if lost.overlaps(owner.request.exclusive):
                    self._tell_owner(owner.id, "no daemon or keeper could take it back", grant)

    def _tell_owner(self, container_id: str, why: str, borrower: Grant) -> None:
        if owner := self._containers.get(container_id):
            message = (
                f"{owner.request.name} started while {borrower.request.name} still had a borrowed "
                f"CPU, as {why}. The daemon takes it back, but both may have run there meanwhile"
            )
            self._problems.set("late_hand_back", message, of_container(container_id))

    async def run(self) -> NoReturn:
        loans = self._loans
        self._behind_the_runtime |= loans.returning.keys()  # for all that we know
        while True:
            is_settled = not (loans.returning or loans.is_unsaved or self._may_have_moved)
            await wait_for_event(self._wake, None if is_settled or not loans.is_on else 0)
            if loans.is_on:
                await asyncio.sleep(LOOK_SECONDS)  # which also gathers a burst into one look
                await self.settle()

    async def settle(self) -> None:
        loans = self._loans
        if not self._readiness.connected:
            return
        if self._may_have_moved or self._is_displaced():
            await self._ask_the_kubelet()
        async for container_id in in_slices(list(loans.returning)):
            with contextlib.suppress(OperationError):  # `DriftRepair` reports a runtime that fails
                await self._confirm(container_id)
        if loans.is_on:
            loans.save(self._ledger)

    def _is_displaced(self) -> bool:
        return any(place != "home" for place in self._loans.places.values())

    async def _ask_the_kubelet(self) -> None:
        """Borrow anew. The kubelet also holds CPUs for containers that are yet to be created."""
        loans, containers = self._loans, self._containers
        self._may_have_moved = False
        try:
            pods = await pod_resources.list_pods(self._kubelet_dir)
        except OperationError:  # the runtime's word is enough to be safe
            pods = []
        listed = CpuSet.union(c.exclusive for pod in pods for c in pod.containers.values())
        loans.listed = listed
        self._drop_false_owners(pods)
        containers.withdraw_unusable_cpus()
        if not self._is_displaced():
            loans.listed = NO_CPUS  # nothing would keep it up to date
        elif listed - containers.held():
            self._may_have_moved = True  # no event tells when the kubelet frees those

    def _drop_false_owners(self, pods: Sequence[ListedPod]) -> None:
        """Under strict-cpu-reservation, a default cpuset of the right size passes for exclusive.

        It takes two lists, as a kubelet lists a pod a moment before it admits it.
        """
        has_own: dict[tuple[str, str, str], bool] = {}
        for pod in pods:
            for name, allocation in pod.containers.items():
                key = pod.namespace, pod.name, name
                has_own[key] = has_own.get(key, False) or bool(allocation.exclusive)
        before, self._doubted = self._doubted, set()
        for entry in self._containers:
            request = entry.request
            is_listed_without = not has_own.get(
                (request.namespace, request.pod, request.container), True
            )
            if entry.phase == Phase.PLAIN and request.exclusive and is_listed_without:
                if entry.id in before:
                    self._containers.note_no_owner(entry)
                else:
                    self._doubted.add(entry.id)
                    self._may_have_moved = True

    async def _confirm(self, container_id: str) -> None:
        loans, grant = self._loans, self._ledger.get(container_id)
        if grant:
            if not grant.bound:
                return
            if self._containers.is_in_move(container_id):  # it will tell the runtime, but late
                if loans.returning.get(container_id, NO_CPUS).overlaps(self._containers.held()):
                    self._narrow(grant)
                return
            if container_id in self._behind_the_runtime:
                await self._cpusets.set_cpuset(container_id, grant.cpuset)
            else:
                await self._cpusets.push_cpuset(grant)
            if self._ledger.get(container_id) is not grant:
                return
        self._behind_the_runtime.discard(container_id)
        loans.returning.pop(container_id, None)
