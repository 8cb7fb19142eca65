"""The cost of one placement decision."""

import timeit

from nodeplugin.config import Config
from nodeplugin.cpuset import CpuSet
from nodeplugin.placement.annotations import Wishes
from nodeplugin.placement.decide import decide
from nodeplugin.placement.grant import Grant, Request
from nodeplugin.placement.ledger import Ledger
from nodeplugin.pools import resolve_layout
from tests.benchmarks.figures import Figure
from tests.machines import build_machine


def decision():
    """Time one decision on 512 CPUs and 64 pools, with 1,000 containers against 100."""
    machine = build_machine(sockets=4, nodes=2, caches=8, cores=4, threads=2)
    shared = CpuSet.of(cache.first for cache in machine.l3)
    layout = resolve_layout(Config(shared, "l3", max_containers=2000), machine)
    free = list(machine.online - shared)

    def request(number):
        name, cpu = f"c{number}", CpuSet.of([free[number % len(free)]])
        return Request(name, "ran", name, name, "app", cpu, Wishes(group=f"g{number % 80}"), 1)

    def cost_with(count):
        ledger = Ledger()
        for number in range(count):
            pool = decide(layout, set(), ledger, request(number)).pool
            ledger.put(Grant(request(number), pool.name, pool.cpus))
        asked = request(5000)
        return lambda: timeit.timeit(lambda: decide(layout, set(), ledger, asked), number=50) / 50

    costs = cost_with(100), cost_with(1000)
    rounds = [[cost() for cost in costs] for _ in range(20)]
    few, many = (min(samples) * 1e6 for samples in zip(*rounds, strict=True))
    detail = f"{many:.0f} against {few:.0f} us"
    yield Figure("Decision, 1,000 containers against 100", many / few, "x", detail, at_most=2)
