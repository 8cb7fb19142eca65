"""Builds the pod affinity that keeps a group on one node. The caller looks up the members.

Each member gets an id, and an affinity for every member except those *left behind* on a node that
takes no pods. While that affinity selects no running pod, the scheduler lets a pod that matches its
own selector go anywhere, and the rest follow it. So replicas of the webhook need no shared state,
and pods that are admitted at the same moment find each other even if they saw different members.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from nodeplugin import names
from nodeplugin.admission.objects import PREFERRED, REQUIRED, Container, Json, Node, Pod
from nodeplugin.errors import BadInputError
from nodeplugin.placement.annotations import PodWishes

MEMBER_LABEL = names.PREFIX + "member"

_LABEL_VALUE = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_MODES = ("preferred", "required", "isolate")  # weakest first
_HOSTNAME = "kubernetes.io/hostname"
_NAMESPACE = "kubernetes.io/metadata.name"


@dataclass(frozen=True, slots=True)
class Membership:
    namespace: str
    group: str
    mode: str

    @property
    def is_binding(self) -> bool:
        return self.mode != "preferred"


def membership(pod: Pod, namespace: str, askers: Sequence[Container]) -> Membership | None:
    """Return the group that the pod joins, or None if it is in no group.

    A bad label or annotation also gives None, since validation will refuse the pod.
    """
    group = pod.metadata.labels.get(names.GROUP_LABEL, "")
    mode = _mode(pod, askers)
    # The API server checks labels only after mutation, and this one goes into a query.
    if mode and re.fullmatch(_LABEL_VALUE, group):
        return Membership(namespace, group, mode)
    return None


def patch(
    pod: Pod,
    joins: Membership,
    fresh_id: str,
    members: Sequence[Pod],
    nodes: Mapping[str, Node | None],
) -> list[Json]:
    """Return the JSON patch that gives a member its id and its affinity, if it lacks them."""
    operations: list[Json] = []
    # A copy of a member's manifest must not share its id, or it could shun itself.
    if _id(pod) in {"", *map(_id, members), *_shunned_by(members)}:
        path = f"/metadata/labels/{MEMBER_LABEL.replace('/', '~1')}"
        operations.append({"op": "add", "path": path, "value": fresh_id})
    affinity = _affinity(pod, joins, _left_behind(members, nodes))
    if affinity != pod.spec.affinity:
        operations.append({"op": "add", "path": "/spec/affinity", "value": affinity})
    return operations


def warnings(pod: Pod, askers: Sequence[Container]) -> list[str]:
    if _mode(pod, askers) not in ("required", "isolate"):
        return []
    if not pod.metadata.labels.get(names.GROUP_LABEL):
        return [f"{names.PREFIX}coschedule does nothing without the label {names.GROUP_LABEL}"]
    if any(not _member_clauses(term) for term in _terms(pod, "podAffinity", REQUIRED)):
        return [
            "the scheduler needs one pod to match all required podAffinity terms, so this pod "
            "stays Pending unless a member of its group matches its own terms too"
        ]
    return []


def _mode(pod: Pod, askers: Sequence[Container]) -> str | None:
    """Return the strictest mode that any container asks for, since a pod is scheduled whole."""
    wishes = PodWishes(pod.metadata.annotations, {})
    try:
        modes = [wishes.of(container.name).coschedule for container in askers]
    except BadInputError:
        return None
    return max(modes, key=_MODES.index, default=None)


def _id(pod: Pod) -> str:
    return pod.metadata.labels.get(MEMBER_LABEL, "")


def _left_behind(members: Sequence[Pod], nodes: Mapping[str, Node | None]) -> frozenset[str]:
    """Return the ids of the members that a new member must not follow."""
    # A member stays left behind after an uncordon, or the group would be pulled two ways.
    earlier = _shunned_by(members)
    return frozenset(
        _id(member)
        for member in members
        if _id(member) in earlier
        or (member.spec.node_name and not _takes_pods(nodes[member.spec.node_name]))
    )


def _takes_pods(node: Node | None) -> bool:
    if node is None or node.spec.unschedulable:
        return False
    return all(entry.status == "True" for entry in node.status.conditions if entry.type == "Ready")


def _shunned_by(members: Iterable[Pod]) -> set[str]:
    return {
        value
        for member in members
        for term in _terms(member, "podAffinity", REQUIRED)
        for clause in _member_clauses(term)
        for value in clause.get("values", ())
    }


def _affinity(pod: Pod, joins: Membership, shunned: frozenset[str]) -> dict[str, Json]:
    """Return the pod's affinity with our terms, which replace any that an earlier pass left."""
    near = dict(pod.spec.affinity.get("podAffinity", {}))
    for strength in (REQUIRED, PREFERRED):
        own = [term for term in near.pop(strength, ()) if not _member_clauses(term)]
        if own:
            near[strength] = own
    clauses = [_clause(names.GROUP_LABEL, "In", joins.group), _clause(MEMBER_LABEL, "Exists")]
    if shunned:
        clauses.append(_clause(MEMBER_LABEL, "NotIn", *sorted(shunned)))
    if joins.is_binding:
        near.setdefault(REQUIRED, []).append(_same_node(*clauses))
    else:
        preference = {"weight": 100, "podAffinityTerm": _same_node(*clauses)}
        near.setdefault(PREFERRED, []).append(preference)
    affinity = pod.spec.affinity | {"podAffinity": near}
    if joins.mode == "isolate":
        own = _terms(pod, "podAntiAffinity", REQUIRED)
        terms = [*own, *(term for term in _other_groups(joins) if term not in own)]
        affinity["podAntiAffinity"] = affinity.get("podAntiAffinity", {}) | {REQUIRED: terms}
    return affinity


def _other_groups(joins: Membership) -> list[Json]:
    """Return terms that select groups of another name, and this name in other namespaces."""
    label = names.GROUP_LABEL
    # The scheduler also tries this on an empty set of labels, which NotIn alone would match.
    elsewhere = [_clause(_NAMESPACE, "Exists"), _clause(_NAMESPACE, "NotIn", joins.namespace)]
    return [
        _same_node(_clause(label, "Exists"), _clause(label, "NotIn", joins.group))
        | {"namespaceSelector": {}},
        _same_node(_clause(label, "In", joins.group))
        | {"namespaceSelector": {"matchExpressions": elsewhere}},
    ]


def _terms(pod: Pod, kind: str, strength: str) -> list[Json]:
    return list(pod.spec.affinity.get(kind, {}).get(strength, ()))


def _member_clauses(term: Json) -> list[Json]:
    """Return a term's clauses on the member label. Only the terms that we add have any."""
    selector = term.get("podAffinityTerm", term).get("labelSelector", {})
    return [c for c in selector.get("matchExpressions", ()) if c.get("key") == MEMBER_LABEL]


def _same_node(*clauses: Json) -> Json:
    return {"labelSelector": {"matchExpressions": list(clauses)}, "topologyKey": _HOSTNAME}


def _clause(key: str, operator: str, *values: str) -> Json:
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})
