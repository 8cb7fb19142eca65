"""The limits of a node and its pools, which hold on every road to a pool.

    Road                          What it asks here
    A ticket, a claim, adoption   `why_budget_is_refused`, `why_node_is_full` and `why_no_room`
    A move                        `why_no_room`, with the CPUs that the container has
    The kubelet's correction      `corrected_budget`
    Seats for the scheduler       `room` and `budget_left`

A renamed pool keeps its load, because the ledger counts a container wherever its CPUs are.

There are two exceptions. A seat that the scheduler gave out is honoured for one container at a time
(`by_seat`), and a running container keeps its pool (`IN_OWN_POOL`).
"""

from collections.abc import Set
from typing import NamedTuple

from nodeplugin.config import Config, Pool
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.placement.grant import BUDGET_PER_CPU, Grant, Request
from nodeplugin.placement.ledger import Ledger
from nodeplugin.pools import Layout


class Standing(NamedTuple):
    """What a container has already, and so which limits it need not pass again."""

    on_node: bool = False
    cpus: CpuSet = NO_CPUS  # its shared CPUs
    has_place: bool = False  # in the pool, whatever its cordon and its maxContainers
    has_budget: bool = False  # of the pool


NEWCOMER = Standing()
IN_OWN_POOL = Standing(on_node=True, has_place=True, has_budget=True)  # limits evict nobody


def moving(grant: Grant) -> Standing:
    return Standing(on_node=True, cpus=grant.pool_cpus)


def by_seat(ledger: Ledger, seat: str, budget_is_extra: bool) -> Standing | None:
    """Return a container's standing in the pool of its claim's seat, or None if the seat is taken.

    The scheduler has bound the pod to this node for that seat, so it cannot go elsewhere. But it
    counts the seat once, however many containers use the claim. `budget_is_extra` says that the
    container asks for a budget which the scheduler has not counted with the seat.
    """
    if ledger.is_seated(seat):
        return None
    return Standing(on_node=True, has_place=True, has_budget=not budget_is_extra)


def why_budget_is_refused(config: Config, budget: int) -> str | None:
    if budget > config.max_budget > 0:
        return f"its budget {budget} is over the node's maxBudget {config.max_budget}"
    return None


def why_node_is_full(config: Config, ledger: Ledger) -> str | None:
    if len(ledger) >= config.max_containers:
        return f"the node is full, with maxContainers {config.max_containers}"
    return None


def why_no_room(
    pool: Pool, cordoned: Set[str], ledger: Ledger, request: Request, standing: Standing
) -> str | None:
    """Say why the pool cannot take the container just now, or return None."""
    if pool.name in cordoned and not standing.has_place:
        return "cordoned"
    if not pool.cpus:
        return "no CPUs left"
    if pool.cpus.overlaps(request.exclusive) and not pool.domain:  # one that borrows gives way
        return f"CPU {pool.cpus & request.exclusive} is one of its exclusive CPUs"
    if pool.max_containers or request.budget:
        # One that is on these CPUs already adds nothing to them. If the others that have yet to
        # leave counted against it, no container could move after a pool is split.
        load = (ledger.own_load if pool.cpus.overlaps(standing.cpus) else ledger.load)(pool.name)
        if not standing.has_place and 0 < (pool.max_containers or 0) <= load.containers:
            return f"full, with maxContainers {pool.max_containers}"
        left = _left(pool, load.budget)
        if not standing.has_budget and request.budget > left:
            return f"out of budget, with {left} left and {request.budget} asked"
    if ledger.held_by_others(pool.cpus, request.tenant):
        return "held by another pod or group"
    if request.wishes.exclusive_pool and ledger.used_by_others(pool.cpus, request.tenant):
        return "has other users, and exclusive-pool is set"
    return None


def room(layout: Layout, ledger: Ledger, pool: Pool) -> int:
    """Return how many more containers the pool's own limit lets in, which may be negative."""
    if ledger.held_by_others(pool.cpus, tenant=""):
        return 0
    return layout.capacity(pool) - ledger.load(pool.name).containers


def budget_left(ledger: Ledger, pool: Pool) -> int:
    return _left(pool, ledger.load(pool.name).budget)


def corrected_budget(layout: Layout, ledger: Ledger, grant: Grant, asked: int) -> int:
    """Return as much of a budget as a running container may have in place of its own."""
    own = grant.request.budget
    if asked == own:
        return own
    pools = (layout.by_name.get(name) for name in ledger.pools_under(grant))
    spare = min((budget_left(ledger, pool) for pool in pools if pool), default=0)
    return min(asked, layout.config.max_budget or asked, own + spare)


def _left(pool: Pool, spent: int) -> int:
    return max(BUDGET_PER_CPU * pool.size - spent, 0)
