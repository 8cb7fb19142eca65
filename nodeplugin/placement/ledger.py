"""Every grant on the node, indexed so that a decision never walks the containers."""

from collections.abc import Hashable, Iterator, Mapping
from typing import Generic, TypeVar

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


class Ledger:
    def __init__(self) -> None:
        self._grants: dict[str, Grant] = {}
        self._slots: dict[tuple[str, str], str] = {}
        self._load = _Tally[str]()
        self._pools_by_pod = _Tally[str]()
        self._pools_by_tenant = _Tally[str]()
        # By CPUs and not by pool: after a reload, containers can be on another pool's CPUs.
        self._tenants_by_cpus = _Tally[CpuSet]()
        self._holders_by_cpus = _Tally[CpuSet]()

    def put(self, grant: Grant) -> None:
        self.remove(grant.id)
        self._grants[grant.id] = grant
        self._slots[grant.request.slot] = grant.id
        self._count(grant, +1)

    def remove(self, container_id: str) -> Grant | None:
        grant = self._grants.pop(container_id, None)
        if grant:
            if self._slots.get(grant.request.slot) == container_id:
                del self._slots[grant.request.slot]
            self._count(grant, -1)
        return grant

    def _count(self, grant: Grant, sign: int) -> None:
        request = grant.request
        self._load.add("containers", grant.pool, sign)
        if request.budget:
            self._load.add("budget", grant.pool, sign * request.budget)
        self._pools_by_pod.add(request.pod_uid, grant.pool, sign)
        self._pools_by_tenant.add(request.tenant, grant.pool, sign)
        self._tenants_by_cpus.add(grant.pool_cpus, request.tenant, sign)
        if request.wishes.exclusive_pool:
            self._holders_by_cpus.add(grant.pool_cpus, request.tenant, sign)

    def get(self, container_id: str) -> Grant | None:
        return self._grants.get(container_id)

    def in_slot(self, slot: tuple[str, str]) -> Grant | None:
        return self._grants.get(self._slots.get(slot, ""))

    def containers(self, pool: str) -> int:
        return self._load["containers"].get(pool, 0)

    def containers_by_pool(self) -> Mapping[str, int]:
        return self._load["containers"]

    def budget(self, pool: str) -> int:
        return self._load["budget"].get(pool, 0)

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
        ledger = Ledger()
        vars(ledger).update({name: index.copy() for name, index in vars(self).items()})
        return ledger

    def __iter__(self) -> Iterator[Grant]:
        """Iterate over a snapshot, so the caller may change the ledger as it goes."""
        return iter(list(self._grants.values()))

    def __len__(self) -> int:
        return len(self._grants)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Ledger) and vars(self) == vars(other)


def _has_others(tally: _Tally[CpuSet], cpus: CpuSet, tenant: str) -> bool:
    for used, tenants in tally.rows.items():
        if used.overlaps(cpus) and (len(tenants) > 1 or tenant not in tenants):
            return True
    return False
