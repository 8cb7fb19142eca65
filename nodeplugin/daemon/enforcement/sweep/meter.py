"""Measures how busy one container's threads are, window by window.

Reading every thread's counters each time would cost too much. So the container's total comes
first, and all threads are read only when the active ones do not explain it.
"""

import math

from nodeplugin.daemon.background import in_slices
from nodeplugin.daemon.enforcement.sweep.pool_meter import PoolMeter
from nodeplugin.daemon.enforcement.sweep.roster import Roster
from nodeplugin.host import thread_stats, threads
from nodeplugin.placement.threads.activity import QUIET_WINDOWS, WINDOW_SECONDS, Sample
from nodeplugin.placement.threads.languages import is_go
from nodeplugin.placement.threads.model import Cpus, KnownThread

# These are in CPUs. A poller that shares its CPU with two others still gets a third of it.
IDLE_USE = 0.01
MOVED_THREAD_USE = 0.08
POLLER_USE = 0.25
FULL_READING_WINDOWS = 4  # a capped or starved thread is busy, though it uses little


class Meter:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self.on_pool = PoolMeter(roster)
        self.windows = 0
        self.use = 0.0  # in CPUs, of the whole container in the last window
        self.active: set[KnownThread] = set()
        self._began: float | None = None
        self._used: float | None = None
        self._follow_up = False  # all threads are to be read in the next window too

    @property
    def is_idle(self) -> bool:
        return self.use < MOVED_THREAD_USE and not (self.active or self._follow_up)

    def skip(self, now: float) -> None:
        """Begin the window anew, as the container has not run, so that new work stands out."""
        self._began = now

    async def measure(
        self, used: float | None, now: float, cpus: Cpus, has_moved: bool, judge_all: bool
    ) -> bool:
        """End the window if its time is up, and say whether it was.

        `used` is the container's CPU time so far, or None if that is unknown. With `judge_all`,
        threads are read until they are known to be quiet, even while nothing is active.
        """
        began, before = self._began, self._used
        if began is not None and now - began < WINDOW_SECONDS:
            return False
        self._began, self._used, self.windows = now, used, self.windows + 1
        known = self._roster.threads
        self.active = {thread for thread in self.active if known.get(thread.id) is thread}
        grown = None if before is None or used is None else used - before
        read = self.active | self.on_pool.begin(now, grown, cpus)
        async for thread in in_slices(read):
            self._sample(thread)
        explained = sum(thread.activity.share for thread in read)
        if began is None or grown is None:
            self.use, rest = explained, math.inf
        else:
            self.use = grown / (now - began)
            rest = self.use - explained
        unexplained = rest >= (MOVED_THREAD_USE if has_moved else POLLER_USE)
        is_turn = not self.windows % FULL_READING_WINDOWS and rest >= IDLE_USE
        everyone = unexplained or is_turn or self._follow_up or self.on_pool.needs_everyone
        if everyone or judge_all or self.active:
            unread = [t for t in known.values() if everyone or t.activity.quiet < QUIET_WINDOWS]
            async for thread in in_slices(unread):
                if thread not in read:
                    self._sample(thread)
        self.on_pool.end(everyone)
        self._follow_up = unexplained  # a thread's first sample tells nothing by itself
        return True

    def _sample(self, thread: KnownThread) -> None:
        if not (times := thread_stats.read_schedstat(thread.id)):
            return
        roster, activity = self._roster, thread.activity
        sample = Sample(threads.clock(), times.ran_ns / 1e9, times.waited_ns / 1e9)
        if activity.needs_sleeps(sample) and (status := thread_stats.read_status(thread.id)):
            sample = sample._replace(sleeps=status.sleeps, runnable=status.runnable)
            roster.note_class(thread)
            # This is read each time, as a container's first process is runc until it calls exec.
            roster.processes[thread.process].is_go = is_go(status.caught_signals)
        was_quiet, last = activity.is_quiet, activity.last
        activity.add(sample)
        self.on_pool.add(thread, last, sample)
        if activity.active or activity.is_quiet != was_quiet or thread in self.active:
            roster.due.add(thread)
        (self.active.add if activity.active else self.active.discard)(thread)
