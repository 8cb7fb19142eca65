"""The CPUs that pools have borrowed, and those that borrowers have yet to give back."""

from collections.abc import Iterable, Mapping

from msgspec import structs

from nodeplugin import names
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import Problems
from nodeplugin.host import threads
from nodeplugin.placement import borrowing
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.ledger import Ledger
from nodeplugin.placement.moves import is_outdated
from nodeplugin.store import versioned
from nodeplugin.store.records import Borrowed
from nodeplugin.store.run_dir import RunDir
from nodeplugin.store.versioned import UnreadableFileError


class Loans:
    """It is on from a config that borrows, until no container has a borrowed CPU any more."""

    def __init__(self, run_dir: RunDir, pools: Pools, problems: Problems) -> None:
        self._file, self._pools, self._problems = run_dir.path / names.LOANS_FILE, pools, problems
        self._saved: Borrowed | None = None
        self._lent: Mapping[str, CpuSet] = {}
        self._stay: set[str] = set()  # these keep the reserved pool of an earlier config
        self.is_on = self.is_unsaved = False
        self.listed = NO_CPUS  # the kubelet has given these out, perhaps to no container yet
        # By borrower, the CPUs that its grant has lost and that its cgroup may still have.
        self.returning: dict[str, CpuSet] = {}
        self.no_owners: set[str] = set()  # by the kubelet's word, whatever their cpusets suggest
        self._stranded: dict[str, str] = {}  # each with the pool whose last core it has lost

    def load(self) -> None:
        try:
            self._saved = saved = versioned.load(self._file, Borrowed)
        except UnreadableFileError as error:
            self._problems.set_for_file(error, "the pools borrow anew")
            return
        if saved:
            self.is_on, self._pools.reserved, self._lent = True, saved.reserved, saved.pools
            self._stay, self.returning = set(saved.stay), dict(saved.returning)
            self.no_owners = set(saved.no_owners)

    def has_lost_its_file(self) -> bool:
        return self._saved is not None and not self._file.exists()

    def forget(self, container_id: str) -> None:
        self.no_owners.discard(container_id)
        self._stranded.pop(container_id, None)

    def is_needed(self) -> bool:
        """Switch on if the config borrows and the node can, and say whether it is on."""
        if not self.is_on and self._pools.reserved and self._pools.configured.config.borrows:
            self.is_on = threads.kernel_keeps_pinning()
        return self.is_on

    def is_borrower(self, grant: Grant) -> bool:
        """Say whether the container's shared CPUs can change with no move."""
        return self.is_on and (self._follows(grant) or not grant.shared <= self._pools.reserved)

    def is_stranded(self, grant: Grant) -> bool:
        """Say whether the container is on the reserved CPUs, with no pool to bring it home."""
        is_gone = grant.pool not in self._pools.usable.by_name
        return is_gone and self._stranded.get(grant.id) == grant.pool

    def _follows(self, grant: Grant) -> bool:
        return grant.pool in self._lent and grant.id not in self._stay

    @property
    def places(self) -> dict[str, borrowing.Place]:
        layout = self._pools.usable
        lent = (pool for pool in layout.pools if pool.name in self._lent)
        return {pool.name: borrowing.place(layout, pool, self._pools.reserved) for pool in lent}

    def keep(self) -> None:
        """Leave each pool the CPUs that it has."""
        self._pools.set_taken(NO_CPUS, self._lent)

    def plan(self, ledger: Ledger, held: CpuSet) -> list[Grant]:
        """Lend each pool its CPUs, and return the grants that must change, as they are to be.

        The record is written before any grant's, so the keeper knows what to take back even if we
        are killed before the runtime has our answer.
        """
        pools, layout, reserved = self._pools, self._pools.configured, self._pools.reserved
        given_out = (held | self.listed) - reserved
        offline = layout.machine.present - pools.online
        self._note_who_stays(ledger)
        self._lent = (
            borrowing.lend(layout, reserved, given_out | offline, self._lent)
            if layout.config.borrows
            else {}
        )
        pools.set_taken(given_out & layout.cpus, self._lent)
        whole = borrowing.cores_with(layout.machine.cores, given_out) - reserved
        changed = [after for each in ledger if (after := self._without(each, whole | offline))]
        for after in changed:
            if before := ledger.get(after.id):
                self.owe(after.id, before.pool_cpus - after.pool_cpus)
        self.save(ledger)
        return changed

    def _note_who_stays(self, ledger: Ledger) -> None:
        if not self._lent:
            self._stay = {grant.id for grant in ledger if grant.shared <= self._pools.reserved}
        elif self._stay:
            layout = self._pools.configured.lending(self._lent, self._pools.reserved)
            staying = filter(None, map(ledger.get, self._stay))
            self._stay = {grant.id for grant in staying if is_outdated(layout, grant)}

    def _without(self, grant: Grant, unusable: CpuSet) -> Grant | None:
        own = self._pools.usable.by_name.get(grant.pool)
        shared = grant.shared - unusable
        if own and (self._follows(grant) or not shared):
            shared = own.cpus - unusable
        if not (shared or own):
            self._stranded[grant.id] = grant.pool
        shared = shared or self._refuge
        leaving = None if grant.leaving is None else grant.leaving - unusable
        if (shared, leaving) == (grant.shared, grant.leaving):
            return None
        return structs.replace(grant, shared=shared, leaving=leaving)

    @property
    def _refuge(self) -> CpuSet:
        machine, reserved = self._pools.configured.machine, self._pools.reserved
        return borrowing.refuge(machine, reserved & self._pools.online or reserved)

    def owe(self, container_id: str, cpus: CpuSet) -> bool:
        """Note CPUs that a borrower's grant has lost, and say whether that is news."""
        if is_news := not cpus <= (owed := self.returning.get(container_id, NO_CPUS)):
            self.returning[container_id] = owed | cpus
        return is_news

    def save(self, grants: Iterable[Grant], again: bool = False) -> None:
        """Write the record if it has changed, or remove it once nothing is borrowed."""
        owed, in_use = self.returning.values(), (grant.pool_cpus for grant in grants)
        layout, reserved, record = self._pools.configured, self._pools.reserved, None
        out = CpuSet.union([*self._lent.values(), *owed, *in_use]) - reserved
        if layout.config.borrows or out:
            cores = [core - reserved for core in layout.machine.cores if core.overlaps(out)]
            parts = dict(self._lent), cores, dict(self.returning), sorted(self._stay)
            record = Borrowed(1, reserved, self._refuge, *parts, sorted(self.no_owners))
        try:
            if not record:
                self._file.unlink(missing_ok=True)
                self.is_on, self.listed, self.returning = False, NO_CPUS, {}
            elif again or record != self._saved:
                versioned.save(self._file, record)
        except (OSError, UnreadableFileError) as error:
            fault = f"the keeper cannot give borrowed CPUs back without {self._file} ({error})"
            self._problems.set("loans", f"{fault}; trying again")
            self._saved, self.is_unsaved = None, True
        else:
            self._problems.set("loans", None)
            self._saved, self.is_unsaved = record, False
