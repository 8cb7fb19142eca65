"""Plans where running containers go in a drain or an apply."""

import math
from collections.abc import Callable, Iterable, Iterator, Set
from contextlib import contextmanager
from typing import NamedTuple

from msgspec import structs

from nodeplugin.config import Pool
from nodeplugin.placement import limits
from nodeplugin.placement.decide import KEPT_VERDICTS, Decision, decide, why_no_other_pool
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.ledger import Ledger
from nodeplugin.pools import Layout

_MEMBERS_TOLD_IN_FULL = 8  # the rest of a large group is judged against its chosen pool alone


class PlannedMove(NamedTuple):
    before: Grant
    after: Grant | None  # None when it has to stay
    reason: str


def is_outdated(layout: Layout, grant: Grant) -> bool:
    """Say whether the grant's pool is gone, or has other CPUs now."""
    pool = layout.by_name.get(grant.pool)
    return not (pool and pool.cpus == grant.shared and grant.shared)


def unit_of(grant: Grant) -> str:
    """Return a key that is the same for containers that must move together."""
    return grant.request.tenant if grant.request.wishes.group else grant.id


def plan_in_units(
    pools_now: Callable[[], tuple[Layout, Set[str]]],
    ledger: Ledger,
    grants: Iterable[Grant],
    leave: str | None,
) -> Iterator[list[PlannedMove]]:
    """Plan the moves of one container or group at a time, against the pools as they are then.

    The grants must get off the pool `leave`. With none, they follow their own pool where they can.
    The caller enters each unit in the ledger before it takes the next, and may pause in between.
    """
    units: dict[str, list[str]] = {}
    for listed in sorted(grants, key=lambda grant: (grant.request.name, grant.id)):
        if not (grant := ledger.get(listed.id)):
            continue
        step = None if leave else _follow_own_pool(pools_now()[0], ledger, grant)
        if not step:
            units.setdefault(unit_of(grant), []).append(grant.id)
        yield [step] if step else []
    for ids in units.values():
        if members := [grant for each in ids if (grant := ledger.get(each))]:
            yield _move_together(*pools_now(), ledger, members, leave)


def _ask(
    layout: Layout,
    cordoned: Set[str],
    ledger: Ledger,
    grant: Grant,
    keep: int | None = KEPT_VERDICTS,
) -> Decision:
    request, standing = grant.request, limits.moving(grant)
    return decide(layout, cordoned, ledger, request, waited=math.inf, keep=keep, standing=standing)


def _follow_own_pool(layout: Layout, ledger: Ledger, grant: Grant) -> PlannedMove | None:
    """Move a container onto the new CPUs of its own pool, if those can take it."""
    if not (own := layout.by_name.get(grant.pool)):
        return None
    asked = layout.only(own), set[str](), ledger, grant.request
    if not decide(*asked, waited=math.inf, standing=limits.IN_OWN_POOL).pool:
        return None
    return PlannedMove(grant, structs.replace(grant, shared=own.cpus), "its pool's CPUs changed")


def _move_together(
    layout: Layout, cordoned: Set[str], ledger: Ledger, members: list[Grant], leave: str | None
) -> list[PlannedMove]:
    with taken_out(ledger, members):
        first = _ask(layout, cordoned, ledger, members[0], None if members[1:] else 1)
        usable = (layout.by_name[v.pool] for v in first.verdicts if v.usable)
        if steps := first_fit(layout, cordoned, ledger, members, usable):
            return steps
        told = members[:_MEMBERS_TOLD_IN_FULL]
        own = {member.id: _ask(layout, cordoned, ledger, member) for member in told}
    refusals = {
        key: why_no_other_pool(layout, decision, leave) if leave else decision.reason
        for key, decision in own.items()
        if not decision.pool
    }
    together = "no one pool can take its whole group"
    return [PlannedMove(member, None, refusals.get(member.id, together)) for member in members]


@contextmanager
def taken_out(ledger: Ledger, members: list[Grant]) -> Iterator[None]:
    """Take the members out of the ledger for a trial, and put them back as they were afterwards."""
    _remove(ledger, members)
    try:
        yield
    finally:
        for member in members:
            ledger.put(member)


def _remove(ledger: Ledger, members: list[Grant]) -> None:
    for member in members:
        ledger.remove(member.id)


def first_fit(
    layout: Layout, cordoned: Set[str], ledger: Ledger, members: list[Grant], pools: Iterable[Pool]
) -> list[PlannedMove]:
    """Plan the members into the first pool that takes them all. The result is empty if none does.

    The caller must have `taken_out` the members.
    """
    for pool in pools:
        if steps := _fit(layout, cordoned, ledger, members, pool):
            return steps
        _remove(ledger, members)
    return []


def _fit(
    layout: Layout, cordoned: Set[str], ledger: Ledger, members: list[Grant], pool: Pool
) -> list[PlannedMove]:
    """Enter the members in the pool one by one. The result is empty if it cannot take them all."""
    alone, steps = layout.only(pool), []
    # Those that are on its CPUs already go first, so that they count against the others.
    members = sorted(members, key=lambda member: not member.pool_cpus.overlaps(pool.cpus))
    for count, member in enumerate(members):
        decision = _ask(alone, cordoned, ledger, member)
        if not decision.pool:
            return []
        if count < _MEMBERS_TOLD_IN_FULL:
            decision = _ask(layout, cordoned, ledger, member)
        reason = decision.reason if decision.pool == pool else "it takes the whole group"
        after = structs.replace(
            member, pool=pool.name, shared=pool.cpus, reason=reason, verdicts=decision.verdicts
        )
        ledger.put(after)
        steps.append(PlannedMove(member, after, reason))
    return steps
