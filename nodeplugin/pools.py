"""The pools that a config gives on one machine."""

from dataclasses import dataclass, replace
from functools import cached_property

from nodeplugin.config import Config, Pool
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.errors import BadInputError
from nodeplugin.text import quote
from nodeplugin.topology import Machine


@dataclass(frozen=True)
class Layout:
    machine: Machine
    config: Config
    pools: tuple[Pool, ...]

    @cached_property
    def cpus(self) -> CpuSet:
        return CpuSet.union(pool.cpus for pool in self.pools)

    @property
    def named_cpus(self) -> CpuSet:
        """With those that a split left out, as an offline CPU has no place in the machine."""
        return self.cpus | self.config.shared_cpus

    @property
    def tickets(self) -> int:
        """How many containers the pools can take together."""
        return min(self.config.max_containers, sum(map(self.capacity, self.pools)))

    def capacity(self, pool: Pool) -> int:
        return pool.max_containers or self.config.max_containers

    def without(self, cpus: CpuSet) -> "Layout":
        """Pools keep their names, even when nothing is left of them."""
        return replace(self, pools=tuple(replace(p, cpus=p.cpus - cpus) for p in self.pools))


def resolve_layout(config: Config, machine: Machine, may_be_offline: CpuSet = NO_CPUS) -> Layout:
    """`may_be_offline` names CPUs that were in a pool before they went offline."""
    lists = {f"pool {quote(pool.name)} cpus": pool.cpus for pool in config.pools}
    lists |= {"sharedCpus": config.shared_cpus, "reservedCpus": config.reserved_cpus}
    faults = []
    for key, cpus in lists.items():
        missing = cpus - machine.online - may_be_offline
        if offline := missing & machine.offline:
            faults.append(
                f"{key} {quote(cpus)} includes offline CPU {offline}; remove it or bring it online"
            )
        if absent := missing - machine.offline:
            faults.append(
                f"{key} {quote(cpus)} includes CPU {absent}, which this machine does not have; "
                f"choose from {machine.online}"
            )
    if faults:
        raise BadInputError("\n".join(faults))
    return Layout(machine, config, config.pools or _split(config, machine))


def _split(config: Config, machine: Machine) -> tuple[Pool, ...]:
    shared = config.shared_cpus
    if config.split_by == "none":
        return (Pool("default", shared),)
    domains = machine.domains[config.split_by]
    if outside := shared & machine.online - CpuSet.union(domains.values()):
        raise BadInputError(
            f"splitBy {quote(config.split_by)}: this machine shows no such level for CPU "
            f"{outside}; use numa, socket or none"
        )
    return tuple(Pool(name, cpus & shared) for name, cpus in domains.items() if cpus & shared)
