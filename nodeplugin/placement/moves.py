"""Where running containers go in a drain or an apply."""

import math
from collections.abc import Iterable, Set
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from nodeplugin.config import MAX_CONTAINERS
from nodeplugin.placement.decide import Decision, decide
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.ledger import Ledger
from nodeplugin.pools import Layout


class Step(NamedTuple):
    before: Grant
    after: Grant | None  # None when it has to stay
    reason: str


def is_outdated(layout: Layout, grant: Grant) -> bool:
    """Its pool is gone, or has other CPUs now."""
    current = any(p.name == grant.pool and p.cpus == grant.shared for p in layout.pools)
    return not (current and grant.shared)


def plan_moves(
    layout: Layout, cordoned: Set[str], ledger: Ledger, grants: Iterable[Grant], leave: bool
) -> list[Step]:
    """With `leave` the grants must change pool; without, they follow their own where they can."""
    layout = replace(layout, config=replace(layout.config, max_containers=MAX_CONTAINERS + 1))
    trial = ledger.copy()
    steps = []
    units: dict[str, list[Grant]] = {}
    for grant in sorted(grants, key=lambda grant: (grant.request.name, grant.id)):
        if not leave and (step := _follow_own_pool(layout, trial, grant)):
            steps.append(step)
        else:
            key = grant.request.tenant if grant.request.wishes.group else grant.id
            units.setdefault(key, []).append(grant)
    for members in units.values():
        steps += _move_together(layout, cordoned, trial, members)
    return steps


def _follow_own_pool(layout: Layout, trial: Ledger, grant: Grant) -> Step | None:
    """Cordons and limits keep newcomers out; they evict nobody."""
    own = tuple(replace(p, max_containers=None) for p in layout.pools if p.name == grant.pool)
    request = structs.replace(grant.request, budget=0)
    trial.remove(grant.id)
    pool = decide(replace(layout, pools=own), set(), trial, request, waited=math.inf).pool
    after = pool and structs.replace(grant, shared=pool.cpus)
    trial.put(after or grant)
    return Step(grant, after, "its pool's CPUs changed") if after else None


def _move_together(
    layout: Layout, cordoned: Set[str], trial: Ledger, members: list[Grant]
) -> list[Step]:
    def ask(member: Grant) -> Decision:
        return decide(layout, cordoned, trial, member.request, waited=math.inf)

    def take_out() -> None:
        for member in members:
            trial.remove(member.id)

    pools = {pool.name: pool for pool in layout.pools}
    take_out()
    first = ask(members[0])
    for pool in (pools[verdict.pool] for verdict in first.verdicts if verdict.usable):
        steps = []
        for member in members:
            decision = ask(member)
            if not any(v.usable and v.pool == pool.name for v in decision.verdicts):
                break
            reason = decision.reason if decision.pool == pool else "it takes the whole group"
            after = structs.replace(
                member, pool=pool.name, shared=pool.cpus, reason=reason, verdicts=decision.verdicts
            )
            trial.put(after)
            steps.append(Step(member, after, reason))
        else:
            return steps
        take_out()
    refusals = [ask(member) for member in members]
    for member in members:
        trial.put(member)
    return [
        Step(member, None, "no one pool can take its whole group" if own.pool else own.reason)
        for member, own in zip(members, refusals, strict=True)
    ]
