"""The one function that chooses a pool, with a verdict on each."""

from collections.abc import Set
from typing import NamedTuple

from msgspec import Struct

from nodeplugin.config import Pool
from nodeplugin.cpuset import CpuSet
from nodeplugin.placement.grant import Request, Verdict
from nodeplugin.placement.ledger import Ledger
from nodeplugin.placement.wishes import ANY_POOL
from nodeplugin.pools import Layout
from nodeplugin.topology import REMOTE_DISTANCE

BUDGET_PER_CPU = 100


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
    load: float
    distance: int
    name: str

    @property
    def preference(self) -> tuple[object, ...]:
        """The part that does not depend on how busy the pool is."""
        return self[: self._fields.index("load")]


def decide(
    layout: Layout,
    cordoned: Set[str],
    ledger: Ledger,
    request: Request,
    last_pool: str | None = None,
    waited: float = 0.0,
) -> Decision:
    """`last_pool` is the sticky key's; `waited` is the time since the first refusal."""
    if refusal := _refuse_outright(layout, ledger, request):
        return refusal
    judge = _Judge(layout, cordoned, ledger, request, last_pool)
    wishes = request.wishes
    excluded = [Verdict(p.name, False, why) for p in layout.pools if (why := judge.excluded(p))]
    known = {pool.name for pool in layout.pools} | {ANY_POOL}
    excluded += [Verdict(n, False, "not on this node") for n in wishes.pools if n not in known]
    skipped = {verdict.pool for verdict in excluded}
    ranked = sorted((judge.rank(p), p) for p in layout.pools if p.name not in skipped)

    best: tuple[_Rank, Pool] | None = None
    verdicts = []
    for rank, pool in ranked:
        if why := judge.unavailable(pool):
            verdicts.append(Verdict(pool.name, False, why))
            continue
        verdicts.append(Verdict(pool.name, True, judge.describe(rank, best[0] if best else None)))
        best = best or (rank, pool)
    every = (*verdicts, *excluded)
    if best is None:
        return Decision(None, "no_pool", f"no pool can take it ({_summary(every)})", every)

    rank, pool = best
    first_choice = (
        rank.position == 0 if wishes.pools else rank.preference == ranked[0][0].preference
    )
    if not first_choice and waited < wishes.fallback_after:
        passed = _summary(tuple(verdict for verdict in every if not verdict.usable))
        reason = f"waiting up to {wishes.fallback_after:g}s for its first choice ({passed})"
        return Decision(None, "first_choice_unavailable", reason, every)
    reason = next(verdict.reason for verdict in verdicts if verdict.usable)
    return Decision(pool, "first_choice" if first_choice else "fallback", reason, every)


def _refuse_outright(layout: Layout, ledger: Ledger, request: Request) -> Decision | None:
    wishes, config = request.wishes, layout.config
    if wishes.exclusive_pool and not config.allow_exclusive_pools:
        reason = "nodeplugin.io/exclusive-pool needs allowExclusivePools: true in the node's config"
        return Decision(None, "not_allowed", reason)
    if wishes.near and wishes.required and not request.device_cpus:
        reason = f"the locality of {wishes.near} is unknown, and required-topology needs it"
        return Decision(None, "unknown_locality", reason)
    if len(ledger) >= config.max_containers:
        reason = f"the node is full, with maxContainers {config.max_containers}"
        return Decision(None, "no_pool", reason)
    return None


def _summary(verdicts: tuple[Verdict, ...]) -> str:
    return "; ".join(f"{verdict.pool}: {verdict.reason}" for verdict in verdicts)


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
        self._last_pool = last_pool
        self._wishes = wishes = request.wishes
        machine = layout.machine
        anchor = request.device_cpus or request.exclusive
        self._anchor_name = str(wishes.near) if request.device_cpus else f"CPUs {anchor}"
        self._spans, self._farthest_first = machine.surroundings(anchor)
        self._group = ledger.pools_of_tenant(request.tenant) if wishes.group else {}
        self._pod = ledger.pools_of_pod(request.pod_uid)

    def excluded(self, pool: Pool) -> str | None:
        """Why the request itself rules the pool out."""
        wishes = self._wishes
        if wishes.pools and pool.name not in wishes.pools and ANY_POOL not in wishes.pools:
            return "not listed in nodeplugin.io/pool"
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
        if overlap := pool.cpus & request.exclusive:
            return f"CPU {overlap} is one of its exclusive CPUs"
        if pool.max_containers and ledger.containers(pool.name) >= pool.max_containers:
            return f"full, with maxContainers {pool.max_containers}"
        left = BUDGET_PER_CPU * len(pool.cpus) - ledger.budget(pool.name)
        if request.budget and request.budget > left:
            return f"out of budget, with {max(left, 0)} left and {request.budget} asked"
        if ledger.held_by_others(pool.cpus, request.tenant):
            return "held by another pod or group"
        if self._wishes.exclusive_pool and ledger.used_by_others(pool.cpus, request.tenant):
            return "has other users, and exclusive-pool is set"
        return None

    def rank(self, pool: Pool) -> _Rank:
        listed = self._wishes.pools or (ANY_POOL,)
        outside = not pool.cpus <= self._spans[self._wishes.preferred]
        distance = self._distance(pool.cpus)
        return _Rank(
            position=listed.index(pool.name if pool.name in listed else ANY_POOL),
            group=-self._group.get(pool.name, 0),
            outside=outside,
            pod=pool.name not in self._pod,
            sticky=pool.name != self._last_pool,
            distance_if_outside=distance if outside else 0,
            load=self._ledger.containers(pool.name) / max(len(pool.cpus), 1),
            distance=distance,
            name=pool.name,
        )

    def _distance(self, cpus: CpuSet) -> int:
        """Zero for a shared L3; otherwise the kernel's NUMA distance to the farthest CPU."""
        if cpus <= self._spans["l3"]:
            return 0
        return next((far for far, there in self._farthest_first if there & cpus), REMOTE_DISTANCE)

    def describe(self, rank: _Rank, winner: _Rank | None) -> str:
        level = self._wishes.preferred
        if winner:
            field = next(f for f, a, b in zip(_Rank._fields, rank, winner, strict=True) if a != b)
            return _BEHIND[field].format(winner=winner.name, level=level, to=self._anchor_name)
        merits = {
            f"choice {rank.position + 1} of its list": bool(self._wishes.pools),
            "its group's pool": rank.group < 0,
            "its pod's pool": not rank.pod,
            "its last pool": not rank.sticky,
            f"within the {level} of {self._anchor_name}": not rank.outside,
            f"outside the {level} of {self._anchor_name}, distance {rank.distance}": rank.outside,
        }
        return ", ".join(merit for merit, holds in merits.items() if holds)


_BEHIND = {
    "position": "listed after {winner}",
    "group": "its group is in {winner}",
    "outside": "outside the preferred {level} of {to}",
    "pod": "its pod is in {winner}",
    "sticky": "its last pool was {winner}",
    "distance_if_outside": "farther than {winner}",
    "load": "more containers per CPU than {winner}",
    "distance": "farther than {winner}",
    "name": "as good as {winner}, which is first by name",
}
