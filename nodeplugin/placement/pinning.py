"""Chooses an exclusive CPU for each thread that `pin` names.

The threads' masks are the only state.
"""

import fnmatch
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import lru_cache

from nodeplugin.cpuset import CpuSet
from nodeplugin.text import plural, quote, some


@lru_cache(maxsize=256)
def matcher(patterns: tuple[str, ...]) -> Callable[[str], object]:
    return re.compile("|".join(map(fnmatch.translate, patterns))).match


def assign(
    matching: Iterable[int],
    masks: Mapping[int, Set[int]],
    exclusive: CpuSet,
    cores: Sequence[CpuSet],
) -> dict[int, int]:
    """Give a free CPU to each matching thread that lacks one, oldest first, until none is left."""
    own = set(exclusive)
    if not (waiting := sorted(thread for thread in matching if not masks[thread] <= own)):
        return {}
    taken = CpuSet.of(cpu for mask in masks.values() if mask <= own for cpu in mask)
    core_of = {cpu: core for core in cores if core.overlaps(exclusive) for cpu in core}

    def crowding(cpu: int) -> tuple[int, bool, int]:
        core = core_of.get(cpu, CpuSet.of([cpu]))
        return len(core & taken), not core <= exclusive, cpu

    pins = {}
    for thread in waiting:
        if not (free := exclusive - taken):
            break
        pins[thread] = min(free, key=crowding)
        taken |= CpuSet.of([pins[thread]])
    return pins


def shortfalls(
    patterns: Sequence[str],
    matching: Mapping[int, str],
    masks: Mapping[int, Set[int]],
    exclusive: CpuSet,
) -> Iterator[tuple[str, str, str]]:
    """Yield the code, the message and the fix of each fault that more pinning cannot mend."""

    def named(threads: Iterable[int]) -> str:
        return some(f"{quote(matching[thread])} ({thread})" for thread in sorted(threads))

    own, asked = set(exclusive), f"pin {quote(','.join(patterns))}"
    if not matching:
        fix = "use the names that nodeplugin verify --threads shows"
        yield "pin-no-match", f"{asked} matches no thread", fix
    inside = [mask for mask in masks.values() if mask <= own]
    left_out = [thread for thread in matching if not masks[thread] <= own]
    if left_out and not own.difference(*inside):
        yield (
            "pin-too-many",
            f"{asked} matches {plural(len(matching), 'thread')}, and no exclusive CPU is left for "
            f"{named(left_out)}",
            "request more CPUs, or narrow the pattern",
        )
    held = Counter(cpu for mask in inside if len(mask) == 1 for cpu in mask)
    shared = {cpu for cpu, count in held.items() if count > 1}
    if crowded := [t for t in matching if len(masks[t]) == 1 and masks[t] <= shared]:
        yield (
            "pin-cpu-shared",
            f"another thread is on the exclusive CPU of {named(crowded)}",
            "a new thread inherits its parent's CPU, so pin only threads that start no others",
        )
