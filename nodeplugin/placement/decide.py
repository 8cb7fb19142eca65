"""The one function that chooses a pool, with a verdict on each."""

from collections.abc import Set

from msgspec import Struct, structs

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


class _Rank(Struct, frozen=True, order=True):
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
        return structs.astuple(self)[: self.__struct_fields__.index("load")]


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
    ) -> None:
        """`last_pool` is the sticky key's; `waited` is the time since the first refusal."""
        self.pool: Pool | None = None
        self._layout, self._wishes = layout, request.wishes
        self._outright = _refuse_outright(layout, ledger, request)
        if self._outright:
            return
        self._judge = judge = _Judge(layout, cordoned, ledger, request, last_pool)
        self._excluded: list[Verdict] = []
        self._ranked: list[tuple[_Rank, Pool, str | None]] = []  # with why it is unavailable
        for pool in layout.pools:
            if why := judge.excluded(pool):
                self._excluded.append(Verdict(pool.name, False, why))
            else:
                self._ranked.append((judge.rank(pool), pool, judge.unavailable(pool)))
        self._ranked.sort()
        self._best: _Rank | None = None
        for rank, pool, why in self._ranked:
            if why is None:
                self._best = rank
                if waited >= self._wishes.fallback_after or self._is_first_choice(rank):
                    self.pool = pool
                break

    def _is_first_choice(self, rank: _Rank) -> bool:
        if self._wishes.pools:
            return rank.position == 0
        return rank.preference == self._ranked[0][0].preference

    def explained(self) -> Decision:
        if self._outright:
            return self._outright
        best, verdicts = self._best, self._verdicts()
        if best is None:
            reason = f"no pool can take it ({_summary(verdicts)})"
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
        known = {pool.name for pool in self._layout.pools} | {ANY_POOL}
        absent = (name for name in self._wishes.pools if name not in known)
        return (
            *(
                Verdict(pool.name, not why, why or self._judge.describe(rank, self._best or rank))
                for rank, pool, why in self._ranked
            ),
            *self._excluded,
            *(Verdict(name, False, "not on this node") for name in absent),
        )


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
        self._spans, self._farthest_first = machine.surroundings(anchor)
        self._group = ledger.pools_of_tenant(request.tenant) if wishes.group else {}
        self._pod = ledger.pools_of_pod(request.pod_uid)

    @property
    def _anchor_name(self) -> str:
        request = self._request
        return str(self._wishes.near) if request.device_cpus else f"CPUs {request.exclusive}"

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
        for distance, there in self._farthest_first:
            if there.overlaps(cpus):
                return distance
        return REMOTE_DISTANCE

    def describe(self, rank: _Rank, winner: _Rank) -> str:
        level = self._wishes.preferred
        if rank != winner:
            field = next(f for f in _BEHIND if getattr(rank, f) != getattr(winner, f))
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


# In the order of _Rank's fields.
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
