"""Adds up how long one container's threads ran and waited on its pool. Times are in seconds.

A thread's counters end with it. But its cgroup keeps its running time, so what the living threads
do not explain was run by threads that have ended. Those are taken to have run where, and to have
waited as long for each second of work, as the other threads that came or went.
"""

from typing import NamedTuple

from nodeplugin.placement.threads.model import Mask

# A thread with this demand cannot keep up with its work. A cap on others helps no thread that
# sleeps more: it would mostly leave the pool idle.
BEHIND_SHARE = 0.8
# Threads that pass work to each other are behind only as a whole, and so look threads that merely
# wake often. So they are offered a little more, and more again if they take it.
OFFER_PART, OFFER_SHARE = 0.25, 0.03
_MEMORY = 0.7  # the weight that is left to what earlier windows have shown
_BRIEF_SECONDS = 0.001  # what a thread is taken to run at least
_LASTING_WEIGHT = 0.01  # lasting threads decide only while no passing one has been seen


class WindowOnPool(NamedTuple):
    """What a container did on its pool in one window, in CPUs."""

    at: float = 0.0
    used: float = 0.0
    waiting: float = 0.0
    wanted: float = 0.0
    is_busy: bool = False
    straddling: float = 0.0  # the demand of threads that may use the exclusive CPUs too


class PoolLoad:
    def __init__(self) -> None:
        self.last = WindowOnPool()
        self.unexplained = 0.0  # running time that no thread has shown yet
        self._untaken = 0.0
        self._weight = self._weight_on_pool = self._sample_ran = self._sample_waited = 0.0
        self._clear()

    def _clear(self) -> None:
        self._ran = self._waited = self._behind = self._straddling = 0.0
        self._reach: Mask = Mask()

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

    def learn(self, ran: float, waited: float, on_pool: bool, is_passing: bool) -> None:
        """Take a thread as an example of those that end unseen."""
        weight = ran + _BRIEF_SECONDS if is_passing else _LASTING_WEIGHT * _BRIEF_SECONDS
        self._weight += weight
        if on_pool:
            self._weight_on_pool += weight
            self._sample_ran += ran if is_passing else _LASTING_WEIGHT * ran
            self._sample_waited += waited if is_passing else _LASTING_WEIGHT * waited

    def count_ended(self) -> None:
        """Put what is unexplained down to ended threads. All living ones must have been read."""
        if self.unexplained > 0 and self._weight:
            ran = self.unexplained * self._weight_on_pool / self._weight
            self.add(ran, ran * self._sample_waited / (self._sample_ran + _BRIEF_SECONDS))
            self.unexplained = 0.0

    def end_window(self, now: float, seconds: float) -> None:
        used, waiting = self._ran / seconds, self._waited / seconds
        # Threads that wait for each other on their few CPUs lack nothing that others could give.
        more = min(self._behind, max(len(self._reach) - used, 0))
        is_busy = bool(self._reach) or used + waiting >= BEHIND_SHARE
        if is_busy and not self._reach:
            more = min(waiting, OFFER_PART * used + OFFER_SHARE)
        self.last = WindowOnPool(
            now, used, waiting, used + more, is_busy, self._straddling / seconds
        )
        self._untaken += self._waited
        self._weight *= _MEMORY
        self._weight_on_pool *= _MEMORY
        self._sample_ran *= _MEMORY
        self._sample_waited *= _MEMORY
        self._clear()

    def take_waited(self) -> float:
        """Return the time waited since the last call."""
        waited, self._untaken = self._untaken, 0.0
        return waited
