"""Adds the containers up, and says whether pools would pay on the node."""

from collections import defaultdict
from collections.abc import Sequence

from nodeplugin.advice import container, pool
from nodeplugin.advice.container import Need
from nodeplugin.advice.demand import PERCENTILE
from nodeplugin.advice.observed import ContainerUse, NodeCpus
from nodeplugin.advice.report import Advice, LeftOut
from nodeplugin.advice.roles import Roles
from nodeplugin.text import plural


def judge(
    node: NodeCpus, seen: Sequence[ContainerUse], seconds: float, left_out: Sequence[LeftOut]
) -> Advice:
    needs = {roles: container.need(roles, node) for roles in map(Roles, seen)}
    _keep_what_pods_hold(needs, node.multiple)
    advised = {roles: container.advise(roles, need, node) for roles, need in needs.items()}
    freed = sum(each.cpus - each.suggested_cpus for each in advised.values())
    by_pool = sum(need.without_pool - need.cpus for need in needs.values())
    mixed = [roles for roles, each in advised.items() if each.mixed]
    # Without its pool, a container whose hot threads fill its CPUs would need another.
    saved = node.multiple * sum(advised[roles].cpus == roles.hot_cpus for roles in mixed)
    budgets = {
        roles.seen.subject.exclusive: max(each.budget, each.present_budget or 0)
        for roles, each in advised.items()
        if each.uses_pool
    }
    pools = pool.size(node, budgets, by_pool + saved)
    adopt = by_pool + saved > pools.cpus and bool(pools.flags)
    if mixed:
        verdict = _once_adopted(node, saved, by_pool, pools.cpus)
    else:
        verdict = _before_adoption(adopt, by_pool, freed - by_pool, pools.cpus)
    return Advice(
        seconds=round(seconds, 1),
        containers=sorted(advised.values(), key=lambda each: each.name),
        freed_cpus=freed,
        pool_cpus=pools.cpus,
        net_cpus=freed - pools.cpus,
        freed_without_pool=freed - by_pool,
        adopt=adopt,
        verdict=verdict,
        plan_flags=pools.flags,
        percentile=PERCENTILE,
        window_seconds=round(seconds / len(seen[0].short_lived), 2),
        cpu_multiple=node.multiple,
        left_out=left_out,
        notes=[*node.notes, *filter(None, [pools.note])],
    )


def _keep_what_pods_hold(needs: dict[Roles, Need], multiple: int) -> None:
    """Take back what a pod would hold in any case, as giving that up frees nothing."""
    pods = defaultdict(list)
    for roles in needs:
        pods[roles.seen.subject.namespace, roles.seen.subject.pod].append(roles)
    for members in pods.values():
        floor = members[0].seen.subject.pod_floor
        reason = (
            f"Its pod holds {plural(floor, 'CPU')} for an init container or by its own resources. "
            "Lower that first, and ask again."
        )
        for roles in members:
            short = container.round_up(floor - sum(needs[each].cpus for each in members), multiple)
            most = len(roles.seen.subject.exclusive)
            needs[roles] = needs[roles].at_least(min(most, needs[roles].cpus + short), reason)


def _before_adoption(adopt: bool, by_pool: int, without: int, cost: int) -> str:
    sums = f"a pool takes {plural(cost, 'CPU')} and frees {by_pool}"
    verdict = f"Pools pay here: {sums}." if adopt else f"Do not adopt pools here: {sums}."
    if without:
        verdict += f" Lower requests alone free {without}{' more' * adopt}, with no pool."
    return verdict


def _once_adopted(node: NodeCpus, saved: int, by_pool: int, cost: int) -> str:
    has = f", and the node's pools have {len(node.pools)}" if node.pools else ""
    pays = "pay" if saved + by_pool > cost else "do not pay"
    return (
        f"Pools are in use here, and {pays}: they save {plural(saved, 'CPU')} now, and could free "
        f"{by_pool} more. The housekeeping needs {plural(cost, 'CPU')}{has}."
    )
