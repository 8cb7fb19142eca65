"""Steers a pod away from nodes that report no room for it. The caller reads the reports.

A report is seconds old and nodes come and go, so the result is only a preference or a warning.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nodeplugin import names
from nodeplugin.admission.objects import PREFERRED, Container, Json, Pod
from nodeplugin.apiserver.fleet import PoolStatus
from nodeplugin.apiserver.quantities import quantity
from nodeplugin.placement.annotations import ANY_POOL, PodWishes, Wishes
from nodeplugin.placement.knobs import Offers, refusals
from nodeplugin.text import some

MAX_SHUNNED = 100  # each is a clause in the pod's spec


class NodeReport(NamedTuple):
    name: str
    serves: bool  # its daemon is alive and ready
    pools: tuple[PoolStatus, ...]
    allows_exclusive_pools: bool
    knobs: Offers = {}  # noqa: RUF012
    runtime: str = ""
    cpu_multiple: int = 1


def steered(
    pod: Pod, namespace: str, holders: Sequence[Container], nodes: Sequence[NodeReport]
) -> dict[str, Json]:
    """Return the pod's affinity, with a preference against nodes where a container would wait.

    `holders` are the containers that ask for a ticket.
    """
    wishes = PodWishes(pod.metadata.annotations, {})
    needs = {
        (wishes.of(each.name), int(quantity(each.resources.limits, names.BUDGET_RESOURCE)))
        for each in holders
    }
    closed = [n.name for n in nodes if not all(_has_room(n, namespace, *need) for need in needs)]
    own = dict(pod.spec.affinity.get("nodeAffinity", {}))
    if not closed or any(map(_is_ours, own.get(PREFERRED, ()))):  # a webhook can be called twice
        return pod.spec.affinity
    # A clause on a field takes one value.
    clauses = [
        {"key": "metadata.name", "operator": "NotIn", "values": [n]} for n in closed[:MAX_SHUNNED]
    ]
    own[PREFERRED] = [
        *own.get(PREFERRED, ()),
        {"weight": 100, "preference": {"matchFields": clauses}},
    ]
    return pod.spec.affinity | {"nodeAffinity": own}


def _is_ours(term: Json) -> bool:
    fields = term.get("preference", {}).get("matchFields", ())
    return (
        term.get("weight") == 100
        and bool(fields)
        and all(f.get("operator") == "NotIn" for f in fields)
    )


def _has_room(node: NodeReport, namespace: str, wishes: Wishes, budget: int) -> bool:
    def is_open(pool: PoolStatus) -> bool:
        has_room = pool.containers < pool.max_containers and not pool.cordoned_by
        return has_room and (not budget or budget <= pool.budget_total - pool.budget_used)

    allowed = node.allows_exclusive_pools or not wishes.exclusive_pool
    allowed = allowed and not any(refusals(wishes, node.knobs))
    return node.serves and allowed and any(map(is_open, _usable(node, namespace, wishes)))


def _usable(node: NodeReport, namespace: str, wishes: Wishes) -> Iterator[PoolStatus]:
    takes_any = not wishes.pools or ANY_POOL in wishes.pools
    for pool in node.pools:
        admits = not pool.namespaces or namespace in pool.namespaces
        if pool.cpus and admits and (takes_any or pool.name in wishes.pools):
            yield pool


def warnings(
    pod: Pod, namespace: str, askers: Sequence[Container], nodes: Sequence[NodeReport]
) -> list[str]:
    """Return a warning for each annotation that no node can ever satisfy."""
    wishes, found = PodWishes(pod.metadata.annotations, {}), []
    existing = sorted({pool.name for node in nodes for pool in _usable(node, namespace, Wishes())})
    for own in dict.fromkeys(wishes.of(each.name) for each in askers) if nodes else ():
        if unknown := [name for name in own.pools if name != ANY_POOL and name not in existing]:
            waits = "" if len(unknown) < len(own.pools) else ", so the pod would wait for good"
            found.append(
                f"{names.PREFIX}pool: no node has a pool {some(unknown)} for this namespace"
                f"{waits}; there are {some(existing, 8) or 'none'}"
            )
        if own.exclusive_pool and not any(node.allows_exclusive_pools for node in nodes):
            found.append(
                f"{names.PREFIX}exclusive-pool: no node has allowExclusivePools: true, "
                "so the pod would wait for good"
            )
    return list(dict.fromkeys(found))
