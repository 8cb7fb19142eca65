"""Takes the meter's readings of one container, and keeps those that were made on its pool."""

from nodeplugin.daemon.enforcement.sweep.roster import Roster
from nodeplugin.host import thread_stats
from nodeplugin.placement.threads.activity import Sample
from nodeplugin.placement.threads.model import Cpus, KnownThread, Mask
from nodeplugin.placement.threads.pool_load import BEHIND_SHARE, PoolLoad

LIVELY_SHARE = 0.005  # a thread with this demand is read in every window
# All threads are read once so much running time is unexplained, and in any case now and then.
UNEXPLAINED_SECONDS, UNEXPLAINED_FOR_EACH_THREAD = 0.01, 0.0005
FULL_READING_WINDOWS = 20
_LISTING_SECONDS = 0.1  # a thread that is born during one window's listing is in the next


class PoolMeter:
    def __init__(self, roster: Roster) -> None:
        self._roster, self.load = roster, PoolLoad()
        self._cpus = Cpus(Mask(), Mask())
        self._is_on = False  # a thread can use the pool
        self._is_exact = False  # each reading of this window has an earlier one to go by
        self._since = self._began = self._now = 0.0
        self._windows = 0
        self._lively: set[KnownThread] = set()
        self._stirred: set[KnownThread] = set()

    def begin(self, now: float, used: float | None, cpus: Cpus) -> set[KnownThread]:
        """Return the threads to read. `used` is the container's CPU time in this window."""
        known, self._cpus = self._roster.threads, cpus
        self._began, self._now, self._windows = self._now, now, self._windows + 1
        self._stirred, self._roster.stirred = self._roster.stirred, set()
        self._is_exact = self._is_on and used is not None
        if not self._is_on:
            if all(thread.mask <= cpus.exclusive for thread in self._stirred):
                self._stirred = set()
                return set()
            self._is_on, self._since = True, now
        self.load.unexplained += used or 0
        lively, self._lively = self._lively, set()
        for thread in [each for each in lively if known.get(each.id) is not each]:
            lively.remove(thread)
            seconds, seen = now - self._began, thread.activity
            ran, waited = seconds * seen.share, seconds * max(seen.demand - seen.share, 0)
            self.load.learn(ran, waited, not thread.mask <= cpus.exclusive, is_passing=True)
        return lively | self._stirred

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
        on_pool, exclusive = self._is_on_pool(thread), self._cpus.exclusive
        if not thread.activity.polling:
            load.learn(ran, waited, on_pool, is_passing=is_new)
        if not (thread.mask <= exclusive or thread.mask.isdisjoint(exclusive)):
            load.add_straddling(ran + waited)
        if on_pool:
            load.add(ran, waited)
            if demand >= BEHIND_SHARE:
                load.add_behind(max(1 - ran / seconds, 0), thread.mask - exclusive)

    def _is_on_pool(self, thread: KnownThread) -> bool:
        """The kernel keeps no time for each CPU, so a thread counts where it last ran."""
        exclusive = self._cpus.exclusive
        if thread.mask <= exclusive or thread.mask.isdisjoint(exclusive):
            return not thread.mask <= exclusive
        stat = thread_stats.read_stat(thread.id)
        return stat is not None and stat.last_cpu not in exclusive

    def end(self, read_everyone: bool) -> None:
        if not self._is_on:
            return
        load, exclusive = self.load, self._cpus.exclusive
        if not self._is_exact:
            load.unexplained = 0.0
        elif read_everyone:
            load.count_ended()
        load.end_window(self._now, self._now - self._began)
        self._stirred = set()
        if read_everyone and not load.last.used:
            self._is_on = any(not each.mask <= exclusive for each in self._roster.threads.values())
            self._lively = self._lively if self._is_on else set()
