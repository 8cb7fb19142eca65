"""A container's whole life. Each has one entry; `_enter` changes it and `_end` ends it.

    (none) ─ created ──────────────► assumed ─ started ─► bound ◄─► moving
       │                                ▲                   ▲
       ├─ found created ─► unstarted ───┴─ adopted ─────────┤
       ├─ found running ─► waiting, while it is refused ────┘
       └─ did not ask ───► plain, or left to CRI-O

One with a grant is disowned if the kubelet says that it has no exclusive CPUs. All end as stopped.
"""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence, Set
from enum import StrEnum

from msgspec import Struct, structs

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.daemon.recent import put_last
from nodeplugin.daemon.state.changes import (
    Changes,
    Freed,
    Granted,
    Lent,
    Narrowed,
    Released,
    Started,
    Unattended,
    Waiting,
)
from nodeplugin.daemon.state.container_info import Applicant, ContainerInfo
from nodeplugin.daemon.state.grant_files import GrantFiles
from nodeplugin.daemon.state.loans import Loans
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import Problems, of_container
from nodeplugin.placement.eligibility import POD_LEVEL_RESOURCES
from nodeplugin.placement.grant import Grant, Request, Site
from nodeplugin.placement.ledger import Ledger
from nodeplugin.store.records import Disowning, Grace
from nodeplugin.store.run_dir import RunDir
from nodeplugin.store.versioned import UnreadableFileError

# containerd can report the start of a short-lived container after its stop.
REMEMBERED_STOPS = 256
DISOWNED = f"the kubelet gave it no exclusive CPUs; most likely {POD_LEVEL_RESOURCES}"


class Phase(StrEnum):
    PLAIN = "plain"  # it matters only for its exclusive CPUs
    CRIO = "cri-o"  # CRI-O's own feature serves it
    UNSTARTED = "unstarted"  # most of these never run, and their tickets go to others
    WAITING = "waiting"
    ASSUMED = "assumed"
    BOUND = "bound"
    MOVING = "moving"
    DISOWNED = "disowned"
    STOPPED = "stopped"


class Entry(Struct, frozen=True):
    phase: Phase
    request: Request  # its names, and the exclusive CPUs that it is known to hold
    site: Site
    grant: Grant | None = None  # while assumed, bound or moving
    grace: Grace | None = None  # while moving
    applicant: Applicant | None = None  # while unstarted or waiting
    why_no_pool: str = ""  # while waiting or disowned
    crio_cpus: CpuSet = NO_CPUS

    @classmethod
    def of(cls, grant: Grant, grace: Grace | None = None) -> "Entry":
        if grant.leaving is not None:
            return cls(Phase.MOVING, grant.request, grant.site, grant, grace)
        return cls(Phase.BOUND if grant.bound else Phase.ASSUMED, grant.request, grant.site, grant)

    @property
    def id(self) -> str:
        return self.request.container_id

    @property
    def shows_its_pool(self) -> bool:
        """Whether the files may name the grant's pool. In a move, the cpuset must have it first."""
        return self.phase != Phase.MOVING or bool(self.grace and self.grace.ends_at)


class Containers:
    def __init__(
        self,
        run_dir: RunDir,
        pools: Pools,
        problems: Problems,
        changes: Changes,
        unbind_threads: Callable[[Sequence[Grant]], None],
    ) -> None:
        self.unbind_threads = unbind_threads  # from the borrowed CPUs that these have just lost
        self.loans = Loans(run_dir, pools, problems)
        self._run_dir, self._pools = run_dir, pools
        self._problems, self._changes = problems, changes
        self._files = GrantFiles(run_dir)
        # For reading and planning; only `_enter` and `_end` change it.
        self.ledger = Ledger(lambda: pools.present.pools)
        self._entries: dict[str, Entry] = {}
        self._by_pod: dict[str, set[str]] = {}
        self._stopped: dict[str, None] = {}  # oldest first
        self._disowned: dict[tuple[str, str], Disowning] = {}  # the next in its slot is refused
        self._in_move: set[str] = set()  # a move is working on these
        self._granted_cpus = NO_CPUS  # at least those in any grant, which may be an old config's
        self._expected: dict[str, CpuSet] = {}  # exclusive CPUs that are yet to be confirmed
        self._is_listing = False
        self._knows_all = False  # of the runtime's containers

    def load(self) -> None:
        """Read what an earlier daemon left.

        The runtime's list then says which of it still exists.
        """

        def unreadable(error: UnreadableFileError) -> None:
            self._problems.set_for_file(error, "the runtime will tell us")

        run_dir = self._run_dir
        self.loans.load()
        self._disowned = {(d.pod_uid, d.container): d for d in run_dir.disowned.load(unreadable)}
        graces = {grace.container_id: grace for grace in run_dir.moves.load(unreadable)}
        for grant in run_dir.read_grants(unreadable):
            self._files.found(grant)
            if grant.request.slot in self._disowned:
                self._files.remove(grant)
                self._files.free_ticket(grant.site.ticket, grant.id)
            else:
                grace = graces.pop(grant.id, None) if grant.leaving is not None else None
                self._index(Entry.of(grant, grace))
        for container_id in graces:
            with contextlib.suppress(OSError):
                run_dir.moves.remove(container_id)

    # Reading

    def __iter__(self) -> Iterator[Entry]:
        """Iterate over a snapshot of the entries."""
        return iter(list(self._entries.values()))

    def get(self, container_id: str) -> Entry | None:
        return self._entries.get(container_id)

    def phase(self, container_id: str) -> Phase | None:
        if entry := self._entries.get(container_id):
            return entry.phase
        return Phase.STOPPED if container_id in self._stopped else None

    def of_pod(self, pod_uid: str) -> list[Entry]:
        return [self._entries[each] for each in self._by_pod.get(pod_uid, ())]

    def pod_uids(self) -> set[str]:
        return {*self._by_pod, *(uid for uid, _ in self._disowned)}

    def disowning(self, request: Request) -> Disowning | None:
        return self._disowned.get(request.slot)

    def is_in_move(self, container_id: str) -> bool:
        return container_id in self._in_move

    def is_shared(self, cpus: CpuSet) -> bool:
        return cpus.overlaps(self._pools.present.cpus) or cpus.overlaps(self._granted_cpus)

    def held(self) -> CpuSet:
        """Return the exclusive CPUs of all containers.

        A cpuset with a reserved CPU is the kubelet's default one, even if its size fits a request.
        """
        known = [*(entry.request.exclusive for entry in self), *self._expected.values()]
        return CpuSet.union(cpus for cpus in known if not cpus.overlaps(self._pools.reserved))

    def ticket_is_taken(self, ticket: str) -> bool:
        return self._files.is_taken(ticket)

    # Before a grant

    def supersede(self, request: Request) -> None:
        """End the earlier container of this name, as the kubelet is creating its successor."""
        if all(request.slot):
            for entry in self.of_pod(request.pod_uid):
                if (
                    entry.request.container == request.container
                    and entry.id != request.container_id
                ):
                    self.stop(entry.id, "replaced by a new container")

    def note_exclusive_cpus(
        self, info: ContainerInfo, exclusive: CpuSet, crio_cpus: CpuSet | None
    ) -> list[Grant]:
        """Note any container's exclusive CPUs, and return the grants that lost a CPU to it."""
        phase = self.phase(info.request.container_id)
        entry = self.get(info.request.container_id) or Entry(Phase.PLAIN, info.request, info.site)
        if entry.grant or phase == Phase.STOPPED or self.disowning(info.request):
            return []
        if exclusive:
            self.loans.no_owners.discard(entry.id)
        request = structs.replace(info.request, exclusive=exclusive or entry.request.exclusive)
        if crio_cpus is not None:
            return self._enter(Entry(Phase.CRIO, request, info.site, crio_cpus=crio_cpus))
        return self._enter(structs.replace(entry, request=request)) if exclusive else []

    def await_start(self, applicant: Applicant) -> None:
        self._enter(
            Entry(Phase.UNSTARTED, self._known(applicant), applicant.info.site, applicant=applicant)
        )

    def go_without(self, applicant: Applicant, why: str) -> None:
        """Note that a container which exists already was refused."""
        request, site = self._known(applicant), applicant.info.site
        if self.disowning(request):
            self._enter(Entry(Phase.DISOWNED, request, site, why_no_pool=DISOWNED))
        else:
            self._enter(Entry(Phase.WAITING, request, site, applicant=applicant, why_no_pool=why))

    def _known(self, applicant: Applicant) -> Request:
        entry = self.get(applicant.info.request.container_id)
        return entry.request if entry else applicant.info.request

    # With a grant

    def grant(self, grant: Grant, code: str, adopted: bool) -> None:
        """Enter a new grant.

        Raises OSError, with nothing changed, if a creation cannot be recorded.
        """
        if not adopted:
            self._files.record(grant)
        self._files.take_ticket(grant)
        self._changes.publish(Granted(grant, code, adopted))
        self._enter(Entry.of(grant), new=not adopted)

    def amend(self, grant: Grant, grace: Grace | None = None) -> None:
        """Replace a container's grant.

        In a move, it keeps its grace time unless it is given another.
        """
        if (entry := self.get(grant.id)) and entry.grant:
            if self.loans.is_on and self.loans.owe(
                grant.id, entry.grant.pool_cpus - grant.pool_cpus
            ):
                self.loans.save(self.ledger)
            self._enter(Entry.of(grant, grace or entry.grace))

    def bind(self, container_id: str) -> None:
        """Note that the container has started."""
        if (grant := self.ledger.get(container_id)) and not grant.bound:
            self.amend(structs.replace(grant, started_at=time.monotonic()))

    def begin_move(self, container_id: str) -> None:
        """Mark the container as in a move, so that no other move or repair touches its cpuset."""
        self._in_move.add(container_id)

    def end_move(self, container_id: str) -> None:
        if container_id in self._in_move:
            self._in_move.remove(container_id)
            self._changes.publish(Unattended(container_id))

    def expect_exclusive_cpus(self, grant: Grant, cpus: CpuSet) -> list[Grant]:
        """Give back what the kubelet seems to name as a borrower's own, ahead of its confirming."""
        self._expected[grant.id] = cpus
        return self.withdraw_unusable_cpus() if self.is_shared(cpus) else []

    def expect_no_more(self, container_id: str) -> None:
        if self._expected.pop(container_id, None):
            self._changes.publish(Freed())

    def note_no_owner(self, entry: Entry) -> None:
        """Note that what seemed to be a container's own CPUs was the kubelet's default cpuset."""
        self.loans.no_owners.add(entry.id)
        request = structs.replace(entry.request, exclusive=NO_CPUS)
        self._enter(structs.replace(entry, request=request))

    def lose_track(self) -> None:
        """Note that containers may come unheard of, until the next `listing_all`."""
        self._knows_all = False

    @contextlib.contextmanager
    def listing_all(self) -> Iterator[None]:
        """Withdraw no CPU until all containers are known, so that no pool borrows twice."""
        self._is_listing = True
        try:
            yield
        finally:
            self._is_listing = False
        self._knows_all = True
        self.withdraw_unusable_cpus()

    def withdraw_unusable_cpus(self) -> list[Grant]:
        """Take offline and exclusive CPUs out of the pools, and return the grants that changed."""
        if self._is_listing:
            return []
        if self.loans.is_needed():
            return self._lend()
        self._granted_cpus = self.ledger.shared_cpus_in_use()
        shared, taken = self._pools.configured.cpus | self._granted_cpus, NO_CPUS
        for entry in self._entries.values():
            message = None
            if entry.request.exclusive.overlaps(shared):
                taken |= (held := entry.request.exclusive & shared)
                message = (
                    f"{entry.request.name} holds shared CPU {held} exclusively, so it has left its "
                    "pool; add it to the kubelet's reservedSystemCPUs"
                )
            self._problems.set("pool_cpu_taken", message, of_container(entry.id))
        self._pools.set_taken(taken)
        unusable = taken | (shared - self._pools.online)
        if not unusable.overlaps(self._granted_cpus):
            return []
        self._granted_cpus -= unusable
        return [self._narrow(g, unusable) for g in self.ledger if g.pool_cpus.overlaps(unusable)]

    def _lend(self) -> list[Grant]:
        if not self._knows_all:  # a core that seems free may have an owner
            self.loans.keep()
            return []
        changed = self.loans.plan(self.ledger, self.held())
        self.unbind_threads(changed)
        self._granted_cpus |= CpuSet.union(grant.shared for grant in changed)
        for grant in changed:
            self.amend(grant)
            self._changes.publish(Lent(grant))
        self._granted_cpus = self.ledger.shared_cpus_in_use()
        return changed

    def _narrow(self, grant: Grant, unusable: CpuSet) -> Grant:
        """Take CPUs from a grant at once.

        A thread that was pinned to them alone loses its pinning.
        """
        leaving = None if grant.leaving is None else grant.leaving - unusable
        after = structs.replace(grant, shared=grant.shared - unusable, leaving=leaving)
        self.amend(after)
        self._changes.publish(Narrowed(after, grant.pool_cpus & unusable))
        return after

    def disown(self, grant: Grant, own_cpus: CpuSet) -> None:
        """Take the pool from a container that turns out to have no exclusive CPUs.

        We mistook the kubelet's default cpuset for the container's own, and the kubelet must steer
        it again.
        """
        request = structs.replace(grant.request, exclusive=NO_CPUS)
        self.loans.no_owners.add(grant.id)
        self._set_disowning(Disowning(1, *request.slot, grant.id, own_cpus))
        self._enter(Entry(Phase.DISOWNED, request, grant.site, why_no_pool=DISOWNED))
        self._changes.publish(Unattended(grant.id))

    def owe(self, request: Request, own_cpus: CpuSet | None) -> None:
        """Note the cpuset that a disowned container has yet to get back, or None once it has it."""
        if disowning := self.disowning(request):
            self._set_disowning(structs.replace(disowning, owed=own_cpus))

    def _set_disowning(self, disowning: Disowning) -> None:
        slot = disowning.pod_uid, disowning.container
        self._disowned[slot] = disowning
        with contextlib.suppress(OSError):  # the next daemon would hear it from the kubelet again
            self._run_dir.disowned.save("-".join(slot), disowning)

    # The end

    def stop(self, container_id: str, why: str) -> None:
        """End the container for good. No later event brings it back."""
        put_last(self._stopped, container_id, None, REMEMBERED_STOPS)
        self._end(container_id, why, for_good=True)

    def lose(self, container_id: str, why: str) -> None:
        """Forget a container that seems not to exist.

        Should it start all the same, it is adopted.
        """
        self._end(container_id, why, for_good=False)

    def forget_pods(self, uids: Set[str]) -> None:
        for slot in [slot for slot in self._disowned if slot[0] in uids]:
            del self._disowned[slot]
            with contextlib.suppress(OSError):
                self._run_dir.disowned.remove("-".join(slot))

    # Its record and its files

    def is_recorded(self, grant: Grant) -> bool:
        return self._files.is_recorded(grant)

    def has_files(self, grant: Grant) -> bool:
        return self._files.is_published(grant)

    def repair_files(self, container_id: str) -> OSError | None:
        """Write the container's files where they differ, and return any error in the way."""
        if not ((entry := self.get(container_id)) and entry.grant):
            return None
        self._files.doubt(container_id)
        return self._write(entry, entry.grant)

    def clear_unowned_tickets(self) -> None:
        self._files.clear_unowned_tickets()

    def rewrite(self) -> Iterator[None]:
        """Write every record and file again, after the run directory was lost.

        It yields after each container, so that the caller can pause.
        """
        for disowning in list(self._disowned.values()):
            self._set_disowning(disowning)
        for container_id in list(self._entries):
            self._files.doubt(container_id, record_too=True)
            self.repair_files(container_id)
            yield

    # Every change goes through the methods below, which keep ledger, files and problems in step.

    def _enter(self, entry: Entry, new: bool = False) -> list[Grant]:
        """Store a container's new entry, and return the grants that lost a CPU to it."""
        before, subject = self._entries.get(entry.id), of_container(entry.id)
        if before and before.grant and not entry.grant:
            self._release(before, before.grant, entry.why_no_pool, for_good=False)
        unchecked = entry.grant and entry.grant.pool_cpus - self._granted_cpus
        self._index(entry)
        if grant := entry.grant:
            self._write(entry, grant, new)
            if before and before.grace and not entry.grace:
                self._remove_grace(entry.id)
            if grant.bound and not (before and before.grant and before.grant.bound):
                self._changes.publish(Started(grant))
        if entry.why_no_pool != (before.why_no_pool if before else ""):
            if entry.why_no_pool:
                self._changes.publish(Waiting(entry.request, entry.why_no_pool))
            message = f"{entry.request.name} runs without a pool: {entry.why_no_pool}"
            self._problems.set("without_pool", message if entry.why_no_pool else None, subject)
        held, held_before = entry.request.exclusive, before.request.exclusive if before else NO_CPUS
        if self.loans.is_on and not held_before <= held:
            self._changes.publish(Freed())
        takes_or_frees = held != held_before and self.is_shared(held | held_before)
        if takes_or_frees or (unchecked and not unchecked <= self._pools.usable.cpus):
            return self.withdraw_unusable_cpus()
        return []

    def _end(self, container_id: str, why: str, for_good: bool) -> None:
        if not (entry := self._unindex(container_id)):
            return
        if entry.grant:
            self._release(entry, entry.grant, why, for_good)
        self._files.free_ticket(entry.site.ticket, container_id)
        self._problems.forget(of_container(container_id))
        self._expected.pop(container_id, None)
        self.loans.forget(container_id)
        if entry.request.exclusive.overlaps(self._pools.configured.cpus):
            self.withdraw_unusable_cpus()
        if self.loans.is_on and entry.request.exclusive:
            self._changes.publish(Freed())

    def _index(self, entry: Entry) -> None:
        self._unindex(entry.id)
        self._entries[entry.id] = entry
        self._by_pod.setdefault(entry.request.pod_uid, set()).add(entry.id)
        if grant := entry.grant:
            self.ledger.put(grant)
            self._granted_cpus |= grant.pool_cpus
            for kind, note in grant.notes:
                self._problems.set(kind, f"{grant.request.name}: {note}", of_container(grant.id))

    def _unindex(self, container_id: str) -> Entry | None:
        if entry := self._entries.pop(container_id, None):
            siblings = self._by_pod[entry.request.pod_uid]
            siblings.remove(container_id)
            if not siblings:
                del self._by_pod[entry.request.pod_uid]
        return entry

    def _write(self, entry: Entry, grant: Grant, new: bool = False) -> OSError | None:
        """Write the record and the files.

        The grace time goes first, so that no move is recorded without it.
        """
        subject = of_container(grant.id)
        try:
            if entry.grace:
                self._run_dir.moves.save(grant.id, entry.grace)
            self._files.record(grant)
            if entry.shows_its_pool:
                self._files.publish(grant, new)
        except OSError as error:
            message = f"{grant.request.name}: cannot write in {self._run_dir.path}"
            self._problems.set("run_dir", f"{message} ({error.strerror}); trying again", subject)
            return error
        self._problems.set("run_dir", None, subject)
        return None

    def _release(self, entry: Entry, grant: Grant, why: str, for_good: bool) -> None:
        self.ledger.remove(grant.id)
        self._files.remove(grant)
        if entry.grace:
            self._remove_grace(grant.id)
        self._problems.forget(of_container(grant.id))
        self._changes.publish(Released(grant, why, for_good))

    def _remove_grace(self, container_id: str) -> None:
        with contextlib.suppress(OSError):  # it counts only beside a record that shows a move
            self._run_dir.moves.remove(container_id)
