"""The rules by which a pod is refused. They are pure: the caller does the lookups."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from nodeplugin import names
from nodeplugin.admission.claims import (
    UNUSED,
    Claimants,
    class_resources,
    may_claim,
    why_not_one_seat,
)
from nodeplugin.admission.coschedule import MEMBER_LABEL
from nodeplugin.admission.objects import Container, Namespace, Node, Pod
from nodeplugin.apiserver.quantities import quantity
from nodeplugin.config.kubelet.keys import Version
from nodeplugin.placement import crio, eligibility, knobs
from nodeplugin.placement.annotations import PodWishes, Wishes, unknown_keys
from nodeplugin.text import first_faults, quote, shorten, some

NAMESPACE_ANNOTATION = "workload.mixedcpus.openshift.io/allowed"

# Any other value denies, so that no misspelt "false" opens a namespace. OpenShift looks only for
# the key, so a namespace that was set up for it may have the empty value.
_ALLOWING = ("true", "", "yes", "on", "1", "enabled")
_ASK_FOR_ONE = "ask for 1, which grants a whole pool"
_MAX_NAME = 63  # of a container or a namespace, in Kubernetes
_OUR_VARIABLES = (*names.EXCLUSIVE_VARIABLES, *names.SHARED_VARIABLES, names.PROTOTYPE_VARIABLE)
_REFERENCE = re.compile(rf"\$\$|\$\(({'|'.join(_OUR_VARIABLES)})\)")  # $$ is an escaped $


@dataclass(frozen=True, slots=True)
class WebhookSettings:
    tickets: tuple[str, ...] = names.DEFAULT_RESOURCES
    any_namespace: bool = False
    claimants: Claimants = field(default_factory=dict)  # set for each pod
    knobs: tuple[str, ...] | None = None  # the knobs that the daemons allow; None if unknown
    pod_level_resources: bool = False  # whether pods that have them still get exclusive CPUs

    @property
    def resources(self) -> tuple[str, ...]:
        return (*self.tickets, names.BUDGET_RESOURCE)

    def askers(self, pod: Pod) -> list[Container]:
        return [
            c
            for c in pod.all_containers
            if c.asks_for(self.resources) or c.name in self.claimants or class_resources(c)
        ]


class NodeTraits(NamedTuple):
    """The facts that the rules need and that differ from node to node."""

    offers: knobs.Offers
    runtime: str = ""
    cpu_multiple: int = 1
    runtime_version: Version | None = None


def spec_faults(pod: Pod, settings: WebhookSettings) -> list[str]:
    """Return the first faults in the pod itself. A pod that asks for no shared CPUs has none."""
    askers = settings.askers(pod)
    unused = [
        f"claim {quote(claim, _MAX_NAME)} takes a seat that no container uses; name it in a "
        "container's resources.claims, or remove the request"
        for claim in dict.fromkeys(each.claim for each in settings.claimants.get(UNUSED, ()))
    ]
    if not askers:
        return first_faults(unused)
    faults = first_faults(chain(_spec_faults(pod, settings, askers), unused))
    return faults + [_about(askers, rule) for rule in unknown_keys(pod.metadata.annotations)]


def namespace_faults(
    pod: Pod, settings: WebhookSettings, name: str, namespace: Namespace | None
) -> list[str]:
    value = namespace.metadata.annotations.get(NAMESPACE_ANNOTATION) if namespace else None
    if value is not None and value.strip().lower() in _ALLOWING:
        return []
    why, flag = (f", as its annotation is {quote(value)}", " --overwrite") if value else ("", "")
    rule = (
        f"namespace {quote(name)} does not allow shared CPUs{why}; an administrator can run "
        f"kubectl annotate namespace {shorten(name, _MAX_NAME)} {NAMESPACE_ANNOTATION}=true{flag}"
    )
    return [_about(settings.askers(pod), rule)]


def node_faults(pod: Pod, settings: WebhookSettings, node: Node | None) -> list[str]:
    """Return a fault for each resource that the node in `spec.nodeName` does not offer.

    Such a pod skips the scheduler, and the kubelet would start it without an unknown resource.
    """
    offered = node.status.allocatable if node else {}
    return first_faults(
        _about(
            [container],
            f"spec.nodeName {quote(pod.spec.node_name)} names "
            f"{'a node that does not offer' if node else 'no node, so nothing offers'} {resource}; "
            "run nodeplugin there, or remove spec.nodeName",
        )
        for container in settings.askers(pod)
        for resource in container.asks_for(settings.resources)
        if not quantity(offered, resource)
    )


def local_faults(pod: Pod, settings: WebhookSettings, nodes: Sequence[NodeTraits]) -> list[str]:
    """Return why the pod would be refused on all of these nodes, or nothing if one takes it.

    The faults are those of the node with the fewest. The pod must have passed `spec_faults`.
    """
    wishes = PodWishes(pod.metadata.annotations, {})
    askers = [(each, wishes.of(each.name)) for each in settings.askers(pod)]
    alike = {(tuple(node.offers.items()), *node[1:]): node for node in nodes}
    by_node = (first_faults(_local_faults(pod, askers, node)) for node in alike.values())
    return min(by_node, key=len, default=[])


def _local_faults(
    pod: Pod, askers: list[tuple[Container, Wishes]], node: NodeTraits
) -> Iterator[str]:
    annotations = pod.metadata.annotations if node.runtime == "cri-o" else {}
    is_hooked = crio.runs_hook(node.runtime_version, pod.spec.runtime_class_name)
    for container, wishes in askers:
        if not (is_hooked and crio.is_asked(annotations, container.name)):
            features = crio.features(annotations, container.name, node.runtime_version)
            refusals = knobs.refusals(wishes, crio.offers_beside(features, wishes, node.offers))
            for rule in filter(None, (crio.refusal(features), *refusals)):
                yield _about([container], rule)
    for container in pod.all_containers if askers and node.cpu_multiple > 1 else ():
        cpus = quantity(container.resources.limits, "cpu")
        if cpus == int(cpus) and int(cpus) % node.cpu_multiple:
            yield _about([container], eligibility.split_core(int(cpus), node.cpu_multiple))


def unexpanded_variables(pod: Pod, settings: WebhookSettings) -> list[str]:
    """Return a warning for each container that writes one of our variables as $(NAME).

    The kubelet expands $(NAME) before the runtime has asked the daemon for the variables.
    """
    warnings = []
    for container in settings.askers(pod):
        texts = (*container.command, *container.args, *(each.value for each in container.env))
        named = {name for text in texts for name in _REFERENCE.findall(text) if name}
        if unknown := sorted(named - {each.name for each in container.env}):
            rule = (
                f"$({unknown[0]}) reaches the program as that very text; pin threads by name with "
                f"{names.PREFIX}pin, let a shell expand ${unknown[0]}, or read {names.TICKET_MOUNT}"
            )
            warnings.append(_about([container], rule))
    return first_faults(warnings)


def _spec_faults(pod: Pod, settings: WebhookSettings, askers: list[Container]) -> Iterator[str]:
    ordinary_inits = {c.name for c in pod.spec.init_containers if c.restart_policy != "Always"}
    for container in askers:
        for rule in _container_faults(container, settings, container.name in ordinary_inits):
            yield _about([container], rule)
        if pod.spec.node_name and (classes := class_resources(container)):
            rule = f"only the scheduler makes the claim for {min(classes)}; remove spec.nodeName"
            yield _about([container], rule)
    # Pod-level resources decide the QoS class, so the containers' own no longer say anything.
    if pod.spec.resources.limits or pod.spec.resources.requests:
        if not settings.pod_level_resources:
            yield _about(askers, eligibility.POD_LEVEL_RESOURCES)
    elif loose := [container for container in pod.all_containers if not _guaranteed(container)]:
        yield _about(askers, f"{eligibility.NOT_GUARANTEED} (fix {_named(loose)})")
    yield from _value_faults(pod)
    named = _named(askers)
    yield from (f"{named}: {rule}" for rule in _key_faults(pod))


def _container_faults(
    container: Container, settings: WebhookSettings, ordinary_init: bool
) -> Iterator[str]:
    limits = container.resources.limits
    held = container.asks_for(settings.tickets)
    if not (held or may_claim(container)):  # a claim may be ours under another class
        yield eligibility.BUDGET_WITHOUT_TICKET
        return
    claimed = settings.claimants.get(container.name, ())
    classes = class_resources(container)
    ways = [*(["a claim"] if claimed else []), *classes, *held[:1]]
    if len(ways) > 1:
        yield f"it asks with {' and with '.join(ways)}; keep one"
    for name, amount in classes.items():
        if quantity(classes, name) != 1:
            yield f"it asks for {name}: {amount}; {_ASK_FOR_ONE}"
    if len(claimed) > 1:
        claims = some(quote(each.claim, _MAX_NAME) for each in claimed)
        yield f"it has {len(claimed)} requests for a seat, in claim {claims}; {_ASK_FOR_ONE}"
    elif claimed and (how := why_not_one_seat(claimed[0])):
        claim = quote(claimed[0].claim, _MAX_NAME)
        yield f"its claim {claim} asks for more than one seat ({how}); {_ASK_FOR_ONE}"
    if claimed and claimed[0].budget and quantity(limits, names.BUDGET_RESOURCE):
        yield eligibility.TWO_BUDGETS
    if sum(quantity(limits, name) for name in held) > 1:
        asked = " and ".join(f"{name}: {limits[name]}" for name in held)
        yield f"it asks for more than one ticket ({asked}); {_ASK_FOR_ONE}"
    cpus = quantity(limits, "cpu")
    if cpus != cpus.to_integral_value():
        yield f"{eligibility.FRACTIONAL_CPU} in place of {limits['cpu']}"
    if ordinary_init and limits.keys() & settings.resources:  # a claim survives a kubelet restart
        yield eligibility.INIT_CONTAINER


def _guaranteed(container: Container) -> bool:
    limits = container.resources.limits
    requests = limits | container.resources.requests
    return all(0 < quantity(limits, name) == quantity(requests, name) for name in ("cpu", "memory"))


def _value_faults(pod: Pod) -> Iterator[str]:
    wishes = PodWishes(pod.metadata.annotations, pod.metadata.labels)
    affected: dict[str, list[Container]] = {}
    for container in pod.all_containers:
        for fault in wishes.faults(container.name):
            affected.setdefault(fault, []).append(container)
    # A bad value for the whole pod counts even when every container has its own.
    if not affected:
        affected = {fault: list(pod.all_containers) for fault in wishes.faults("")}
    return (_about(containers, fault) for fault, containers in affected.items())


def _key_faults(pod: Pod) -> Iterator[str]:
    containers = {container.name for container in pod.all_containers}
    choices = some(shorten(container.name, _MAX_NAME) for container in pod.all_containers)
    for key in pod.metadata.annotations:
        suffix = key.removeprefix(names.PREFIX).partition(".")[2]
        if key.startswith(names.PREFIX) and suffix and suffix not in containers:
            yield (
                f"annotation {quote(key)} is for a container that the pod lacks; "
                f"end it in one of {choices}"
            )
    for key in pod.metadata.labels:
        if key.startswith(names.PREFIX) and key not in (names.GROUP_LABEL, MEMBER_LABEL):
            yield f"unknown label {quote(key)}; all but {names.GROUP_LABEL} are annotations"


def _named(containers: list[Container]) -> str:
    listed = some(quote(container.name, _MAX_NAME) for container in containers)
    return f"container{'s' if len(containers) > 1 else ''} {listed}"


def _about(containers: list[Container], rule: str) -> str:
    return f"{_named(containers)}: {rule}"
