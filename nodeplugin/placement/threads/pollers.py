"""The rule that gives a poller its CPU to itself. docs/workloads.md describes it for users."""

from collections.abc import Iterable, Mapping

from nodeplugin.placement.threads.model import (
    POOL,
    Cpus,
    KnownProcess,
    KnownThread,
    Mask,
    Wanted,
    Why,
)

# A new program gets time to count its CPUs and pin itself. A forked copy of its parent has counted.
PROGRAM_START_SECONDS = 1.5
FORK_START_SECONDS = 0.1
_NONE: Mask = frozenset()


def is_poller(thread: KnownThread, process: KnownProcess, cpus: Cpus) -> bool:
    """Say whether a thread polls on one exclusive CPU.

    Go and Java pass their work from thread to thread, so the quiet ones are no housekeeping there.
    A child that we sent to another CPU does not count, or it would send others on in its turn.
    """
    return (
        thread.activity.polling
        and len(thread.mask) == 1
        and thread.mask <= cpus.exclusive
        and thread.why != Why.DESCENDANT
        and not (process.is_go or process.is_java)
    )


class PollerRule:
    """Decides each thread's mask, for one set of pollers."""

    def __init__(
        self,
        pollers: Iterable[KnownThread],
        processes: Mapping[int, KnownProcess],
        cpus: Cpus,
        now: float,
    ) -> None:
        self._processes, self._cpus, self._now = processes, cpus, now
        self._pollers = set(pollers)
        self._taken = _NONE.union(*(poller.mask for poller in self._pollers))
        self._of_process: dict[int, Mask] = {}
        self._real_time: dict[int, Mask] = {}
        for poller in self._pollers:
            pid = poller.process
            self._of_process[pid] = self._of_process.get(pid, _NONE) | poller.mask
            if poller.real_time:
                self._real_time[pid] = self._real_time.get(pid, _NONE) | poller.mask
        self._lineages: dict[int, tuple[int, Mask]] = {}
        self._of_root: dict[int, Mask] = {}
        for process, mask in self._of_process.items():
            root, _ = self._lineage(process)
            self._of_root[root] = self._of_root.get(root, _NONE) | mask
        # The container's command is its oldest process. Any other without a parent here is an exec.
        ages = ((process.started, pid) for pid, process in processes.items())
        self._command = min(ages)[1] if self._pollers else 0

    def wanted(self, thread: KnownThread) -> Wanted | None:
        """Return the mask that the thread is to have, or None if it is to keep the one it has."""
        cpus, own = self._cpus, self._cpus.own(thread)
        if not own <= cpus.exclusive:  # it chose the pool
            return None
        if why := None if thread.real_time else self._why_it_leaves(thread, own):
            if why == Why.QUIET and self._may_have_pinned_itself(thread):
                return None
            others = own - self._taken or cpus.exclusive - self._taken
            if why != Why.EXEC and others:
                return Wanted(others, why)
            if cpus.pool:
                return Wanted(POOL, why)
        if cpus.is_whole(thread.mask):
            return Wanted(own, Why.START)
        if thread.given is None or self._may_have_pinned_itself(thread):
            return None
        return Wanted(own, Why.RETURNED)

    def _why_it_leaves(self, thread: KnownThread, own: Mask) -> Why | None:
        if own.isdisjoint(self._taken):
            return None
        process = self._processes[thread.process]
        root, of_ancestors = self._lineage(thread.process)
        if root != self._command:
            # An exec that polls gives way only to a poller of the container's command.
            rivals = self._taken
            if root in self._of_root:
                rivals = self._of_root.get(self._command, _NONE)
            if own & rivals:
                return Why.EXEC
        age = self._now - process.started
        has_started = age >= (FORK_START_SECONDS if process.forked else PROGRAM_START_SECONDS)
        if own & of_ancestors and (has_started or thread.given):
            return Why.DESCENDANT
        if own.isdisjoint(self._of_process.get(thread.process, _NONE)):
            return None
        if own & self._real_time.get(thread.process, _NONE):  # it would starve, however busy it is
            return Why.QUIET
        if thread.why == Why.QUIET:
            return None if thread.activity.active else Why.QUIET
        return Why.QUIET if thread.activity.is_quiet and self._now >= thread.held_until else None

    def _may_have_pinned_itself(self, thread: KnownThread) -> bool:
        """Say whether a moved thread seems to begin polling on the one CPU that we gave it.

        If it had pinned itself to that CPU we could not tell, so we do not risk unpinning it.
        """
        if thread.why != Why.QUIET or len(thread.mask) > 1 or thread.mask - self._cpus.exclusive:
            return False
        if thread in self._pollers:
            return True
        activity = thread.activity
        return thread.mask.isdisjoint(self._taken) and (
            activity.polled > 0 or 0 < activity.active <= 2
        )

    def _lineage(self, process: int) -> tuple[int, Mask]:
        """Return a process's oldest ancestor in the container, and its ancestors' pollers' CPUs."""
        lineages, processes, line = self._lineages, self._processes, [process]
        while line[-1] not in lineages:
            lineages[line[-1]] = line[-1], _NONE  # right for a root, and it ends any circle
            if (parent := processes[line[-1]].parent) in processes:
                line.append(parent)
        for parent, child in zip(line[:0:-1], line[-2::-1], strict=True):
            root, above = lineages[parent]
            lineages[child] = root, above | self._of_process.get(parent, _NONE)
        return lineages[process]
