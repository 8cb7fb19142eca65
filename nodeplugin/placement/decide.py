"""The one function that chooses a pool, with a verdict on each."""

import heapq
from collections.abc import Iterable, Set
from itertools import islice
from typing import NamedTuple

from msgspec import Struct

from nodeplugin.config import Pool
from nodeplugin.placement.grant import Request, Verdict
from nodeplugin.placement.ledger import Ledger
from nodeplugin.placement.wishes import ANY_POOL
from nodeplugin.pools import Layout

BUDGET_PER_CPU = 100
# A grant keeps this many, so that its memory and its record do not grow with the pools.
KEPT_VERDICTS = 16
_SUMMARY_VERDICTS = 8


class Decision(Struct, frozen=True):
    pool: Pool | None  # None is a refusal
    code: str  # one of a few fixed words, for metrics
    reason: str
    verdicts: tuple[Verdict, ...] = ()


class _Rank(NamedTuple):
    """Lower is better, and earlier fields weigh more."""

    position: int
    group: int
    outside: bool
    pod: bool
    sticky: bool
    distance_if_outside: int
    for_anyone: bool
    load: float
    distance: int
    name: str

    @property
    def preference(self) -> tuple[object, ...]:
        """The part that does not depend on how busy the pool is."""
        return self[: self._fields.index("load")]


_Row = tuple[int, int, bool, bool, bool, int, bool, float, int, str]  # a _Rank, but cheaper


def decide(
    layout: Layout,
    cordoned: Set[str],
    ledger: Ledger,
    request: Request,
    last_pool: str | None = None,
    waited: float = 0.0,
) -> Decision:
    return Choice(layout, cordoned, ledger, request, last_pool, waited).explained()


class Choice:
    """A decision whose pool is known at once. Its words take longer, and can wait."""

    def __init__(
        self,
        layout: Layout,
        cordoned: Set[str],
        ledger: Ledger,
        request: Request,
        last_pool: str | None,
        waited: float,
        keep: int | None = None,
        moving: bool = False,
    ) -> None:
        """`last_pool` is the sticky key's; `waited` is the time since the first refusal.

        With `keep`, only that many pools get a verdict: the chosen one and the best of the rest.
        A container that is `moving` is on the node already, so the node's limits do not apply.
        """
        self.pool: Pool | None = None
        self._layout, self._wishes, self._keep = layout, request.wishes, keep
        self._outright = _refuse_outright(layout, request) or (
            None if moving else _refuse_newcomer(layout, ledger, request)
        )
        if self._outright:
            return
        self._judge = judge = _Judge(layout, cordoned, ledger, request, last_pool)
        self._ranked: list[tuple[_Rank, str | None]] = []  # with why it is unavailable
        self._best: _Rank | None = None
        rows = judge.ranks()
        heapq.heapify(rows)
        while rows and not (self._best and keep and len(self._ranked) >= keep):
            rank = _Rank._make(heapq.heappop(rows))
            why = judge.unavailable(layout.by_name[rank.name])
            self._ranked.append((rank, why))
            if why is None and self._best is None:
                self._best = rank
        if self._best and (
            waited >= self._wishes.fallback_after or self._is_first_choice(self._best)
        ):
            self.pool = layout.by_name[self._best.name]
        if keep and len(self._ranked) > keep:
            del self._ranked[keep - 1 : -1]

    def _is_first_choice(self, rank: _Rank) -> bool:
        if self._wishes.pools:
            return rank.position == 0
        return rank is self._ranked[0][0] or rank.preference == self._ranked[0][0].preference

    def explained(self) -> Decision:
        if self._outright:
            return self._outright
        best, verdicts = self._best, self._verdicts()
        if best is None:
            left_out = len(self._layout.by_name.keys() - {verdict.pool for verdict in verdicts})
            reason = f"no pool can take it ({_summary(verdicts, left_out) or 'there is none'})"
            return Decision(None, "no_pool", reason, verdicts)
        if self.pool is None:
            passed = _summary(tuple(verdict for verdict in verdicts if not verdict.usable))
            seconds = self._wishes.fallback_after
            reason = f"waiting up to {seconds:g}s for its first choice ({passed})"
            return Decision(None, "first_choice_unavailable", reason, verdicts)
        code = "first_choice" if self._is_first_choice(best) else "fallback"
        merits = next(verdict.reason for verdict in verdicts if verdict.usable)
        return Decision(self.pool, code, merits, verdicts)

    def _verdicts(self) -> tuple[Verdict, ...]:
        judge, layout = self._judge, self._layout
        verdicts = [
            Verdict(rank.name, not why, why or judge.describe(rank, self._best or rank))
            for rank, why in self._ranked
        ]
        if self._wishes.pools or self._wishes.required or layout.has_kept_pools:
            excluded = (Verdict(p.name, False, w) for p in layout.pools if (w := judge.excluded(p)))
            absent = (n for n in self._wishes.pools if n not in layout.by_name and n != ANY_POOL)
            verdicts += islice(excluded, self._keep and self._keep - len(verdicts))
            verdicts += [Verdict(n, False, "not on this node") for n in islice(absent, self._keep)]
        return tuple(verdicts)


class Remoteness(NamedTuple):
    """The parts of a rank that other containers do not change. Lower is better."""

    position: float
    outside: bool
    distance_if_outside: int


def remoteness(layout: Layout, request: Request) -> dict[str, Remoteness]:
    """Of each pool that the request does not rule out."""
    ranks = map(_Rank._make, _Judge(layout, set(), Ledger(), request, None).ranks())
    return {r.name: Remoteness(r.position, r.outside, r.distance_if_outside) for r in ranks}


def with_room(
    layout: Layout, cordoned: Set[str], ledger: Ledger, request: Request, names: Iterable[str]
) -> list[Pool]:
    judge = _Judge(layout, cordoned, ledger, request, None)
    return [pool for name in names if not judge.unavailable(pool := layout.by_name[name])]


def _refuse_outright(layout: Layout, request: Request) -> Decision | None:
    wishes, config = request.wishes, layout.config
    if wishes.exclusive_pool and not config.allow_exclusive_pools:
        reason = "nodeplugin.io/exclusive-pool needs allowExclusivePools: true in the node's config"
        return Decision(None, "not_allowed", reason)
    if wishes.near and wishes.required and not request.device_cpus:
        reason = f"the locality of {wishes.near} is unknown, and required-topology needs it"
        return Decision(None, "unknown_locality", reason)
    return None


def _refuse_newcomer(layout: Layout, ledger: Ledger, request: Request) -> Decision | None:
    config = layout.config
    if request.budget > config.max_budget > 0:
        reason = f"its budget {request.budget} is over the node's maxBudget {config.max_budget}"
        return Decision(None, "not_allowed", reason)
    if len(ledger) >= config.max_containers:
        reason = f"the node is full, with maxContainers {config.max_containers}"
        return Decision(None, "no_pool", reason)
    return None


def _summary(verdicts: tuple[Verdict, ...], left_out: int = 0) -> str:
    told = [f"{verdict.pool}: {verdict.reason}" for verdict in verdicts[:_SUMMARY_VERDICTS]]
    more = len(verdicts) - len(told) + left_out
    return "; ".join([*told, f"and {more} more"] if more else told)


class _Judge:
    """What one request makes of each pool."""

    def __init__(
        self,
        layout: Layout,
        cordoned: Set[str],
        ledger: Ledger,
        request: Request,
        last_pool: str | None,
    ) -> None:
        self._cordoned, self._ledger, self._request = cordoned, ledger, request
        self._layout, self._last_pool = layout, last_pool
        self._wishes = wishes = request.wishes
        anchor = request.device_cpus or request.exclusive
        self._spans, self._farthest_first = layout.machine.surroundings(anchor)
        self._anchor_name = str(wishes.near) if request.device_cpus else f"CPUs {anchor}"
        self._group = ledger.pools_of_tenant(request.tenant) if wishes.group else {}
        self._pod = ledger.pools_of_pod(request.pod_uid)

    def excluded(self, pool: Pool) -> str | None:
        """Why the request itself rules the pool out."""
        wishes = self._wishes
        if wishes.pools and pool.name not in wishes.pools and ANY_POOL not in wishes.pools:
            return "not listed in nodeplugin.io/pool"
        if not pool.admits(self._request.namespace):
            return "kept for other namespaces"
        if wishes.required and not pool.cpus <= self._spans[wishes.required]:
            return f"outside the required {wishes.required} of {self._anchor_name}"
        return None

    def unavailable(self, pool: Pool) -> str | None:
        """Why the pool cannot take the container just now."""
        ledger, request = self._ledger, self._request
        if pool.name in self._cordoned:
            return "cordoned"
        if not pool.cpus:
            return "no CPUs left"
        if pool.cpus.overlaps(request.exclusive):
            return f"CPU {pool.cpus & request.exclusive} is one of its exclusive CPUs"
        if pool.max_containers and ledger.containers(pool.name) >= pool.max_containers:
            return f"full, with maxContainers {pool.max_containers}"
        if request.budget:
            left = BUDGET_PER_CPU * len(pool.cpus) - ledger.budget(pool.name)
            if request.budget > left:
                return f"out of budget, with {max(left, 0)} left and {request.budget} asked"
        if ledger.held_by_others(pool.cpus, request.tenant):
            return "held by another pod or group"
        if self._wishes.exclusive_pool and ledger.used_by_others(pool.cpus, request.tenant):
            return "has other users, and exclusive-pool is set"
        return None

    def ranks(self) -> list[_Row]:
        """Of the pools that are not excluded. This is all the work that grows with the pools."""
        layout, wishes = self._layout, self._wishes
        positions = {name: position for position, name in enumerate(wishes.pools)}
        elsewhere = positions.get(ANY_POOL, 0)
        preferred = layout.within(self._spans[wishes.preferred])
        same_cache = layout.within(self._spans["l3"])
        group, pod, last = self._group, self._pod, self._last_pool
        containers = self._ledger.containers_by_pool()
        narrowed = wishes.pools or wishes.required or layout.has_kept_pools
        distances = layout.distances(self._farthest_first)
        rows: list[_Row] = []
        for pool, size, numa_distance in zip(layout.pools, layout.sizes, distances, strict=True):
            if narrowed and self.excluded(pool):
                continue
            name = pool.name
            outside = name not in preferred
            distance = 0 if name in same_cache else numa_distance
            rows.append(
                (
                    positions.get(name, elsewhere),
                    -group[name] if name in group else 0,
                    outside,
                    name not in pod,
                    name != last,
                    distance if outside else 0,
                    not pool.namespaces,
                    containers.get(name, 0) / (size or 1),
                    distance,
                    name,
                )
            )
        return rows

    def describe(self, rank: _Rank, winner: _Rank) -> str:
        level, anchor = self._wishes.preferred, self._anchor_name
        for behind, own, best in zip(_BEHIND.values(), rank, winner, strict=True):
            if own != best:
                return behind.format(winner=winner.name, level=level, to=anchor)
        merits = [f"choice {rank.position + 1} of its list"] if self._wishes.pools else []
        if rank.group:
            merits.append("its group's pool")
        if not rank.for_anyone:
            merits.append("kept for its namespace")
        if not rank.pod:
            merits.append("its pod's pool")
        if not rank.sticky:
            merits.append("its last pool")
        near = f"the {level} of {anchor}"
        where = f"outside {near}, distance {rank.distance}" if rank.outside else f"within {near}"
        return ", ".join([*merits, where])


# In the order of _Rank's fields.
_BEHIND = {
    "position": "listed after {winner}",
    "group": "its group is in {winner}",
    "outside": "outside the preferred {level} of {to}",
    "pod": "its pod is in {winner}",
    "sticky": "its last pool was {winner}",
    "distance_if_outside": "farther than {winner}",
    "for_anyone": "{winner} is kept for its namespace",
    "load": "more containers per CPU than {winner}",
    "distance": "farther than {winner}",
    "name": "as good as {winner}, which is first by name",
}
