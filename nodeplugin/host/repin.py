"""Pins threads that were bound to a container's old pool to its new one."""

import contextlib
import time
from collections.abc import Sequence

from nodeplugin.cpuset import CpuSet
from nodeplugin.errors import OperationError
from nodeplugin.host import threads
from nodeplugin.host.cgroups import Cgroups
from nodeplugin.placement.grant import Grant
from nodeplugin.text import some

MAX_PASSES = 5
UNBIND_SECONDS = 0.25  # the runtime may be waiting, and a container can have any number of threads


def repinned_mask(
    mask: set[int], exclusive: set[int], old: set[int], new: set[int]
) -> set[int] | None:
    """Return a thread's affinity for after the move, or None to leave the thread alone.

    A thread is left alone if it is a poller, is unpinned, or has a mask that still serves.
    """
    if not mask & old or mask >= exclusive | old | new:
        return None
    if mask & new and not mask >= old:
        return None  # it chose CPUs that stay, and the kernel drops the rest
    wanted = mask - old | new
    return None if wanted == mask else wanted


def repin(cgroups: Cgroups, grant: Grant) -> int:
    """Pin a moving container's threads from its old pool to the new, and return how many.

    If they were left alone, the kernel would spill those threads onto the pollers' CPUs.
    Raises OperationError if the kernel refuses a thread's mask, but only once the others have
    theirs.
    """
    exclusive, old, new = set(grant.request.exclusive), set(grant.leaving or ()), set(grant.shared)
    done: set[int] = set()
    refused: dict[int, str | None] = {}
    if not (new and grant.site.cgroup):
        return 0
    for _ in range(MAX_PASSES):  # a thread may start another before we reach it
        before = len(done)
        for thread in set(cgroups.threads_below(grant.site.cgroup)) - done - refused.keys():
            if mask := repinned_mask(threads.affinity(thread), exclusive, old, new):
                try:
                    threads.pin(thread, mask)
                    done.add(thread)
                except OSError as error:
                    refused[thread] = error.strerror
        if len(done) == before:
            break
    if refused:
        named = some(f"{thread} ({why})" for thread, why in sorted(refused.items()))
        raise OperationError(f"the kernel refuses to pin thread {named} to CPUs {grant.shared}")
    return len(done)


def unbind(cgroups: Cgroups, every_cpu: CpuSet, grants: Sequence[Grant]) -> None:
    """Let threads follow their pool, just before its borrowed CPUs leave their cpuset.

    From Linux 6.2 the kernel remembers a mask beyond the cpuset, so they move in the same instant.
    A thread that was left with no CPU would get all of the container's, and so a poller's.
    """
    deadline = time.monotonic() + UNBIND_SECONDS
    for grant in grants:
        own, kept = set(grant.request.exclusive), set(grant.cpuset)
        any_pool = set(every_cpu) - own
        for thread in cgroups.threads_below(grant.site.cgroup) if grant.site.cgroup else ():
            if time.monotonic() > deadline:
                return
            if (mask := threads.affinity(thread)) - kept and not mask >= own:
                with contextlib.suppress(OSError):  # the others still follow
                    threads.pin(thread, mask | any_pool)
