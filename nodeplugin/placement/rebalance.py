"""Finds the containers that a nearer or better listed pool would take now, as after an uncordon.

Load plays no part: a move disturbs a workload, and an even count is not worth that.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Set

from nodeplugin.cpuset import CpuSet
from nodeplugin.placement import limits
from nodeplugin.placement.grant import Grant, Request
from nodeplugin.placement.ledger import Ledger
from nodeplugin.placement.moves import PlannedMove, first_fit, taken_out, unit_of
from nodeplugin.placement.score import Remoteness, remoteness
from nodeplugin.pools import Layout
from nodeplugin.topology import Level

_RULED_OUT = Remoteness(math.inf, True, 0)


def plan_rebalance(
    pools_now: Callable[[], tuple[Layout, Set[str]]], ledger: Ledger, grants: Iterable[Grant]
) -> Iterator[list[PlannedMove]]:
    """Plan the moves to better pools, one container or group at a time, the oldest first.

    `grants` must hold whole groups. The caller enters each unit in the ledger before it takes the
    next.
    """
    units: dict[str, list[str]] = {}
    for listed in sorted(grants, key=lambda grant: grant.granted_at):
        units.setdefault(unit_of(listed), []).append(listed.id)
    for ids in units.values():
        layout, cordoned = pools_now()
        members = [grant for each in ids if (grant := ledger.get(each))]
        settled = all(member.bound and member.leaving is None for member in members)
        away = not all(_is_plainly_home(layout, member) for member in members)
        yield _way_home(layout, cordoned, ledger, members) if settled and away else []


def _spans(layout: Layout, request: Request) -> Mapping[Level, CpuSet]:
    return layout.machine.surroundings(request.device_cpus or request.exclusive).spans


def _is_plainly_home(layout: Layout, grant: Grant) -> bool:
    """Say whether the container is in its first choice and near its CPUs.

    Nearly all containers are, and this check spares ranking every pool for them.
    """
    request, wishes = grant.request, grant.request.wishes
    is_first = wishes.pools[:1] in ((), (grant.pool,))
    is_near = grant.pool in layout.within(_spans(layout, request)[wishes.preferred])
    return is_first and is_near and layout.by_name[grant.pool].admits(request.namespace)


def _way_home(
    layout: Layout, cordoned: Set[str], ledger: Ledger, members: list[Grant]
) -> list[PlannedMove]:
    if not (better := _better_pools(layout, ledger, members)):
        return []
    with taken_out(ledger, members):
        asked = cordoned, ledger, members[0].request, limits.moving(members[0])
        pools = [p for name in better if not limits.why_no_room(p := layout.by_name[name], *asked)]
        steps = first_fit(layout, cordoned, ledger, members, pools)
    return [step for step in steps if step.after and step.after.pool != step.before.pool]


def _better_pools(layout: Layout, ledger: Ledger, members: list[Grant]) -> list[str]:
    """Return the pools that suit the members better, in sum, than where they are, best first."""
    if any(member.pool not in layout.by_name for member in members):
        return []  # that is for `apply`
    alike: dict[object, list[Grant]] = {}  # a large group has few kinds of member
    for member in members:
        request = member.request
        alike.setdefault((request.wishes, *_spans(layout, request).values()), []).append(member)
    views = [(remoteness(layout, each[0].request), each) for each in alike.values()]
    now = _total((view.get(m.pool, _RULED_OUT), 1) for view, each in views for m in each)
    totals = {
        name: _total((view[name], len(each)) for view, each in views)
        for name in set.intersection(*(set(view) for view, _ in views))
    }
    better = (name for name in totals if totals[name] < now)
    return sorted(better, key=lambda name: (totals[name], ledger.containers(name), name))


def _total(weighted: Iterable[tuple[Remoteness, int]]) -> tuple[float, ...]:
    rows = ([count * part for part in each] for each, count in weighted)
    return tuple(map(sum, zip(*rows, strict=True)))
