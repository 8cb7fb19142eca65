"""Foresees what a pod would get on this node, for `explain -f`.

The kubelet has yet to pick the pod's CPUs, so there is an answer for each place that it could pick.
"""

from collections.abc import Callable, Iterator, Sequence, Set

from msgspec import Struct

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.placement.annotations import Wishes
from nodeplugin.placement.decide import Decision, decide
from nodeplugin.placement.grant import Grant, Request
from nodeplugin.placement.ledger import Ledger
from nodeplugin.pools import Layout


class Ask(Struct, frozen=True):
    """One container of a manifest."""

    namespace: str
    pod: str
    container: str
    cpus: int
    wishes: Wishes = Wishes()
    budget: int = 0
    device_nodes: tuple[int, ...] | None = None  # None while its `near` device could be anywhere


class Forecast(Struct, frozen=True):
    place: str  # where the exclusive CPUs are taken to be, and a device that could be anywhere
    request: Request
    decision: Decision


def places(layout: Layout, for_pods: CpuSet, asks: Sequence[Ask]) -> dict[str, CpuSet]:
    """Return the parts of the machine that have room for the pod, or else the whole machine."""
    by_cache = any("l3" in (ask.wishes.preferred, ask.wishes.required) for ask in asks)
    domains = layout.machine.domains
    needed = sum(ask.cpus for ask in asks)
    for level in (domains["l3"] if by_cache else {}, domains["numa"], {"the node": for_pods}):
        if fit := {
            n: cpus & for_pods for n, cpus in level.items() if len(cpus & for_pods) >= needed
        }:
            return fit
    return {}


def foresee(
    layout: Layout,
    cordoned: Set[str],
    ledger: Ledger,
    last_pool: Callable[[str], str | None],
    asks: Sequence[Ask],
    place: tuple[str, CpuSet],
) -> Iterator[Forecast]:
    """Decide for each container in turn. Each sees the grants of those before it, as on a node."""
    ledger = ledger.copy()
    name, cpus = place
    free = [cpu for core in layout.machine.cores for cpu in core & cpus]
    for ask in asks:
        exclusive, free = CpuSet.of(free[: ask.cpus]), free[ask.cpus :]
        request = Request(
            container_id=f"forecast/{ask.container}",
            namespace=ask.namespace,
            pod=ask.pod,
            pod_uid="forecast",
            container=ask.container,
            exclusive=exclusive,
            wishes=ask.wishes,
            budget=ask.budget or layout.config.default_budget,
            device_cpus=_device_cpus(layout, ask, exclusive),
        )
        decision = decide(layout, cordoned, ledger, request, last_pool(request.sticky_key))
        if decision.pool:
            ledger.put(Grant(request, decision.pool.name, decision.pool.cpus))
        yield Forecast(name, request, decision)


def _device_cpus(layout: Layout, ask: Ask, exclusive: CpuSet) -> CpuSet:
    machine = layout.machine
    if not ask.wishes.near:
        return NO_CPUS
    if ask.device_nodes is None or (ask.device_nodes and len(machine.nodes) == 1):
        return machine.span("numa", exclusive)
    return CpuSet.union(machine.nodes.get(node, NO_CPUS) for node in ask.device_nodes)
