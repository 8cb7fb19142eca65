"""Takes the meter's readings of one container, and keeps those that were made on its pool."""

from collections.abc import Set

from nodeplugin.daemon.enforcement.sweep.roster import Roster
from nodeplugin.host import thread_stats
from nodeplugin.placement.threads.activity import Sample
from nodeplugin.placement.threads.model import Cpus, KnownThread, Mask
from nodeplugin.placement.threads.pool_load import BEHIND_SHARE, PoolLoad

LIVELY_SHARE = 0.005  # a thread with this demand is read in every window
# All threads are read once so much running time is unexplained, and in any case now and then.
UNEXPLAINED_SECONDS, UNEXPLAINED_FOR_EACH_THREAD = 0.01, 0.0005
FULL_READING_WINDOWS = 40
_LISTING_SECONDS = 0.1  # a thread that is born during one window's listing is in the next
_NO_CPUS = Cpus(Mask(), Mask())
_NOBODY = frozenset[KnownThread]()  # most containers never use their pool, and share this


class PoolMeter:
    def __init__(self, roster: Roster) -> None:
        self._roster, self.load = roster, PoolLoad()
        self._cpus = _NO_CPUS
        self._is_on = False  # a thread can use the pool
        self._is_exact = False  # each reading of this window has an earlier one to go by
        self._since = self._began = self._now = 0.0
        self._windows = 0
        self._lively: set[KnownThread] = set()
        self._stirred: Set[KnownThread] = _NOBODY

    def begin(self, now: float, used: float | None, cpus: Cpus) -> set[KnownThread]:
        """Return the threads to read. `used` is the container's CPU time in this window."""
        roster, self._cpus = self._roster, cpus
        self._began, self._now, self._windows = self._now, now, self._windows + 1
        self._stirred, ended, missed = roster.stirred, roster.ended, roster.missed
        roster.stirred, roster.ended, roster.missed = set(), [], 0.0
        self._is_exact = self._is_on and used is not None
        if not self._is_on:
            news = (*self._stirred, *(each.thread for each in ended))
            if all(thread.mask <= cpus.exclusive for thread in news):
                self._stirred = _NOBODY
                return set()
            self._is_on, self._since = True, now
        self.load.unexplained += used or 0
        if self._is_exact:
            for each in ended:
                self._add_ended(*each)
            self.load.add_ended(missed, None)
        lively, self._lively = self._lively, set()
        return {each for each in lively if roster.threads.get(each.id) is each} | self._stirred

    def _add_ended(self, thread: KnownThread, at: float, was_young: bool) -> None:
        last = thread.activity.last
        if was_young and thread.started >= self._since:
            demand = thread.sampled - (last.ran + last.waited if last else 0)
        elif last and thread in self._lively:
            demand = thread.activity.demand * max(at - last.at, 0)
        else:
            return
        self.load.add_ended(demand, self._is_on_pool(thread))

    @property
    def needs_everyone(self) -> bool:
        enough = max(UNEXPLAINED_SECONDS, UNEXPLAINED_FOR_EACH_THREAD * len(self._roster.threads))
        return self._is_on and (
            self._since == self._now
            or self.load.unexplained >= enough
            or not self._windows % FULL_READING_WINDOWS
        )

    def add(self, thread: KnownThread, last: Sample | None, sample: Sample) -> None:
        """Count a thread's new reading, which its activity has taken in already."""
        if not self._is_on:
            return
        is_new = last is None and 0 < self._began <= thread.started + _LISTING_SECONDS
        if is_new:
            last = Sample(thread.started, 0, 0)
        elif last is None or last.at < self._since:
            self._is_exact = False
            self._lively.add(thread)
            return
        assert last
        ran, waited = sample.ran - last.ran, sample.waited - last.waited
        if not (ran or waited or thread.activity.demand):
            return
        load, seconds = self.load, max(sample.at - last.at, _LISTING_SECONDS)
        load.unexplained -= ran
        demand = (ran + waited) / seconds if is_new else thread.activity.demand
        if demand >= LIVELY_SHARE:
            self._lively.add(thread)
        if thread in self._stirred and not is_new:  # it had another mask for some of that time
            return
        if self._straddles(thread):
            load.add_straddling(ran + waited)
            if stat := thread_stats.read_stat(thread.id):
                thread.last_cpu = stat.last_cpu
        if self._is_on_pool(thread):
            load.add(ran, waited)
            if demand >= BEHIND_SHARE:
                load.add_behind(max(1 - ran / seconds, 0), thread.mask - self._cpus.exclusive)

    def _straddles(self, thread: KnownThread) -> bool:
        exclusive = self._cpus.exclusive
        return not (thread.mask <= exclusive or thread.mask.isdisjoint(exclusive))

    def _is_on_pool(self, thread: KnownThread) -> bool:
        """The kernel keeps no time for each CPU, so a thread counts where it last ran."""
        if self._straddles(thread):
            return thread.last_cpu not in self._cpus.exclusive
        return not thread.mask <= self._cpus.exclusive

    def end(self, read_everyone: bool) -> None:
        if not self._is_on:
            return
        load, exclusive = self.load, self._cpus.exclusive
        if not self._is_exact:
            load.unexplained = 0.0
        elif read_everyone:
            load.explain_by_ended()
        load.end_window(self._now, self._now - self._began)
        self._stirred = _NOBODY
        if read_everyone and not (load.last.used or load.last.waiting):
            self._is_on = any(not each.mask <= exclusive for each in self._roster.threads.values())
            self._lively = self._lively if self._is_on else set()
