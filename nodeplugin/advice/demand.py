"""Works out how much CPU time threads wanted, from how long they ran and waited."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from nodeplugin.advice.observed import ContainerUse, ThreadUse
from nodeplugin.cpuset import CpuSet
from nodeplugin.placement.threads.activity import POLLING_SHARE

PERCENTILE = 95


def high(values: Sequence[float]) -> float:
    """Return the high percentile, by nearest rank. Of under 20 values, that is the largest."""
    return sorted(values)[math.ceil(len(values) * PERCENTILE / 100) - 1]


def percent(share: float) -> int:
    return round(share * 100)


class Demand:
    """The demand of one container's threads: their run time plus their wait.

    A wait behind the container's other threads is those threads' run time over again. It counts
    only for a thread that starves, as one that still sleeps has got all its work done.
    """

    def __init__(self, seen: ContainerUse) -> None:
        self._seen, self._count = seen, len(seen.short_lived)
        active = [thread for thread in seen.threads if any(thread.ran) or any(thread.waited)]
        ran: dict[CpuSet, list[float]] = defaultdict(self._zeros)
        for thread in active:
            for window, share in zip(thread.windows, thread.ran, strict=True):
                ran[thread.mask][window] += share
        self._ran_within = {}  # for each mask, the run time of all that can reach its CPUs
        for mask in ran:
            rivals = (shares for other, shares in ran.items() if other.overlaps(mask))
            self._ran_within[mask] = list(map(sum, zip(seen.short_lived, *rivals, strict=True)))
        self._active = set(active)

    def _zeros(self) -> list[float]:
        return [0.0] * self._count

    def by_window(self, threads: Iterable[ThreadUse], short_lived: bool = False) -> list[float]:
        total = list(self._seen.short_lived) if short_lived else self._zeros()
        longest_wait = self._zeros()  # threads wait side by side, so their waits do not add up
        for thread in filter(self._active.__contains__, threads):
            around = self._ran_within[thread.mask]
            for window, ran, waited in zip(thread.windows, thread.ran, thread.waited, strict=True):
                total[window] += ran
                if ran + waited < POLLING_SHARE:
                    waited -= around[window] - ran
                longest_wait[window] = max(longest_wait[window], waited)
        return [ran + waited for ran, waited in zip(total, longest_wait, strict=True)]

    def of(self, threads: Iterable[ThreadUse], short_lived: bool = False) -> float:
        return high(self.by_window(threads, short_lived))
