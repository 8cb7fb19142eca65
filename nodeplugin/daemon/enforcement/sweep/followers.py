"""Gives the threads on a borrowed pool masks with which they follow it by themselves.

From Linux 6.2 the kernel remembers the CPUs of a mask that lie outside the cpuset. So such a thread
moves in the same instant as its pool, also when the keeper gives the CPUs back.
"""

import contextlib
from collections.abc import Callable, Iterable

from nodeplugin.daemon.background import in_slices
from nodeplugin.daemon.enforcement.sweep.roster import Roster
from nodeplugin.host import threads
from nodeplugin.placement.threads.model import Cpus, Mask

NEWBORN_SECONDS = 0.5  # a program pins a thread just after it starts it, and we must not undo that


class Followers:
    def __init__(self, roster: Roster, has_cpus: Callable[[], bool]) -> None:
        self._roster, self._has_cpus = roster, has_cpus
        self._done_for: Cpus | None = None
        self.is_behind = False

    async def widen(self, cpus: Cpus, every_cpu: Mask, now: float) -> None:
        """Add to the masks of new and changed threads. Where they run just now stays the same."""
        roster, is_news = self._roster, cpus != self._done_for
        # Until the cpuset is as the grant says, a thread's mask tells nothing of what it chose.
        self.is_behind = is_news and (cpus.moving or not self._has_cpus())
        self._done_for = None if self.is_behind else cpus
        if self.is_behind:
            return
        outside = every_cpu - cpus.exclusive - cpus.pool
        async for thread in in_slices(list(roster.threads.values() if is_news else roster.due)):
            if thread.mask <= cpus.pool and now - thread.started >= NEWBORN_SECONDS:
                with contextlib.suppress(OSError):  # the daemon tries again as it gives CPUs back
                    if threads.affinity(thread.id) == thread.mask:
                        threads.pin(thread.id, thread.mask | outside)


def keep_off_new_cpus(listed: Iterable[int], exclusive: Mask, pool: Mask, wide: Mask) -> None:
    """Give the `wide` mask anew to the threads on the pool, as the old one has the new CPUs.

    `exclusive` are the container's CPUs before its resize.
    """
    for thread in listed:
        if (mask := threads.affinity(thread)) & pool and not mask & exclusive:
            with contextlib.suppress(OSError):
                threads.pin(thread, wide)
