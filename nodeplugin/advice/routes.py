"""Finds the annotations with which a container's housekeeping would get to the pool.

They follow the rules in `placement/threads/`, and never send a hot thread there.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from statistics import fmean
from typing import NamedTuple

from nodeplugin.advice import programs
from nodeplugin.advice.observed import Mixed, ThreadUse
from nodeplugin.advice.roles import Roles, stem
from nodeplugin.errors import BadInputError
from nodeplugin.placement.annotations import read_value
from nodeplugin.placement.threads.activity import ACTIVE_SHARE
from nodeplugin.placement.threads.names import matcher
from nodeplugin.text import quote, some

MAY_STAY = 0.05  # so much housekeeping may be left beside the hot threads
_WORTH_NAMING = 0.005
_SHELLS = ("sh", "ash", "bash", "dash")  # the next one may start the program itself


class Route(NamedTuple):
    word: str  # of the annotation, or "" if it takes none
    patterns: tuple[str, ...]
    how: str


class Stuck(NamedTuple):
    """The housekeeping that no rule of the daemon would move."""

    share: float
    what: str


def find(roles: Roles) -> Route | Stuck:
    """Prefer the automatic mode, in which the program sees its CPUs as it does now."""
    mixed = roles.seen.subject.mixed or Mixed()
    displaced = _displaced(roles) if mixed.auto else set()
    others = [t for t in roles.housekeeping if t not in displaced and not roles.is_on_pool(t)]
    added = _housekeeping_patterns(roles, others, mixed.housekeeping)
    staying = [t for t in others if not (added and matcher(added)(t.name))]
    # These end before the daemon could move them. Their mean is what a hot thread would lose.
    short_lived = fmean(roles.seen.short_lived)
    if (share := roles.demand.of(staying) + short_lived) <= MAY_STAY:
        ways = ["the daemon moves quiet threads off a poller's CPU"] * bool(displaced)
        ways += ["the annotation sends the threads that it names to the pool"] * bool(added)
        how = ", and ".join(ways) or "its other threads do next to nothing, and need not move"
        return Route("housekeeping" * bool(added), (*mixed.housekeeping, *added), how)
    if short_lived <= MAY_STAY and (pins := pin_patterns(roles)):
        return Route("pin", pins, "pin gives each hot thread a CPU, and the pool to all others")
    busiest = sorted(staying, key=lambda thread: -roles.demand.of([thread]))
    what = [quote(t.name) for t in busiest if roles.demand.of([t]) >= _WORTH_NAMING]
    what += ["short-lived threads and processes"] * (short_lived >= _WORTH_NAMING)
    return Stuck(share, some(what) or "many small threads")


def pin_patterns(roles: Roles) -> tuple[str, ...]:
    """Return the patterns of `pin` for the hot threads, or none if `pin` could do harm.

    Under `pin` a program finds the pool among its CPUs, so it must neither count them nor pin.
    """
    seen = roles.seen
    if seen.subject.mixed or programs.sizing(roles) or any(map(roles.is_pinned, seen.threads)):
        return ()
    if len(roles.hot) != roles.hot_cpus or any(thread.is_main for thread in roles.hot):
        return ()  # every new thread is born with a main thread's name
    patterns = tuple(dict.fromkeys(_pattern(thread.name, roles.hot) for thread in roles.hot))
    if not _is_valid("pin", patterns):
        return ()
    kinds = {stem(thread.name) for thread in roles.hot}
    strays = (stem(t.name) in kinds or matcher(patterns)(t.name) for t in roles.housekeeping)
    return () if any(strays) else patterns


def _displaced(roles: Roles) -> set[ThreadUse]:
    """Return the threads that would leave by themselves, once each CPU has a poller."""
    bound = roles.hot_cpus == 1 or all(len(thread.mask) == 1 for thread in roles.hot)
    if roles.is_go or roles.is_java or not bound or set(roles.hot.values()) != {"polling"}:
        return set()
    polling = {thread.process for thread in roles.hot}
    return {
        thread
        for thread in roles.housekeeping
        if (
            roles.demand.of([thread]) < ACTIVE_SHARE
            if thread.process in polling
            else polling & roles.lineage([thread.process])
        )
    }


def _housekeeping_patterns(
    roles: Roles, threads: Iterable[ThreadUse], present: tuple[str, ...]
) -> tuple[str, ...]:
    """Name the busiest of these threads, as far as the annotation has room."""
    # A thread is born with its parent's name and mask, so what starts hot threads must not move.
    starters = roles.lineage(thread.process for thread in roles.hot)
    kept = {t.name for t in roles.seen.threads if t in roles.hot or t.id in starters}
    kept_kinds = set(map(stem, (*kept, *_SHELLS)))
    kinds = defaultdict(list)
    for thread in threads:
        if stem(thread.name) not in kept_kinds:
            kinds[stem(thread.name)].append(thread)
    chosen: tuple[str, ...] = ()
    for kind in sorted(kinds.values(), key=lambda kind: -roles.demand.of(kind)):
        pattern = _pattern(kind[0].name, kind)
        if (
            roles.demand.of(kind) >= _WORTH_NAMING
            and not any(map(matcher((pattern,)), kept))
            and _is_valid("housekeeping", (*present, *chosen, pattern))
        ):
            chosen += (pattern,)
    return chosen


def _pattern(name: str, among: Collection[ThreadUse]) -> str:
    """Return a glob for a name, which may hold anything, and for its numbered fellows."""
    plain = re.sub(r"[^A-Za-z0-9_.:/#@+ -]|^ | $", "?", name)
    has_fellows = any(t.name != name and stem(t.name) == stem(name) for t in among)
    return stem(plain) if has_fellows else plain


def _is_valid(word: str, patterns: tuple[str, ...]) -> bool:
    try:
        read_value(word, ",".join(patterns))
    except BadInputError:
        return False
    return all(pattern.strip("*?") for pattern in patterns)
