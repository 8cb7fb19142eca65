"""Measures one container's threads, window by window."""

from array import array
from typing import NamedTuple

from nodeplugin.advice.observed import ContainerUse, Occupant, ThreadUse
from nodeplugin.cpuset import CpuSet
from nodeplugin.host import thread_stats, threads
from nodeplugin.host.cgroups import Cgroups, cap_of
from nodeplugin.host.cpu_stats import read_quota, throttled_periods
from nodeplugin.host.thread_stats import ThreadStat
from nodeplugin.placement.threads.activity import Activity, Sample
from nodeplugin.placement.threads.languages import is_go

_SHORT_LIFE = 2  # windows
_SKEW = 0.005  # of each busy CPU: the cgroup and its threads are not read at the same instant


class _Followed(NamedTuple):
    thread: ThreadUse
    activity: Activity


class _Totals(NamedTuple):
    at: float
    used: float
    throttled: int
    held: bool


class Recorder:
    def __init__(self, subject: Occupant, cgroups: Cgroups) -> None:
        self.subject, self._cgroups = subject, cgroups
        leaf = cgroups.leaf(subject.cgroup)
        self._limited = {cap_of(leaf)} if subject.mixed else {subject.cgroup, leaf}
        self._live: dict[tuple[int, float], _Followed] = {}  # by id and start, as ids are reused
        self._ended: list[ThreadUse] = []
        self._parents: dict[int, int] = {}
        self._short_lived: list[float] = []
        self._throttled: list[bool] = []
        self._was_held = False
        self._last: _Totals | None = None
        self._excess = 0.0  # seconds by which the threads' counters are ahead of the cgroup's

    def look(self) -> bool:
        """Close a window, or open the first. Return False if the container has no threads."""
        cgroups, path, began = self._cgroups, self.subject.cgroup, threads.clock()
        listed = cgroups.threads_below(path)
        before, live, ran = cgroups.cpu_seconds(path), {}, 0.0
        for each in listed:
            if (stat := thread_stats.read_stat(each)) and (read := self._read(each, stat)):
                live[each, stat.started], ran = read[0], ran + read[1]
        after = cgroups.cpu_seconds(path)
        if not live or before is None or after is None:
            return False
        throttled = sum(throttled_periods(cgroups, each) for each in self._limited)
        held = any(
            read_quota(cgroups, each).is_hold for each in self._limited if self.subject.mixed
        )
        self._was_held |= held
        last, at = self._last, (began + threads.clock()) / 2
        self._last = now = _Totals(at, (before + after) / 2, throttled, held)
        if last:
            seconds, rest = now.at - last.at, now.used - last.used - ran - self._excess
            self._excess = max(0.0, -rest)
            self._short_lived.append(rest / seconds if rest > _SKEW * ran else 0.0)
            # A lone throttled period can come of the kernel's accounting, well within a quota.
            stalled = now.throttled - last.throttled > max(1.5, seconds)
            self._throttled.append(stalled and not (now.held or last.held))
        for key in self._live.keys() - live.keys():
            self._retire(self._live[key].thread)
        self._live = live
        return True

    def _read(self, tid: int, stat: ThreadStat) -> tuple[_Followed, float] | None:
        """Add a window to a thread. Return it, and the seconds that it ran in that window."""
        times, mask = thread_stats.read_schedstat(tid), CpuSet.of(threads.affinity(tid))
        known = self._live.get((tid, stat.started))
        # The status file is dear, and only a thread that may never sleep needs it again.
        status = thread_stats.read_status(tid) if stat.runnable or not known else None
        if not (times and mask):
            return None
        if not known:
            if not status:
                return None
            known = self._meet(ThreadUse(tid, status.process, stat.name, mask), stat)
            known.thread.is_go = is_go(status.caught_signals)
        thread, activity = known
        thread.name, thread.mask, thread.real_time = stat.name, mask, threads.is_real_time(tid)
        self._parents[thread.process] = stat.parent
        last, sleeps = activity.last, status.sleeps if status else None
        now = Sample(
            threads.clock(), times.ran_ns / 1e9, times.waited_ns / 1e9, sleeps, stat.runnable
        )
        activity.add(now)
        if not last:
            return known, 0.0
        # A CPU with no tick adds its times up late, and then all at once.
        share = min(1.0, (now.ran - last.ran) / (now.at - last.at))
        thread.ran.append(share)
        thread.waited.append(max(0.0, min(1.0, activity.demand) - share))
        thread.polled += activity.polled > 0
        return known, now.ran - last.ran

    def _meet(self, thread: ThreadUse, stat: ThreadStat) -> _Followed:
        thread.ran, thread.waited, activity = array("f"), array("f"), Activity()
        thread.first = len(self._short_lived)
        if self._last and stat.started >= self._last.at:  # all that it did is in this window
            activity.add(Sample(self._last.at, 0.0, 0.0))
        elif self._last:
            thread.first += 1
        return _Followed(thread, activity)

    def _retire(self, thread: ThreadUse) -> None:
        """Keep an ended thread, or only its time if it was brief, as those can be countless."""
        if len(thread.ran) > _SHORT_LIFE:
            self._ended.append(thread)
            return
        for window, share in zip(thread.windows, thread.ran, strict=True):
            self._short_lived[window] += share
        if thread.is_main:
            self._parents.pop(thread.process, None)

    def seen(self) -> ContainerUse:
        known = [*self._ended, *(each.thread for each in self._live.values())]
        known.sort(key=lambda thread: thread.id)
        return ContainerUse(
            self.subject, known, self._parents, self._short_lived, self._throttled, self._was_held
        )
