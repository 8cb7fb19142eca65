"""Chooses an exclusive CPU for each thread that `pin` names, and clears that CPU of others."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set

from nodeplugin.cpuset import CpuSet
from nodeplugin.placement.threads.model import POOL, Cpus, KnownThread, Mask, Wanted, Why
from nodeplugin.placement.threads.names import listed
from nodeplugin.text import plural, quote


def plan(
    inside: Collection[KnownThread],
    matching: Collection[KnownThread],
    cpus: Cpus,
    cores: Sequence[CpuSet],
    nested: Mapping[int, Set[int]],
) -> dict[KnownThread, Wanted]:
    """Return the changes that `pin` asks for.

    `inside` are the threads that are bound within the exclusive CPUs. `nested` has the masks of
    threads in cgroups that the program made, which hold their CPUs but are never moved.
    """
    if not cpus.pool:
        return {}
    leaving = _offspring(inside, matching)
    masks: dict[int, Set[int]] = {**nested, **{t.id: t.mask for t in (*inside, *matching)}}

    def choose() -> dict[int, int]:
        masks.update({thread.id: cpus.exclusive | cpus.pool for thread in leaving})
        return assign((t.id for t in matching), masks, CpuSet.of(cpus.exclusive), cores)

    pins = choose()
    lacking = any(t.id not in pins and not masks[t.id] <= cpus.exclusive for t in matching)
    used = (t.mask for t in matching if t.mask <= cpus.exclusive)
    leaving |= _idlers(inside, matching, cpus.exclusive if lacking else Mask().union(*used))
    pins = choose()
    wanted = {thread: Wanted(POOL, Why.INHERITED) for thread in leaving if not thread.real_time}
    return wanted | {t: Wanted(frozenset({pins[t.id]}), Why.PIN) for t in matching if t.id in pins}


def _offspring(
    inside: Iterable[KnownThread], matching: Collection[KnownThread]
) -> set[KnownThread]:
    """Return the threads that were born on the CPU of a thread that matches.

    Where the program pinned that thread itself, it may have put its other threads there on purpose.
    """
    holders: dict[Mask, KnownThread] = {}
    for thread in sorted(matching, key=lambda thread: thread.birth):
        holders.setdefault(thread.mask, thread)
    return {
        thread
        for thread in inside
        if thread.inherited
        and len(thread.mask) == 1
        and (holder := holders.get(thread.mask))
        and holder.birth < thread.birth
        and (holder.why == Why.PIN or holder.process != thread.process)
        and (thread in matching or not thread.real_time)
    }


def _idlers(
    inside: Iterable[KnownThread], matching: Collection[KnownThread], needed: Mask
) -> set[KnownThread]:
    """Return the quiet threads that hold a needed CPU only because they inherited their mask.

    So has a main thread that `taskset` started, if a thread that matches was born with its mask.
    """
    passed_on = {(thread.process, thread.mask) for thread in matching if thread.inherited}
    return {
        thread
        for thread in inside
        if (thread.inherited or (thread.id, thread.mask) in passed_on)
        and thread.mask & needed
        and thread.activity.is_quiet
        and not (thread.real_time or thread in matching)
    }


def is_meant(why: Why | None, is_main: bool) -> bool:
    """Say whether a thread that matches wants a CPU. A forked child only has its parent's name."""
    return not (why == Why.INHERITED and is_main)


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
    matching: Collection[int],
    names: Mapping[int, str],
    masks: Mapping[int, Set[int]],
    exclusive: CpuSet,
) -> Iterator[tuple[str, str, str]]:
    """Yield the code, the message and the fix of each fault that more pinning cannot mend."""

    def named(threads: Iterable[int]) -> str:
        return listed((thread, names[thread]) for thread in threads)

    own, asked = set(exclusive), f"pin {quote(','.join(patterns))}"
    if not matching:
        fix = "use the names that nodeplugin verify --threads shows"
        yield "pin-no-match", f"{asked} matches no thread", fix
    inside = {thread: mask for thread, mask in masks.items() if mask <= own}
    left_out = [thread for thread in matching if thread not in inside]
    if left_out and not own.difference(*inside.values()):
        yield (
            "pin-too-many",
            f"{asked} matches {plural(len(matching), 'thread')}, and no exclusive CPU is left for "
            f"{named(left_out)}; they are held by {named(inside)}",
            "request more CPUs, or narrow the pattern",
        )
    held = Counter(cpu for mask in inside.values() if len(mask) == 1 for cpu in mask)
    shared = {cpu for cpu, count in held.items() if count > 1}
    if crowded := {min(masks[t]) for t in matching if len(masks[t]) == 1 and masks[t] <= shared}:
        sharers = (t for t, mask in inside.items() if len(mask) == 1 and mask <= crowded)
        yield (
            "pin-cpu-shared",
            f"threads {named(sharers)} share exclusive CPU {CpuSet.of(crowded)}",
            "have the program pin them apart, or name those that matter less in "
            "nodeplugin.io/housekeeping",
        )
