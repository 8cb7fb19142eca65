"""Tells a container's hot threads, which each keep a CPU, from its housekeeping."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from nodeplugin.advice.demand import Demand, high
from nodeplugin.advice.observed import ContainerUse, ThreadUse
from nodeplugin.placement.threads.activity import BUSY_SHARE
from nodeplugin.placement.threads.languages import JAVA_THREAD
from nodeplugin.placement.threads.names import matcher

# These matter however idle they are just now.
_WORKERS = (
    *("dpdk-worker*", "rte-worker-*", "lcore-worker-*", "pmd-c*"),
    *("vpp_wk_*", "reactor[-_]*", "CPU */KVM", "CPU */TCG"),
)


def stem(name: str) -> str:
    """Return what the numbered threads of one kind have in common."""
    return re.sub("[0-9]+", "*", name)


class Roles:
    def __init__(self, seen: ContainerUse) -> None:
        self.seen, self.demand = seen, Demand(seen)
        self.hot = {thread: why for thread in seen.threads if (why := self._why_hot(thread))}
        self.hot |= dict.fromkeys(list(self._idle_workers()), "worker")
        self.housekeeping = [thread for thread in seen.threads if thread not in self.hot]
        self.is_go = any(thread.is_go for thread in seen.threads)
        self.is_java = any(thread.name == JAVA_THREAD for thread in seen.threads)

    @property
    def hot_cpus(self) -> int:
        """The most hot threads that lived at once. A successor needs no CPU of its own."""
        alive = Counter(window for thread in self.hot for window in thread.windows)
        return max(alive.values(), default=0)

    def is_on_pool(self, thread: ThreadUse) -> bool:
        return not thread.mask.overlaps(self.seen.subject.exclusive)

    def is_pinned(self, thread: ThreadUse) -> bool:
        """Say whether a thread keeps to a part of the exclusive CPUs."""
        exclusive = self.seen.subject.exclusive
        return thread.mask <= exclusive and thread.mask != exclusive

    def lineage(self, processes: Iterable[int]) -> set[int]:
        """Return these processes and all that are above them in the container."""
        found: set[int] = set()
        for process in processes:
            while process in self.seen.parents and process not in found:
                found.add(process)
                process = self.seen.parents[process]
        return found

    def _why_hot(self, thread: ThreadUse) -> str:
        if self.is_on_pool(thread):
            return ""
        if self.demand.of([thread]) >= BUSY_SHARE:
            return "polling" if thread.polled * 2 > len(thread.windows) else "busy"
        if thread.real_time:
            return "real-time"
        return "worker" if matcher(_WORKERS)(thread.name) else ""

    def _idle_workers(self) -> Iterator[ThreadUse]:
        """Yield the pinned threads that are named like a hot one, as a shard with no load is."""
        unnamed = {thread.name for thread in self.seen.threads if thread.is_main}
        kinds = {stem(thread.name) for thread in self.hot if thread.name not in unnamed}
        for thread in self.seen.threads:
            if thread not in self.hot and self.is_pinned(thread) and stem(thread.name) in kinds:
                yield thread

    @property
    def is_throttled(self) -> bool:
        return bool(high(self.seen.throttled))
