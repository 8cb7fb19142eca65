"""Follows which containers hold exclusive CPUs, and takes borrowed ones back for them.

The daemon may ask for the same in the same call. The runtime then keeps the first cpuset that it
was given for a borrower, and either of the two is safe.
"""

from pathlib import Path
from typing import NamedTuple

from nodeplugin import names
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.keeper.fields import Message
from nodeplugin.keeper.holding import Recorded
from nodeplugin.keeper.loans import RecordedLoans, borrowers_of
from nodeplugin.placement.eligibility import named_anew, why_not_exclusive

_STOPPED = 4  # a container's state


class _Holding(NamedTuple):
    id: str
    named: CpuSet  # by the kubelet
    recorded: CpuSet  # by the daemon

    @property
    def cpus(self) -> CpuSet:
        return self.named | self.recorded


class Owners:
    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
        self.is_crio = False
        # By sandbox and name, as CRI-O tells of no failed creation but by its successor.
        self._owners: dict[tuple[str, str], _Holding] = {}

    def note(
        self,
        loans: RecordedLoans,
        container: Message,
        record: Recorded | None,
        requested: Message | None,
    ) -> CpuSet:
        """Note a container's exclusive CPUs, and return those that it did not have before.

        `requested` is the CPU part of an update.
        """
        for container_id in loans.no_owners:
            self.forget(container_id)
        if container.number(4) == _STOPPED:
            return NO_CPUS
        own_id, slot = container.text(1), (container.text(2), container.text(3))
        before = self._owners.get(slot)
        if not before or before.id != own_id:
            before = _Holding(own_id, NO_CPUS, NO_CPUS)
        recorded = record.exclusive if record else before.recorded
        named = self._named(container, record, requested)
        if named.overlaps(loans.reserved):  # the default cpuset, even if its size fits the request
            named = NO_CPUS
        is_outdated = before.recorded and recorded != before.recorded
        now = _Holding(own_id, named or (NO_CPUS if is_outdated else before.named), recorded)
        if now.cpus:
            self._owners[slot] = now
        return now.cpus - before.cpus

    def _named(
        self, container: Message, record: Recorded | None, requested: Message | None
    ) -> CpuSet:
        """Return the CPUs that the kubelet seems to name as the container's own."""
        linux = container.inner(11)
        present = linux.inner(3, 2)
        cpu = requested or present
        cpus, shares = CpuSet.parse(cpu.text(6)), cpu.inner(1).number(1)
        # The daemon's own updates lift the quota, and name no shares.
        is_ours = cpu.inner(2).number(1) < 0 and not shares
        shares = shares or present.inner(1).number(1)
        if not record:
            return NO_CPUS if why_not_exclusive(linux.text(5), shares, cpus) else cpus
        added = _crio_cpus(container) if requested and self.is_crio else NO_CPUS
        # CRI-O's CPUs can make the kubelet's cpuset look like the grant's.
        if is_ours or (cpus == record.exclusive | record.pool and not added.overlaps(record.pool)):
            return NO_CPUS
        return named_anew(cpus, shares, record.exclusive, added)

    def forget(self, container_id: str = "", sandbox_id: str = "") -> None:
        for slot, owner in list(self._owners.items()):
            if container_id == owner.id or (sandbox_id and sandbox_id == slot[0]):
                del self._owners[slot]

    def held(self) -> CpuSet:
        return CpuSet.union(each.cpus for each in self._owners.values())

    def of(self, container_id: str) -> CpuSet:
        return CpuSet.union(each.cpus for each in self._owners.values() if each.id == container_id)

    def hand_back(self, loans: RecordedLoans, taken: CpuSet) -> dict[str, CpuSet]:
        """Return the new cpuset of each container that has borrowed a core of the `taken` CPUs."""
        held = self.held()
        found = borrowers_of(self._run_dir, loans, loans.wanted_back(taken))
        return {key: record.exclusive | loans.pool_of(record, held) for key, record in found}


def _crio_cpus(container: Message) -> CpuSet:
    """Return the CPUs that CRI-O adds to each update of the container."""
    variables = dict(each.partition("=")[::2] for each in container.texts(8))
    return CpuSet.parse(variables.get(names.SHARED_VARIABLES[1], ""))
