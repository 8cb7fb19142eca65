"""Sizes the pools that the containers' housekeeping needs."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from nodeplugin.advice.observed import NodeCpus
from nodeplugin.cpuset import CpuSet
from nodeplugin.errors import BadInputError
from nodeplugin.planning.cores import CoreRequest, Split, propose

_FILL_PERCENT = 70  # of each CPU; a fuller pool makes its threads queue


class PoolSize(NamedTuple):
    cpus: int
    flags: tuple[str, ...]  # of `plan`; there are none if no layout fits
    note: str = ""


def size(node: NodeCpus, budgets: Mapping[CpuSet, int], gain: int) -> PoolSize:
    """Choose a pool on each NUMA node if that costs less than `gain`, and otherwise one pool.

    `budgets` are by each container's exclusive CPUs.
    """
    homes, by_home = node.machine.nodes, Counter[int]()
    for exclusive, budget in budgets.items():
        by_home[max(homes, key=lambda home: len(homes[home] & exclusive))] += budget
    single = _sized(node, "machine", by_home.total())
    if len(homes) == 1 or not budgets:
        return single
    local = _sized(node, "numa", max(by_home.values()))
    if local.flags and local.cpus < gain:
        cheaper = (
            f"One pool for all NUMA nodes would take {single.cpus}, and be far from some pods."
        )
        return local._replace(note=cheaper if single.cpus < local.cpus else "")
    if local.flags and single.flags and single.cpus < gain:
        far = "so this is one pool, which is far from some pods"
        return single._replace(
            note=f"A pool on each NUMA node would take {local.cpus} CPUs, {far}."
        )
    return single


def _sized(node: NodeCpus, split: Split, budget: int) -> PoolSize:
    machine, system = node.machine, node.reserved - node.pools
    wanted = max(1, math.ceil(budget / _FILL_PERCENT))
    system_cores = max(1, sum(core.overlaps(system) for core in machine.cores))
    width = max(map(len, machine.cores))
    cores = math.ceil(wanted / width)
    while True:  # a pool takes the cheapest cores, which may have fewer threads than others
        request = CoreRequest(system_cores, split, cores)
        try:
            plan = propose(machine, node.efficient, request)
        except BadInputError:
            note = "This machine is too small for the system, that pool and a pod."
            return PoolSize(math.ceil(wanted / width) * width, (), note)
        if all(len(pool.cpus) >= wanted for pool in plan.pools):
            return PoolSize(len(plan.shared), tuple(str(request).split()))
        cores += 1
