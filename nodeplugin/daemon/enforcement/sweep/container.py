"""Takes one container through the steps of a sweep."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from typing import TypeVar

from nodeplugin.cpuset import CpuSet
from nodeplugin.daemon.background import Workers, in_slices
from nodeplugin.daemon.enforcement.sweep.caps import Caps
from nodeplugin.daemon.enforcement.sweep.followers import Followers, keep_off_new_cpus
from nodeplugin.daemon.enforcement.sweep.meter import Meter
from nodeplugin.daemon.enforcement.sweep.pins import Pins
from nodeplugin.daemon.enforcement.sweep.plan import Planner
from nodeplugin.daemon.enforcement.sweep.record import MaskRecord
from nodeplugin.daemon.enforcement.sweep.roster import Roster
from nodeplugin.daemon.enforcement.sweep.warnings import Warnings
from nodeplugin.daemon.state.changes import Changes
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import Problems
from nodeplugin.host import threads
from nodeplugin.host.cgroups import Cgroups
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.ledger import Ledger
from nodeplugin.placement.threads.model import (
    DISPLACED,
    POOL,
    Cpus,
    Given,
    KnownThread,
    Mask,
    Wanted,
    Why,
)
from nodeplugin.placement.threads.pollers import FORK_START_SECONDS
from nodeplugin.placement.threads.pool_load import WindowOnPool
from nodeplugin.store.thread_records import Masks
from nodeplugin.store.versioned import Folder

_Result = TypeVar("_Result")
PIN_PATIENCE_SECONDS = 10.0  # for a program to start its threads
MANY_THREADS = 1000  # the kernel takes over a millisecond to list more


@dataclass(frozen=True, slots=True)
class SweepContext:
    """What the sweeps of all containers share."""

    cgroups: Cgroups
    ledger: Ledger
    pools: Pools
    problems: Problems
    changes: Changes
    records: Folder[Masks]
    caps: Caps
    workers: Workers
    waited: defaultdict[str, float]  # seconds that threads have waited, by pool
    is_borrower: Callable[[Grant], bool]


class SweptContainer:
    def __init__(self, context: SweepContext, grant: Grant) -> None:
        self._context, self.grant = context, grant
        self._leaf, self._exclusive = "", grant.request.exclusive
        self.record = MaskRecord(context.records, grant.id)
        self._roster = roster = Roster(self.record, self._lacks_pool)
        self._meter, self._followers = Meter(roster), Followers(roster, self._has_cpus)
        self._planner = Planner(roster, self._meter)
        self._pins = Pins(roster, grant.request.wishes.pin) if grant.request.wishes.pin else None
        self._warnings = Warnings(context.problems, context.changes, roster, self._meter)
        self._cpus_of: tuple[object, object, Cpus] | None = None
        self._used: float | None = None
        self._has_cap = False
        self._hold: float | None = None
        self.is_resting = False  # nothing will change until it runs

    @property
    def load(self) -> WindowOnPool:
        return self._meter.on_pool.load.last

    @property
    def polled_cpus(self) -> Iterable[int]:
        return (cpu for poller in self._planner.pollers for cpu in poller.mask)

    @property
    def hold(self) -> float | None:
        """The CPUs of its pool that it may use for now, if it is held back."""
        return self._hold

    @hold.setter
    def hold(self, cpus: float | None) -> None:
        self.is_resting &= cpus == self._hold
        self._hold = cpus

    def has_process(self, process: int) -> bool:
        return process in self._roster.processes

    def why_no_hold(self) -> str | None:
        """Say why a cap on the threads that keep to the pool would be unsafe or useless."""
        load, real_time = self.load, self._roster.real_time
        # A budget's cap has such threads in it, and without a budget they would escape.
        if load.straddling > (0 if self.grant.request.budget else load.used / 2):
            return "its busy threads may run on its exclusive CPUs too"
        if sum(t.activity.share for t in real_time if t.mask & self.cpus().pool) > load.used / 2:
            return "its busy threads are real-time"
        return self._context.caps.why_no_hold(self.grant, self._leaf)

    def cpus(self) -> Cpus:
        """Return the container's CPUs as they are now. They can change at each `await`."""
        grant, online = self._context.ledger.get(self.grant.id), self._context.pools.online
        grant = grant or self.grant
        if not (self._cpus_of and self._cpus_of[0] is grant and self._cpus_of[1] is online):
            exclusive, pool = grant.request.exclusive & online, grant.shared & online
            cpus = Cpus(frozenset(exclusive), frozenset(pool), grant.leaving is not None)
            self._cpus_of = grant, online, cpus
        return self._cpus_of[2]

    @property
    def _every_cpu(self) -> Mask:
        return _as_mask(self._context.pools.configured.machine.present)

    def _pool_mask(self) -> Mask:
        """Return the mask for the pool. For a borrowed one, that is whatever CPUs it may get."""
        cpus = self.cpus()
        return (
            self._every_cpu - cpus.exclusive if self._context.is_borrower(self.grant) else cpus.pool
        )

    def _lacks_pool(self) -> bool:
        has = self._context.cgroups.effective_cpuset(self.grant.site.cgroup, on_v1=True)
        return has is not None and self.cpus().pool.isdisjoint(has)

    def _has_cpus(self) -> bool:
        has, cpus = self._context.cgroups.effective_cpuset(self._leaf, on_v1=True), self.cpus()
        return has is None or Mask(has) == cpus.exclusive | cpus.pool

    def has_run(self) -> bool:
        """Say whether any thread has run since the last look. This costs one small read."""
        used = self._context.cgroups.cpu_seconds(self.grant.site.cgroup)
        if used is None or used != self._used:
            return True
        self._roster.looked_at = now = threads.clock()
        self._meter.skip(now)
        return False

    def forget_cgroup(self) -> None:
        self._leaf = ""

    async def look(self, nested: Mapping[int, Set[int]] = {}) -> dict[KnownThread, Wanted]:
        """Look at the threads, apply the budget, and return the masks that are to change.

        Raises OSError if the container's cgroup cannot be read or written.
        """
        context, grant, roster, now = self._context, self.grant, self._roster, threads.clock()
        self._leaf = leaf = self._leaf or context.cgroups.leaf(grant.site.cgroup)
        self._used = context.cgroups.cpu_seconds(grant.site.cgroup)
        free, capped = await self._list(leaf)
        self._has_cap = await context.caps.keep(grant, leaf, self._hold, bool(free or capped))
        self._follow_exclusive_cpus(chain(free, capped))
        await roster.look({*free, *capped}, self.cpus, now)
        self._followers.is_behind = False
        if context.is_borrower(grant):
            await self._followers.widen(self.cpus(), self._every_cpu, now)
        meter, has_moved = self._meter, self.record.exists
        if measured := await meter.measure(
            self._used, now, self.cpus(), has_moved, bool(self._pins)
        ):
            context.waited[grant.pool] += meter.on_pool.load.take_waited()

        changes, cpus = await self._plan(nested, now), self.cpus()
        if self._has_cap:
            staying = {t.id for t, wanted in changes.items() if wanted.mask != POOL}
            try:
                await context.caps.sort(
                    grant, leaf, roster.threads, set(free) - staying, capped, cpus
                )
            except OSError:
                if not changes:  # otherwise `change` makes them, sorts again and raises
                    raise
        if self._is_granted():
            self._warnings.of_real_time(grant, cpus, changes.keys())
            if measured:
                self._warnings.of_harm(grant, cpus)
        request = grant.request
        self.is_resting = self._meter.is_idle and not (
            request.guarded or request.budget or self.record.exists or self._is_unsettled(changes)
        )
        if not changes:
            await self._save()
        return changes

    def _is_unsettled(self, changes: Mapping[KnownThread, Wanted]) -> bool:
        contends = self._has_cap or self.load.is_busy
        waits = self._roster.young or self._followers.is_behind
        return bool(changes or contends or waits or self._warnings.has_suspects)

    async def _plan(self, nested: Mapping[int, Set[int]], now: float) -> dict[KnownThread, Wanted]:
        grant, cpus, pins = self.grant, self.cpus(), self._pins
        is_early = time.monotonic() - (grant.started_at or 0) < PIN_PATIENCE_SECONDS
        has_news = pins and await pins.update(cpus, is_early)
        guard_is_due = grant.guard_is_due(time.monotonic())
        pinned = pins.matching if pins else set()
        changes = await self._planner.plan(grant.request, cpus, guard_is_due, pinned, now)
        if pins and has_news:
            cores, gone = self._context.pools.configured.machine.cores, changes.keys() - pinned
            changes |= await self._run(partial(pins.plan, cpus, cores, nested, gone))
            self._roster.due |= changes.keys()
            if not changes:  # they may mend it
                shortfall = await self._run(partial(pins.shortfall, cpus, is_early))
                if self._is_granted():
                    self._warnings.of_pin(grant, shortfall)
        return changes

    async def _list(self, leaf: str) -> tuple[list[int], list[int]]:
        """List the threads outside the container's cap, and those in it."""
        cgroups, caps = self._context.cgroups, self._context.caps
        return await self._run(lambda: (cgroups.threads(leaf), caps.threads(self.grant, leaf)))

    async def _run(self, work: Callable[[], _Result]) -> _Result:
        """Do work that grows with the threads. If they are many, NRI calls go on meanwhile."""
        is_large = len(self._roster.threads) > MANY_THREADS
        return await self._context.workers.run(work) if is_large else work()

    def _follow_exclusive_cpus(self, listed: Iterable[int]) -> None:
        """Give new exclusive CPUs to the threads that still have the mask of the start."""
        before, request = self._exclusive, self.grant.request
        self._exclusive = request.exclusive
        if request.exclusive == before:
            return
        first_mask = Mask(before)
        if self._context.is_borrower(self.grant):
            keep_off_new_cpus(listed, first_mask, self.cpus().pool, self._pool_mask())
        for thread in self._roster.threads.values() if request.auto else ():
            if thread.mask == first_mask and thread not in self._planner.pollers:
                with contextlib.suppress(OSError):  # it has none of them yet, and gets them all
                    threads.pin(thread.id, request.exclusive)

    async def change(self, first: Mapping[KnownThread, Wanted]) -> None:
        """Look again, and make those changes that both looks asked for.

        Raises OSError, but only once it has made all the changes that it can.
        """
        changes = await self.look(await self._nested_masks())
        await self._make({thread: wanted for thread, wanted in changes.items() if thread in first})

    async def move_children(self) -> None:
        """Look between two sweeps, and move only the processes that were forked on a poller's CPU.

        They have had their time to pin themselves, so they need no second look.
        """
        changes, now = await self.look(await self._nested_masks()), threads.clock()
        children = {
            thread: wanted
            async for thread, wanted in in_slices(changes.items())
            if wanted.why == Why.DESCENDANT
            and self._roster.processes[thread.process].forked
            and now - thread.started >= FORK_START_SECONDS
        }
        for child in children:  # this look was no random sample of when they are runnable
            child.sampled = min(child.sampled, now - child.started)
        if children:
            await self._make(children)

    async def _make(self, changes: Mapping[KnownThread, Wanted]) -> None:
        roster, cpus, failure = self._roster, self.cpus(), None
        before = {thread: thread.given async for thread in in_slices(changes)}
        async for thread, wanted in in_slices(changes.items()):
            note = Given(wanted.why, cpus.own(thread), wanted.mask, cpus.symbol(thread.mask))
            if (given := None if wanted.why == Why.START else note) != thread.given:
                thread.given, self.record.is_stale = given, True
        try:
            await self._save()
        except OSError as error:
            failure = error
        unrecorded = failure is not None
        async for thread, wanted in in_slices(changes.items()):
            if unrecorded and wanted.why in DISPLACED:  # the next daemon could not bring it back
                thread.given = before[thread]
                continue
            try:
                self._give(thread, wanted)
            except OSError as error:
                failure = error
        if self._has_cap:  # at once, as a thread on an exclusive CPU must not stay capped
            free, capped = await self._list(self._leaf)
            caps, cpus = self._context.caps, self.cpus()
            await caps.sort(self.grant, self._leaf, roster.threads, free, capped, cpus)
        if failure:
            raise failure

    def _give(self, thread: KnownThread, wanted: Wanted) -> None:
        roster = self._roster
        roster.due.add(thread)
        roster.unconfirmed.add(thread)
        roster.note_class(thread)
        may_be_real_time = wanted.why in (Why.START, Why.RETURNED, Why.PIN)
        if thread.real_time and not may_be_real_time:
            thread.given = None
        elif self._is_granted() and threads.affinity(thread.id) == thread.mask:
            threads.pin(thread.id, wanted.mask or self._pool_mask())
            roster.set_mask(thread, threads.affinity(thread.id) or thread.mask)
            thread.inherited = False

    async def _nested_masks(self) -> dict[int, set[int]]:
        """Return the masks of the threads in cgroups that the program has made itself."""
        if not self._pins:
            return {}
        cgroups, known = self._context.cgroups, self._roster.threads
        listed = await self._context.workers.run(partial(cgroups.threads_nested, self._leaf))
        others = (each for each in listed if each not in known)
        return {each: mask async for each in in_slices(others) if (mask := threads.affinity(each))}

    async def _save(self) -> None:
        if self.record.is_stale:
            masks = await self.record.collect(list(self._roster.threads.values()), self.cpus())
            if self._is_granted():  # or the record would outlast the container
                self.record.save(masks)

    def _is_granted(self) -> bool:
        return self._context.ledger.get(self.grant.id) is not None


@lru_cache(maxsize=1)
def _as_mask(cpus: CpuSet) -> Mask:
    return Mask(cpus)
