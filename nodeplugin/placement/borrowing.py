"""Chooses the cores that each pool borrows, among those that the kubelet has not given out."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from nodeplugin.config import Pool
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.pools import Layout, never_lent
from nodeplugin.topology import Machine

Place = Literal["home", "short", "far", "reserved"]


def lend(
    layout: Layout, reserved: CpuSet, unavailable: CpuSet, current: Mapping[str, CpuSet]
) -> dict[str, CpuSet]:
    """Return each pool's CPUs. `unavailable` are those that are given out, or offline.

    A pool keeps its `current` cores unless better ones are free, as each change moves threads.
    """
    machine, wanted = layout.machine, layout.config.cores_per_pool
    barred = unavailable | never_lent(layout.config, machine, reserved)
    free = _given_out_last_first(machine, machine.online - reserved - unavailable, barred)
    lent, loans = CpuSet.union(current.values()), {}
    for pool in layout.pools:
        own = current.get(pool.name, NO_CPUS)
        near = (core for core in free if core <= pool.domain)
        ranked = sorted(near, key=lambda core: (not core <= own, core <= lent))
        loans[pool.name] = CpuSet.union(ranked[:wanted])
    for pool in layout.pools:
        if not loans[pool.name]:
            own, others = current.get(pool.name, NO_CPUS), CpuSet.union(loans.values())
            far = _further_away(machine, pool, free, own, others)[:wanted]
            last = refuge(machine, reserved - unavailable or reserved)
            loans[pool.name] = CpuSet.union(far) or last & pool.domain or last
    return loans


def _given_out_last_first(machine: Machine, spare: CpuSet, barred: CpuSet) -> list[CpuSet]:
    """List the whole cores that have no barred CPU.

    The kubelet fills the NUMA node with the fewest spare CPUs first, from its lowest core up.
    """
    room = {cpu: len(cpus & spare) for cpus in machine.nodes.values() for cpu in cpus}
    cores = (core for core in machine.cores if not core.overlaps(barred))
    return sorted(cores, key=lambda core: (room[core.first], core.first), reverse=True)


def _further_away(
    machine: Machine, pool: Pool, free: Sequence[CpuSet], own: CpuSet, others: CpuSet
) -> list[CpuSet]:
    """Rank the free cores for a pool that has none at home. It shares only if it must."""
    rings = machine.surroundings(pool.domain).farthest_first

    def distance(core: CpuSet) -> int:
        return next(far for far, there in rings if there.overlaps(core))

    unshared = [core for core in free if not core.overlaps(others)]
    return sorted(unshared or free, key=lambda core: (distance(core), not core <= own))


def refuge(machine: Machine, reserved: CpuSet) -> CpuSet:
    """Return the CPUs for a pool that finds no free core."""
    return reserved - machine.isolated or reserved


def cores_with(cores: Iterable[CpuSet], cpus: CpuSet) -> CpuSet:
    return CpuSet.union(core for core in cores if core.overlaps(cpus))


def place(layout: Layout, pool: Pool, reserved: CpuSet) -> Place:
    if pool.cpus <= reserved:
        return "reserved"
    if not pool.cpus <= pool.domain:
        return "far"
    cores = sum(core <= pool.cpus for core in layout.machine.cores)
    return "short" if cores < layout.config.cores_per_pool else "home"
