"""Steers a pod away from nodes that report no room for it. The caller reads the reports.

A report is seconds old and nodes come and go, so the result is only a preference or a warning.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from nodeplugin import names
from nodeplugin.admission.node_index import NodeIndex, NodeSet, PoolKind
from nodeplugin.admission.objects import PREFERRED, Container, Json, Pod
from nodeplugin.apiserver.quantities import quantity
from nodeplugin.placement.annotations import ANY_POOL, PodWishes, Wishes
from nodeplugin.placement.knobs import refusals
from nodeplugin.text import some

MAX_SHUNNED = 100  # each is a clause in the pod's spec


def steered(
    pod: Pod, namespace: str, holders: Sequence[Container], nodes: NodeIndex
) -> dict[str, Json]:
    """Return the pod's affinity, with a preference against nodes where a container would wait.

    `holders` are the containers that ask for a ticket.
    """
    wishes = PodWishes(pod.metadata.annotations, {})
    needs = {
        (wishes.of(each.name), int(quantity(each.resources.limits, names.BUDGET_RESOURCE)))
        for each in holders
    }
    closed = 0
    for need in needs:
        closed |= nodes.everyone & ~_with_room(nodes, namespace, *need)
    own = dict(pod.spec.affinity.get("nodeAffinity", {}))
    if not closed or any(map(_is_ours, own.get(PREFERRED, ()))):  # a webhook can be called twice
        return pod.spec.affinity
    # A clause on a field takes one value.
    clauses = [
        {"key": "metadata.name", "operator": "NotIn", "values": [name]}
        for name in islice(nodes.names(closed), MAX_SHUNNED)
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


def _with_room(nodes: NodeIndex, namespace: str, wishes: Wishes, budget: int) -> NodeSet:
    able = with_pool = 0
    for kind, alike in nodes.kinds.items():
        allowed = kind.allows_exclusive_pools or not wishes.exclusive_pool
        if kind.serves and allowed and not any(refusals(wishes, dict(kind.knobs))):
            able |= alike
    takes_any = not wishes.pools or ANY_POOL in wishes.pools
    for pool in _admitting(nodes, namespace):
        fits = pool.is_open and (not budget or budget <= pool.budget_left)
        if fits and (takes_any or pool.name in wishes.pools):
            with_pool |= nodes.pools[pool]
    return able & with_pool


def _admitting(nodes: NodeIndex, namespace: str) -> Iterator[PoolKind]:
    return (pool for pool in nodes.pools if not pool.namespaces or namespace in pool.namespaces)


def warnings(pod: Pod, namespace: str, askers: Sequence[Container], nodes: NodeIndex) -> list[str]:
    """Return a warning for each annotation that no node can ever satisfy."""
    wishes, found = PodWishes(pod.metadata.annotations, {}), []
    existing = sorted({pool.name for pool in _admitting(nodes, namespace)})
    for own in dict.fromkeys(wishes.of(each.name) for each in askers) if nodes.everyone else ():
        if unknown := [name for name in own.pools if name != ANY_POOL and name not in existing]:
            waits = "" if len(unknown) < len(own.pools) else ", so the pod would wait for good"
            found.append(
                f"{names.PREFIX}pool: no node has a pool {some(unknown)} for this namespace"
                f"{waits}; there are {some(existing, 8) or 'none'}"
            )
        if own.exclusive_pool and not any(kind.allows_exclusive_pools for kind in nodes.kinds):
            found.append(
                f"{names.PREFIX}exclusive-pool: no node has allowExclusivePools: true, "
                "so the pod would wait for good"
            )
    return list(dict.fromkeys(found))
