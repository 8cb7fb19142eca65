"""Chooses which cores go to the system, and which to the pools."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Literal

from nodeplugin.config import Pool
from nodeplugin.config.system_cores import core_cost
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.errors import BadInputError
from nodeplugin.text import plural
from nodeplugin.topology import LEVELS, Level, Machine

Split = Level | Literal["machine"]
SPLITS: tuple[Split, ...] = (*LEVELS, "machine")


@dataclass(frozen=True, slots=True)
class CoreRequest:
    system_cores: int
    split: Split
    cores_per_pool: int

    def __str__(self) -> str:
        per = f"{self.split}={self.cores_per_pool}"
        return f"--system-cores {self.system_cores} --shared-cores-per {per}"


@dataclass(frozen=True, slots=True)
class Plan:
    machine: Machine
    request: CoreRequest
    system: CpuSet
    pools: tuple[Pool, ...]

    @property
    def shared(self) -> CpuSet:
        return CpuSet.union(pool.cpus for pool in self.pools)

    @property
    def reserved(self) -> CpuSet:
        return self.system | self.shared

    @property
    def exclusive(self) -> CpuSet:
        return self.machine.online - self.reserved

    @property
    def split_by(self) -> str:
        """The level at which the pools are split, as the config's `splitBy` spells it."""
        return "none" if self.request.split == "machine" else self.request.split

    def cores(self, cpus: CpuSet) -> int:
        return sum(1 for core in self.machine.cores if core & cpus)

    def cores_saved(self, pods: int) -> int:
        """Count the cores that the pools save, compared with one more whole core in each pod.

        The result is negative if the pools take more cores than there are pods.
        """
        if pods > (room := self.cores(self.exclusive)):
            raise BadInputError(
                f"--pods {pods} does not fit: this layout leaves {plural(room, 'core')} "
                f"for pods, so --pods {room} is the most"
            )
        return pods - self.cores(self.shared)


def propose(machine: Machine, efficient: CpuSet, request: CoreRequest) -> Plan:
    if obstacle := _obstacle(machine, request):
        raise BadInputError(f"{request} does not fit: {obstacle}\n{_what_fits(machine, request)}")

    cost = partial(core_cost, machine, efficient)
    per_pool = request.cores_per_pool
    usable = {
        name: sorted(cores, key=cost) for name, cores in _usable(machine, request.split).items()
    }
    socket = {name: machine.span("socket", cores[0]) for name, cores in usable.items()}
    in_domain, in_socket = Counter[str](), Counter[CpuSet]()

    def burden(name: str) -> tuple[object, ...]:
        """Rank a domain as the place for one more system core.

        The lowest rank is best. Spreading the system's cores leaves each socket about as many for
        pods.
        """
        taken = per_pool + in_domain[name]
        is_last = taken + 1 == len(usable[name])
        return is_last, cost(usable[name][taken]), in_socket[socket[name]], in_domain[name]

    for _ in range(request.system_cores):
        name = min((n for n in usable if per_pool + in_domain[n] < len(usable[n])), key=burden)
        in_domain[name] += 1
        in_socket[socket[name]] += 1

    system, pools = NO_CPUS, []
    for name, cores in usable.items():
        # The pool has first call on the cheap cores; among equals the system gets the lowest ids.
        taken = sorted(cores[: per_pool + in_domain[name]], key=cost, reverse=True)
        system |= CpuSet.union(taken[: in_domain[name]])
        pools.append(Pool(name, CpuSet.union(taken[in_domain[name] :])))
    return Plan(machine, request, system, tuple(pools))


def _usable(machine: Machine, split: Split) -> dict[str, list[CpuSet]]:
    """Return the cores that each pool could take, by the pool's name.

    Isolated CPUs are left out, as the scheduler does not spread threads over them.
    """
    domains = {"default": machine.online} if split == "machine" else machine.domains[split]
    return {
        name: [core for core in machine.cores if core <= cpus - machine.isolated]
        for name, cpus in domains.items()
    }


def _most_system_cores(machine: Machine, split: Split, per_pool: int) -> int:
    usable = _usable(machine, split)
    if not usable or any(len(cores) < per_pool for cores in usable.values()):
        return 0
    available = min(sum(map(len, usable.values())), len(machine.cores) - 1)  # one is for a pod
    return available - per_pool * len(usable)


def _obstacle(machine: Machine, request: CoreRequest) -> str | None:
    if request.system_cores <= _most_system_cores(machine, request.split, request.cores_per_pool):
        return None
    usable = _usable(machine, request.split)
    if not usable:
        return f"this machine shows no {request.split} level"
    outside = f" outside isolcpus {machine.isolated}" if machine.isolated else ""
    smallest = min(usable, key=lambda name: len(usable[name]))
    if len(usable[smallest]) < request.cores_per_pool:
        where = "the machine" if request.split == "machine" else smallest
        return f"{where} has {plural(len(usable[smallest]), 'core')}{outside}"
    needed = request.system_cores + request.cores_per_pool * len(usable)
    return (
        f"the system and {plural(len(usable), 'pool')} take {needed} cores and a pod needs one "
        f"more, but the machine has {plural(sum(map(len, usable.values())), 'core')}{outside}"
    )


def _what_fits(machine: Machine, request: CoreRequest) -> str:
    """Suggest the nearest requests that fit the machine.

    They have fewer system cores or smaller pools, or failing that fewer pools.
    """
    for split in SPLITS[SPLITS.index(request.split) :]:
        sizes = range(min(request.cores_per_pool, len(machine.cores)), 0, -1)
        options = [
            CoreRequest(min(request.system_cores, most), split, size)
            for size in sizes
            if (most := _most_system_cores(machine, split, size)) > 0
        ]
        if options:
            most_system = max(options, key=lambda option: option.system_cores)
            nearest = dict.fromkeys((options[0], most_system))
            return "\n".join(f"this would fit: {option}" for option in nearest)
    free = machine.online - machine.isolated or machine.online
    return (
        "no layout exists: the system and a pool each need a core outside isolcpus, and a pod a "
        f"third; for a trial, sharedCpus: {free.first} lets the pool share the system's CPU"
    )
