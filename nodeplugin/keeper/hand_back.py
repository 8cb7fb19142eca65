"""Follows which containers hold exclusive CPUs, and takes borrowed ones back for them.

The daemon may ask for the same in the same call. The runtime then keeps the first cpuset that it
was given for a borrower, and either of the two is safe.
"""

from pathlib import Path
from typing import NamedTuple

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.keeper.fields import Message
from nodeplugin.keeper.holding import Recorded
from nodeplugin.keeper.loans import RecordedLoans, borrowers_of
from nodeplugin.placement.eligibility import why_not_exclusive

_STOPPED = 4  # a container's state


class _Holding(NamedTuple):
    id: str
    cpus: CpuSet


class Owners:
    def __init__(self, run_dir: Path) -> None:
        self._run_dir = run_dir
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
        if container.number(4) == _STOPPED:
            return NO_CPUS
        linux, slot = container.inner(11), (container.text(2), container.text(3))
        present = linux.inner(3, 2)
        cpu = requested or present
        cpus, shares = CpuSet.parse(cpu.text(6)), cpu.inner(1).number(1)
        # The daemon's own updates lift the quota, and name no shares.
        is_ours = record and (
            cpus == record.exclusive | record.pool or (cpu.inner(2).number(1) < 0 and not shares)
        )
        is_default = cpus.overlaps(loans.reserved)  # even if its size fits the request
        shares = shares or present.inner(1).number(1)
        if is_ours or is_default or why_not_exclusive(linux.text(5), shares, cpus):
            cpus = NO_CPUS
        before = self._owners.get(slot)
        had = before.cpus if before and before.id == container.text(1) else NO_CPUS
        if cpus := (cpus or had) | (record.exclusive if record else NO_CPUS):
            self._owners[slot] = _Holding(container.text(1), cpus)
        return cpus - had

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
