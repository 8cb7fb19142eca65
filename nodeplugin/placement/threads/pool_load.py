"""Adds up how long one container's threads ran and waited on its pool. Times are in seconds.

A thread's counters end with it, and a brief one is never read. So for ended threads the wait is a
difference. Their demand comes from how many the sweeps found runnable, and their running time from
what the living threads do not explain of the cgroup's.
"""

from dataclasses import dataclass
from typing import NamedTuple

from nodeplugin.placement.threads.model import Mask

# A thread with this demand cannot keep up with its work. A cap on others helps no thread that
# sleeps more: it would mostly leave the pool idle.
BEHIND_SHARE = 0.8
# Threads that pass work to each other are behind only as a whole, and look like threads that merely
# wake often. So they are offered a little more, and more again if they take it.
OFFER_PART, OFFER_SHARE = 0.25, 0.03
# A sample can fall short of the running time. Later ones make up for that, up to this much.
MAX_SHORTFALL_SECONDS = 5.0
_LEARNING_SECONDS = 5.0  # of ended threads' demand, after which their earlier place hardly counts
_NOWHERE = Mask()


class WindowOnPool(NamedTuple):
    """What a container did on its pool in one window, in CPUs."""

    at: float = 0.0
    used: float = 0.0
    waiting: float = 0.0
    wanted: float = 0.0
    is_busy: bool = False
    straddling: float = 0.0  # the demand of threads that may use the exclusive CPUs too


@dataclass(slots=True)
class PoolLoad:
    last: WindowOnPool = WindowOnPool()  # noqa: RUF009 (it is immutable)
    unexplained: float = 0.0  # running time that no thread has shown yet
    _untaken: float = 0.0
    _ended_waited: float = 0.0
    _ended_on_pool: float | None = None  # the part of the ended threads that were there
    # These are of the present window.
    _ran: float = 0.0
    _waited: float = 0.0
    _behind: float = 0.0
    _straddling: float = 0.0
    _reach: Mask = _NOWHERE

    def add(self, ran: float, waited: float) -> None:
        """Count a thread's time on the pool."""
        self._ran += ran
        self._waited += waited

    def add_behind(self, lacking: float, cpus: Mask) -> None:
        """Count a thread that would have used that much more of a CPU, on these CPUs."""
        self._behind += lacking
        self._reach |= cpus

    def add_straddling(self, seconds: float) -> None:
        self._straddling += seconds

    def add_ended(self, demand: float, on_pool: bool | None) -> None:
        """Count an ended thread's demand that no reading has shown. Its place may be unknown."""
        known = self._ended_on_pool
        self._ended_waited += demand * ((known or 0) if on_pool is None else on_pool)
        if on_pool is not None and demand > 0:
            weight = 1 if known is None else min(demand / _LEARNING_SECONDS, 1)
            self._ended_on_pool = weight * on_pool + (1 - weight) * (known or 0)

    def explain_by_ended(self) -> None:
        """Put what is unexplained down to ended threads. All living ones must have been read."""
        if self.unexplained > 0:
            ran, self.unexplained = self.unexplained * (self._ended_on_pool or 0), 0.0
            self._ran += ran
            self._ended_waited -= ran

    def end_window(self, now: float, seconds: float) -> None:
        self._waited += max(self._ended_waited, 0)
        self._ended_waited = min(max(self._ended_waited, -MAX_SHORTFALL_SECONDS), 0)
        used, waiting = self._ran / seconds, self._waited / seconds
        # Threads that wait for each other on their few CPUs lack nothing that others could give.
        more = min(self._behind, max(len(self._reach) - used, 0))
        is_busy = bool(self._reach) or used + waiting >= BEHIND_SHARE
        if is_busy and not self._reach:
            more = min(waiting, OFFER_PART * used + OFFER_SHARE)
        straddling = self._straddling / seconds
        self.last = WindowOnPool(now, used, waiting, used + more, is_busy, straddling)
        self._untaken += self._waited
        self._ran = self._waited = self._behind = self._straddling = 0.0
        self._reach = _NOWHERE

    def take_waited(self) -> float:
        """Return the time waited since the last call."""
        waited, self._untaken = self._untaken, 0.0
        return waited
