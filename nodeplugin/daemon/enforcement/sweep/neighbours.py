"""Finds out whether ordinary pods want to run on a borrowed pool that is full."""

from collections.abc import Callable, Set
from itertools import islice

from nodeplugin.host import thread_stats
from nodeplugin.host.cgroups import Cgroups
from nodeplugin.placement.threads.model import Mask

SEARCH_WINDOWS = 3  # a search reads every pod's threads, so one that finds none is not made in each
_WITNESSES = 8


class Neighbours:
    def __init__(self) -> None:
        self._witnesses: list[int] = []  # the threads that were ready there at the last look
        self._looks = 0

    def are_waiting(
        self, cgroups: Cgroups, all_pods: str, pool: Mask, borrowers: Callable[[], Set[int]]
    ) -> bool:
        """Say whether such threads were ready to run there, now and at the last look. It blocks."""

        def is_ready(thread: int) -> bool:
            stat = thread_stats.read_stat(thread)
            return bool(stat and stat.runnable and stat.last_cpu in pool)

        before, self._looks = self._witnesses, self._looks + 1
        self._witnesses = list(filter(is_ready, before))
        if not self._witnesses and (before or self._looks % SEARCH_WINDOWS == 1):
            others = set(cgroups.threads_below(all_pods)) - borrowers()
            self._witnesses = list(islice(filter(is_ready, others), _WITNESSES))
        return bool(before and self._witnesses)
