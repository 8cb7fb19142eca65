"""Every grant on the node, indexed so that a decision never walks the containers."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

from nodeplugin.config import Pool
from nodeplugin.cpuset import CpuSet
from nodeplugin.placement.grant import Grant

_Key = TypeVar("_Key", bound=Hashable)


class _Tally(Generic[_Key]):
    """Counts of names under each key. Zeros are dropped, so an empty ledger holds nothing."""

    def __init__(self) -> None:
        self.rows: dict[_Key, dict[str, int]] = {}

    def add(self, key: _Key, name: str, amount: int) -> None:
        row = self.rows.setdefault(key, {})
        row[name] = row.get(name, 0) + amount
        if not row[name]:
            del row[name]
        if not row:
            del self.rows[key]

    def copy(self) -> "_Tally[_Key]":
        tally = _Tally[_Key]()
        tally.rows = {key: row.copy() for key, row in self.rows.items()}
        return tally

    def __getitem__(self, key: _Key) -> Mapping[str, int]:
        return self.rows.get(key, {})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Tally) and self.rows == other.rows


class Load(NamedTuple):
    containers: int
    budget: int


class Ledger:
    """A container counts against its own pool, and against each pool that has one of its CPUs.

    Those differ after the config has renamed or redrawn the pools. `pools` returns the pools as
    they are now, and the same object for as long as they stay so.
    """

    def __init__(self, pools: Callable[[], Sequence[Pool]] = tuple) -> None:
        self._pools, self._counted_for = pools, pools()
        self._index_pools()
        self._grants: dict[str, Grant] = {}
        self._slots: dict[tuple[str, str], str] = {}
        self._load = _Tally[str]()
        self._own_load = _Tally[str]()
        self._leaving_load = _Tally[str]()
        self._seats = _Tally[str]()
        self._pools_by_pod = _Tally[str]()
        self._pools_by_tenant = _Tally[str]()
        # By CPUs and not by pool: after a reload, containers can be on another pool's CPUs.
        self._tenants_by_cpus = _Tally[CpuSet]()
        self._holders_by_cpus = _Tally[CpuSet]()

    def put(self, grant: Grant) -> None:
        self.remove(grant.id)  # which also brings the counts up to the pools
        self._grants[grant.id] = grant
        self._slots[grant.request.slot] = grant.id
        self._count(grant, +1)

    def remove(self, container_id: str) -> Grant | None:
        self._follow_pools()
        grant = self._grants.pop(container_id, None)
        if grant:
            if self._slots.get(grant.request.slot) == container_id:
                del self._slots[grant.request.slot]
            self._count(grant, -1)
        return grant

    def _count(self, grant: Grant, sign: int) -> None:
        request = grant.request
        _add_load(self._own_load, (grant.pool,), load := Load(sign, sign * request.budget))
        self._count_by_cpus(grant, load)
        if seat := grant.site.seat:
            self._seats.add(seat, "containers", sign)
        self._pools_by_pod.add(request.pod_uid, grant.pool, sign)
        self._pools_by_tenant.add(request.tenant, grant.pool, sign)
        self._tenants_by_cpus.add(grant.pool_cpus, request.tenant, sign)
        if request.wishes.exclusive_pool:
            self._holders_by_cpus.add(grant.pool_cpus, request.tenant, sign)

    def _count_by_cpus(self, grant: Grant, load: Load) -> None:
        _add_load(self._load, names := self.pools_under(grant), load)
        if grant.leaving:
            _add_load(self._leaving_load, self._pools_with(grant.leaving) - names, load)

    def _follow_pools(self) -> None:
        if (pools := self._pools()) is not self._counted_for:
            self._counted_for, self._load, self._leaving_load = pools, _Tally(), _Tally()
            self._index_pools()
            # The runtime waits meanwhile, so containers with the same CPUs are counted in one go.
            alike: dict[Hashable, list[Grant]] = {}
            for grant in self._grants.values():
                alike.setdefault((grant.pool, grant.shared, grant.leaving), []).append(grant)
            for grants in alike.values():
                budget = sum(grant.request.budget for grant in grants)
                self._count_by_cpus(grants[0], Load(len(grants), budget))

    def _index_pools(self) -> None:
        self._names_by_cpus = {pool.cpus: pool.name for pool in self._counted_for}
        self._borrowing = frozenset(pool.name for pool in self._counted_for if pool.domain)

    def _pools_with(self, cpus: CpuSet) -> set[str]:
        if cpus and (name := self._names_by_cpus.get(cpus)):  # as is usual
            return {name}
        return {pool.name for pool in self._counted_for if pool.cpus.overlaps(cpus)}

    def pools_under(self, grant: Grant) -> set[str]:
        """Return the names of the grant's pool, and of the pools that have its CPUs now."""
        self._follow_pools()
        if grant.pool in self._borrowing:  # such pools keep their own limits when they share CPUs
            return {grant.pool}
        return self._pools_with(grant.shared) | {grant.pool}

    def get(self, container_id: str) -> Grant | None:
        return self._grants.get(container_id)

    def in_slot(self, slot: tuple[str, str]) -> Grant | None:
        return self._grants.get(self._slots.get(slot, ""))

    def is_seated(self, seat: str) -> bool:
        """Say whether a container has a grant by this seat of a claim."""
        return bool(self._seats[seat])

    def load(self, pool: str) -> Load:
        """Return what counts against the pool's limits.

        That includes the containers that are moving away, as they return if the move fails.
        """
        self._follow_pools()
        here, leaving = _load_of(self._load, pool), _load_of(self._leaving_load, pool)
        return Load(here.containers + leaving.containers, here.budget + leaving.budget)

    def own_load(self, pool: str) -> Load:
        """Return the load of only those containers whose grants name the pool."""
        return _load_of(self._own_load, pool)

    def containers(self, pool: str) -> int:
        return self.containers_by_pool().get(pool, 0)

    def budget(self, pool: str) -> int:
        self._follow_pools()
        return _load_of(self._load, pool).budget

    def containers_by_pool(self) -> Mapping[str, int]:
        self._follow_pools()
        return self._load["containers"]

    def pools_of_pod(self, pod_uid: str) -> Mapping[str, int]:
        return self._pools_by_pod[pod_uid]

    def pools_of_tenant(self, tenant: str) -> Mapping[str, int]:
        return self._pools_by_tenant[tenant]

    def shared_cpus_in_use(self) -> CpuSet:
        return CpuSet.union(self._tenants_by_cpus.rows)

    def uses(self, cpus: CpuSet) -> bool:
        return any(map(cpus.overlaps, self._tenants_by_cpus.rows))

    def used_by_others(self, cpus: CpuSet, tenant: str) -> bool:
        return _has_others(self._tenants_by_cpus, cpus, tenant)

    def held_by_others(self, cpus: CpuSet, tenant: str) -> bool:
        return _has_others(self._holders_by_cpus, cpus, tenant)

    def copy(self) -> "Ledger":
        self._follow_pools()
        ledger = Ledger(self._pools)
        vars(ledger).update({name: index.copy() for name, index in self._indexes().items()})
        return ledger

    def _indexes(self) -> dict[str, Any]:
        return {name: each for name, each in vars(self).items() if isinstance(each, dict | _Tally)}

    def __iter__(self) -> Iterator[Grant]:
        """Iterate over a snapshot, so the caller may change the ledger as it goes."""
        return iter(list(self._grants.values()))

    def __len__(self) -> int:
        return len(self._grants)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ledger) and self._indexes() == other._indexes()


def _add_load(tally: _Tally[str], pools: Iterable[str], load: Load) -> None:
    for pool in pools:
        tally.add("containers", pool, load.containers)
        if load.budget:
            tally.add("budget", pool, load.budget)


def _load_of(tally: _Tally[str], pool: str) -> Load:
    return Load(tally["containers"].get(pool, 0), tally["budget"].get(pool, 0))


def _has_others(tally: _Tally[CpuSet], cpus: CpuSet, tenant: str) -> bool:
    for used, tenants in tally.rows.items():
        if used.overlaps(cpus) and (len(tenants) > 1 or tenant not in tenants):
            return True
    return False
