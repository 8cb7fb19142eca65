"""The third step of a move: threads bound to the old shared CPUs are bound to the new ones."""

from nodeplugin.host import threads
from nodeplugin.host.cgroups import Cgroups
from nodeplugin.placement.grant import Grant

MAX_PASSES = 5


def repinned_mask(
    mask: set[int], exclusive: set[int], old: set[int], new: set[int]
) -> set[int] | None:
    """None leaves the thread alone: it is a poller, is unpinned, or is fine as it is."""
    if not mask & old or mask >= exclusive | old | new:
        return None
    if mask & new and not mask >= old:
        return None  # it chose CPUs that stay, and the kernel drops the rest
    wanted = mask - old | new
    return None if wanted == mask else wanted


def repin(cgroups: Cgroups, grant: Grant) -> int:
    """Left alone, the kernel would spill those threads onto the pollers' CPUs. Return how many."""
    exclusive, old, new = set(grant.request.exclusive), set(grant.leaving or ()), set(grant.shared)
    done: set[int] = set()
    if not (new and grant.site.cgroup):
        return 0
    for _ in range(MAX_PASSES):  # a thread may start another before we reach it
        before = len(done)
        for thread in set(cgroups.threads_below(grant.site.cgroup)) - done:
            if mask := repinned_mask(threads.affinity(thread), exclusive, old, new):
                threads.pin(thread, mask)
                done.add(thread)
        if len(done) == before:
            break
    return len(done)
