"""Finds threads that work on the pool while an exclusive CPU idles.

A program that pins by the host's CPU numbers looks just like one that means to use the pool. So
such a thread is reported, and not moved.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable

from nodeplugin import names
from nodeplugin.placement.threads.activity import ACTIVE_SHARE, BUSY_SHARE
from nodeplugin.placement.threads.model import Cpus, KnownThread, Why
from nodeplugin.placement.threads.names import listed

_REMEDIES: dict[Why | None, str] = {
    None: "have the program pin it inside $EXCLUSIVE_CPUS, or switch off its own pinning, such as "
    "nginx's worker_cpu_affinity",
    Why.GUARD: f"the guard keeps it there, so name it in {names.PREFIX}pin, or drop the guard",
    Why.HOUSEKEEPING: f"take its name out of {names.PREFIX}housekeeping",
}


def misplaced(threads: Iterable[KnownThread], cpus: Cpus) -> list[KnownThread]:
    """Return the busy and the real-time threads on the pool, but for those that gave way."""
    return [
        thread
        for thread in threads
        if (thread.real_time or thread.activity.demand >= BUSY_SHARE)
        and thread.mask.isdisjoint(cpus.exclusive)
        and thread.why in _REMEDIES
    ]


def has_idle_cpu(active: Collection[KnownThread], use: float, cpus: Cpus) -> bool:
    """Say whether an exclusive CPU is idle, given the active threads and the container's whole use.

    `use` is in CPUs. What the active threads do not explain is taken to be on the exclusive CPUs.
    """
    here = [thread for thread in active if thread.mask & cpus.exclusive]
    masks = Counter(thread.mask for thread in here)
    free = cpus.exclusive.difference(*(mask for mask in masks if len(mask) == 1))
    roaming = sum(min(count, len(mask)) for mask, count in masks.items() if len(mask) > 1)
    rest = use - sum(thread.activity.share for thread in active)
    return len(free) > roaming + max(math.ceil(rest - 2 * ACTIVE_SHARE), 0)


def describe(threads: Collection[KnownThread], pool: str) -> str:
    kinds = sorted({"real-time" if thread.real_time else "busy" for thread in threads})
    who = listed((thread.id, thread.name) for thread in threads)
    subject = f"thread {who} is" if len(threads) == 1 else f"threads {who} are"
    remedy = _REMEDIES[min(threads, key=lambda thread: thread.id).why]
    return f"{' or '.join(kinds)} {subject} on pool {pool} while an exclusive CPU is idle; {remedy}"
