"""Keeps the list of one container's threads and processes, and where each mask came from."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Set
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from nodeplugin.daemon.background import in_slices
from nodeplugin.daemon.enforcement.sweep.record import MaskRecord
from nodeplugin.host import thread_stats, threads
from nodeplugin.placement.threads.activity import Activity
from nodeplugin.placement.threads.inheritance import Kin, inherit
from nodeplugin.placement.threads.languages import JAVA_THREAD
from nodeplugin.placement.threads.model import (
    DISPLACED,
    POOL,
    Cpus,
    KnownProcess,
    KnownThread,
    Mask,
    Why,
)

# A thread names itself as it starts. Reading every name at every look would double the cost.
YOUNG_SECONDS = 2.0
REREAD_LOOKS = 16
_SLICE_THREADS = 200  # well under a millisecond, after which an NRI call may go first


@lru_cache(maxsize=256)
def _shared(mask: Mask) -> Mask:
    """Return one object for all equal masks, which saves memory."""
    return mask


class Ended(NamedTuple):
    thread: KnownThread
    at: float  # halfway between the look that last saw it and the next
    was_young: bool


class Roster:
    def __init__(self, record: MaskRecord, lacks_pool: Callable[[], bool]) -> None:
        self._record, self._lacks_pool = record, lacks_pool
        self.threads: dict[int, KnownThread] = {}
        self.processes: dict[int, KnownProcess] = {}
        self.young: dict[KnownThread, float] = {}  # each with the time of our first look at it
        self.real_time: set[KnownThread] = set()
        self.due: set[KnownThread] = set()  # the rules must judge these again
        self.unconfirmed: set[KnownThread] = set()  # their new masks are yet to be seen to hold
        self.stirred: set[KnownThread] = set()  # born or given a new mask in the meter's window
        self.ended: list[Ended] = []  # in that window
        self.missed = 0.0  # the time between looks, for each thread that ended while it was read
        self.looked_at: float | None = None
        self._looks, self._interval = 0, 0.0

    def all_are_due(self) -> None:
        self.due = set(self.threads.values())

    async def look(self, listed: Set[int], cpus: Callable[[], Cpus], now: float) -> None:
        """Bring the roster up to date, given the ids of the threads that are there now."""
        self._looks += 1
        self._interval, self.looked_at = now - (self.looked_at or now), now
        if changed := await self._read_masks(listed):
            async for thread, mask in in_slices(changed):
                self._note_mask(thread, mask, cpus())
        if listed != self.threads.keys():
            ended = [self.threads[each] for each in self.threads.keys() - listed]
            await self._add(listed - self.threads.keys(), cpus, now)
            await self._remove(ended, now)
        if self.unconfirmed:
            await self._confirm(cpus)
        if self.young:
            async for thread in in_slices(list(self.young)):
                self._reread_young(thread, now)
        if not self._looks % REREAD_LOOKS:
            async for thread in in_slices(list(self.threads.values())):
                self._note_name(thread, threads.name(thread.id))
                self.note_class(thread)

    def note_class(self, thread: KnownThread) -> None:
        """Read whether the thread is real-time."""
        if threads.is_real_time(thread.id) != thread.real_time:
            thread.real_time = not thread.real_time
            (self.real_time.add if thread.real_time else self.real_time.discard)(thread)
            self.due.add(thread)

    def set_mask(self, thread: KnownThread, mask: Set[int]) -> None:
        thread.mask = _shared(frozenset(mask))
        self.stirred.add(thread)

    async def _read_masks(self, listed: Set[int]) -> list[tuple[KnownThread, set[int]]]:
        known, changed = list(self.threads.values()), []
        for start in range(0, len(known), _SLICE_THREADS):
            if start:
                await asyncio.sleep(0)
            for thread in known[start : start + _SLICE_THREADS]:
                if (mask := threads.affinity(thread.id)) != thread.mask and thread.id in listed:
                    changed.append((thread, mask))
        return changed

    def _note_mask(self, thread: KnownThread, mask: Set[int], cpus: Cpus) -> None:
        """Take in a mask that has changed, by the thread's own choice or with its pool."""
        if not mask:  # it has just ended
            return
        self.set_mask(thread, mask)
        self.due.add(thread)
        if (given := thread.given) and cpus.holds(thread.mask, given):
            return
        if given and given.ours == POOL and mask == cpus.exclusive:
            # If the cpuset has lost the pool, the kernel sends the thread back once it returns.
            if given.why in DISPLACED:  # by then its poller may be gone
                with contextlib.suppress(OSError):  # it has them now; the look must go on
                    threads.pin(thread.id, cpus.exclusive)
            elif self._lacks_pool():
                return
        thread.given, thread.inherited, thread.activity = None, False, Activity()
        self._record.note_choice()

    async def _confirm(self, cpus: Callable[[], Cpus]) -> None:
        """Forget the earlier mask of each thread whose new one has held."""
        async for thread in in_slices(list(self.unconfirmed)):
            given, now = thread.given, cpus()
            # A move may yet give the new pool to a thread that it last saw on the old one.
            if given and (now.moving or not now.matches(thread.mask, given.ours)):
                continue
            self.unconfirmed.discard(thread)
            if given:
                thread.given = None if given.why == Why.RETURNED else given._replace(was=None)
                self._record.is_stale = True

    async def _add(self, ids: Iterable[int], cpus: Callable[[], Cpus], now: float) -> None:
        born = [thread async for each in in_slices(ids) if (thread := self._read(each))]
        if not born:
            return
        kin = Kin(self.processes)
        async for thread in in_slices(list(self.threads.values())):
            kin.add(thread, cpus())
        strangers = []
        async for thread in in_slices(sorted(born, key=attrgetter("started", "id"))):
            self.threads[thread.id] = thread
            self.processes[thread.process].threads += 1
            if self._record.recall(thread, cpus()):
                thread.inherited |= kin.giver(thread, cpus()) is not None
                kin.add(thread, cpus())
            else:
                strangers.append(thread)
            self._note_name(thread, thread.name)
            self.note_class(thread)
            self.due.add(thread)
            self.stirred.add(thread)
            self.young[thread] = now
            if thread.given and thread.given.was is not None:
                self.unconfirmed.add(thread)
        async for thread in in_slices(strangers):
            if giver := kin.giver(thread, cpus()):
                thread.inherited, thread.given = True, inherit(thread, giver, cpus())
                self._record.is_stale |= thread.given is not None
            kin.add(thread, cpus())

    def _read(self, thread: int) -> KnownThread | None:
        stat, status = thread_stats.read_stat(thread), thread_stats.read_status(thread)
        if not (stat and status and (mask := threads.affinity(thread))):
            self.missed += self._interval
            return None
        process = self.processes.setdefault(status.process, KnownProcess(stat.parent, stat.started))
        if thread == status.process:
            process.started, process.forked = stat.started, stat.forked
        known = KnownThread(
            thread, status.process, stat.started, stat.name, _shared(frozenset(mask))
        )
        self._note_state(known, stat)
        return known

    def _note_state(self, thread: KnownThread, stat: thread_stats.ThreadStat) -> None:
        if stat.runnable:
            thread.sampled, thread.last_cpu = thread.sampled + self._interval, stat.last_cpu

    async def _remove(self, ended: Iterable[KnownThread], now: float) -> None:
        gone = set()
        async for thread in in_slices(ended):
            del self.threads[thread.id]
            was_young = self.young.pop(thread, None) is not None
            self.ended.append(Ended(thread, now - self._interval / 2, was_young))
            for each in (self.real_time, self.due, self.unconfirmed, self.stirred):
                each.discard(thread)
            self._record.is_stale |= thread.given is not None
            process = self.processes[thread.process]
            process.threads -= 1
            if not process.threads:
                del self.processes[thread.process]
                gone.add(thread.process)
        if gone:
            async for pid, process in in_slices(list(self.processes.items())):
                if process.parent in gone and (stat := thread_stats.read_stat(pid)):
                    process.parent = stat.parent
                    self.all_are_due()

    def _reread_young(self, thread: KnownThread, now: float) -> None:
        if self.young[thread] == now:  # it has just been read
            return
        self.due.add(thread)
        self.note_class(thread)
        if stat := thread_stats.read_stat(thread.id):
            self._note_name(thread, stat.name)
            self._note_state(thread, stat)
            if thread.id == thread.process:
                self.processes[thread.id].forked = stat.forked
        if now - self.young[thread] >= YOUNG_SECONDS:
            del self.young[thread]

    def _note_name(self, thread: KnownThread, name: str) -> None:
        if name and name != thread.name:
            thread.name = name
            self.due.add(thread)
        if name == JAVA_THREAD:
            self.processes[thread.process].is_java = True
