"""Scores each pool for one request: whether the request allows it, and its rank."""

import heapq
import operator
from collections.abc import Iterable, Iterator, Set
from itertools import repeat
from typing import NamedTuple

from nodeplugin.config import Pool
from nodeplugin.placement.annotations import ANY_POOL
from nodeplugin.placement.grant import Request
from nodeplugin.placement.ledger import Ledger
from nodeplugin.pools import Layout
from nodeplugin.topology import Level

FEW_POOLS = 16  # up to this many get a verdict each, so all of them need a rank in any case


class Rank(NamedTuple):
    """How well one pool suits a request. Lower is better, and earlier fields weigh more."""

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
        """The part of the rank that does not depend on how busy the pool is."""
        return self[: self._fields.index("load")]


class Judge:
    def __init__(
        self, layout: Layout, ledger: Ledger, request: Request, last_pool: str | None
    ) -> None:
        self._ledger, self._request = ledger, request
        self._layout, self._last_pool = layout, last_pool
        self._wishes = wishes = request.wishes
        anchor = request.device_cpus or request.exclusive
        self._spans, self._farthest_first = layout.machine.surroundings(anchor)
        self._same_cache = layout.within(self._spans["l3"])
        cpus = f"CPU {anchor}" if len(anchor) == 1 else f"CPUs {anchor}"
        self._anchor_name = str(wishes.near) if request.device_cpus else cpus
        self._group = ledger.pools_of_tenant(request.tenant) if wishes.group else {}
        self._pod = ledger.pools_of_pod(request.pod_uid)

    def excluded(self, pool: Pool) -> str | None:
        """Say why the request itself rules the pool out, or return None."""
        wishes = self._wishes
        if wishes.pools and pool.name not in wishes.pools and ANY_POOL not in wishes.pools:
            return "not listed in nodeplugin.io/pool"
        if not pool.admits(self._request.namespace):
            return "kept for other namespaces"
        if wishes.required and not pool.span <= self._spans[wishes.required]:
            return f"not {self._beside(wishes.required)}, as required-topology demands"
        return None

    def ranks(self) -> Iterable[Rank]:
        """Rank the pools that the request does not rule out, best first.

        Among many pools, only those that mean something special to the request are ranked at once.
        The others are ranked as the caller gets to them, so a decision hardly grows with the pools.
        """
        pools = self._layout.by_name.keys()
        if len(pools) <= FEW_POOLS:
            return sorted(self._ranks_of(pools))
        listed, last = self._wishes.pools, self._last_pool or ""
        special = pools & {*listed, *self._group, *self._pod, last, *self._same_cache}
        others = self._ranks_of(self._in_order(special)) if ANY_POOL in listed or not listed else ()
        return heapq.merge(sorted(self._ranks_of(special)), others)

    def _in_order(self, special: Set[str]) -> Iterator[str]:
        """Name the pools that are not `special`, in the order of their ranks."""
        containers = self._ledger.containers_by_pool()
        for tier in self._layout.tiers(self._spans[self._wishes.preferred], self._farthest_first):
            loads = map(operator.truediv, map(containers.get, tier.names, repeat(0)), tier.sizes)
            rows = sorted(zip(loads, tier.distances, tier.names, strict=True))
            yield from (name for _, _, name in rows if name not in special)

    def _ranks_of(self, names: Iterable[str]) -> Iterator[Rank]:
        layout, wishes, group = self._layout, self._wishes, self._group
        positions = {name: position for position, name in enumerate(wishes.pools)}
        elsewhere = positions.get(ANY_POOL, 0)
        preferred = layout.within(self._spans[wishes.preferred])
        containers = self._ledger.containers_by_pool()
        narrowed = wishes.pools or wishes.required or layout.has_kept_pools
        distances = layout.distances(self._farthest_first)
        for name in names:
            pool = layout.by_name[name]
            if narrowed and self.excluded(pool):
                continue
            outside = name not in preferred
            distance = 0 if name in self._same_cache else distances[name]
            yield Rank(
                positions.get(name, elsewhere),
                -group.get(name, 0),
                outside,
                name not in self._pod,
                name != self._last_pool,
                distance if outside else 0,
                not pool.namespaces,
                containers.get(name, 0) / (pool.size or 1),
                distance,
                name,
            )

    def describe(self, rank: Rank, winner: Rank) -> str:
        """Say why the pool ranks behind the winner or, for the winner, what speaks for it."""
        near = self._beside(self._wishes.preferred)
        for behind, own, best in zip(_BEHIND.values(), rank, winner, strict=True):
            if own != best:
                return behind.format(winner=winner.name, near=near)
        merits = [f"choice {rank.position + 1} of its list"] if self._wishes.pools else []
        if rank.group:
            merits.append("its group's pool")
        if not rank.for_anyone:
            merits.append("kept for its namespace")
        if not rank.pod:
            merits.append("its pod's pool")
        if not rank.sticky:
            merits.append("its last pool")
        where = f"at NUMA distance {rank.distance}, not {near}" if rank.outside else near
        return ", ".join([*merits, where])

    def _beside(self, level: Level) -> str:
        when = " when at home" * self._layout.config.borrows
        return f"{_SAME[level]} as {self._anchor_name}{when}"


_SAME = {
    "l3": "on the same L3 cache",
    "numa": "on the same NUMA node",
    "socket": "on the same socket",
}
# In the order of Rank's fields.
_BEHIND = {
    "position": "listed after {winner}",
    "group": "its group is in {winner}",
    "outside": "not {near}",
    "pod": "its pod is in {winner}",
    "sticky": "its last pool was {winner}",
    "distance_if_outside": "farther than {winner}",
    "for_anyone": "{winner} is kept for its namespace",
    "load": "more containers per CPU than {winner}",
    "distance": "farther than {winner}",
    "name": "as good as {winner}, which is first by name",
}


class Remoteness(NamedTuple):
    """The parts of a rank that other containers do not change. Lower is better."""

    position: float
    outside: bool
    distance_if_outside: int


def remoteness(layout: Layout, request: Request) -> dict[str, Remoteness]:
    """Return the remoteness of each pool that the request does not rule out."""
    ranks = Judge(layout, Ledger(), request, None).ranks()
    return {r.name: Remoteness(r.position, r.outside, r.distance_if_outside) for r in ranks}
