"""Why a pod is refused. Pure: the caller looks up the namespace and the node."""

from collections.abc import Iterator
from dataclasses import dataclass

from nodeplugin import names
from nodeplugin.admission.coschedule import MEMBER_LABEL
from nodeplugin.admission.objects import Container, Namespace, Node, Pod, quantity
from nodeplugin.errors import BadInputError
from nodeplugin.placement import eligibility
from nodeplugin.placement.wishes import parse_wishes, unknown_keys
from nodeplugin.text import quote

NAMESPACE_ANNOTATION = "workload.mixedcpus.openshift.io/allowed"


@dataclass(frozen=True, slots=True)
class Policy:
    tickets: tuple[str, ...] = names.DEFAULT_RESOURCES
    any_namespace: bool = False

    @property
    def resources(self) -> tuple[str, ...]:
        return (*self.tickets, names.BUDGET_RESOURCE)

    def askers(self, pod: Pod) -> list[Container]:
        return [container for container in pod.all_containers if container.asks_for(self.resources)]


def spec_faults(pod: Pod, policy: Policy) -> list[str]:
    """Every fault that shows in the pod itself. A pod that asks for nothing has none."""
    askers = policy.askers(pod)
    if not askers:
        return []
    faults = [
        _about([container], rule)
        for container in askers
        for rule in _container_faults(container, pod, policy)
    ]
    # Pod-level resources decide the QoS class, so the containers' own no longer say anything.
    if pod.spec.resources.limits or pod.spec.resources.requests:
        faults.append(_about(askers, eligibility.POD_LEVEL_RESOURCES))
    elif loose := [container for container in pod.all_containers if not _guaranteed(container)]:
        faults.append(_about(askers, f"{eligibility.NOT_GUARANTEED} (fix {_named(loose)})"))
    return [*faults, *_value_faults(pod), *(_about(askers, rule) for rule in _key_faults(pod))]


def namespace_faults(pod: Pod, policy: Policy, name: str, namespace: Namespace | None) -> list[str]:
    # As in OpenShift, the annotation counts whatever its value.
    if namespace and NAMESPACE_ANNOTATION in namespace.metadata.annotations:
        return []
    rule = (
        f"namespace {quote(name)} does not allow shared CPUs; an administrator can run "
        f"kubectl annotate namespace {name} {NAMESPACE_ANNOTATION}=true"
    )
    return [_about(policy.askers(pod), rule)]


def node_faults(pod: Pod, policy: Policy, node: Node | None) -> list[str]:
    """For a pod with `spec.nodeName`. The kubelet would start it without what it does not know."""
    offered = node.status.allocatable if node else {}
    return [
        _about(
            [container],
            f"spec.nodeName {quote(pod.spec.node_name)} names "
            f"{'a node that does not offer' if node else 'no node, so nothing offers'} {resource}; "
            "run nodeplugin there, or remove spec.nodeName",
        )
        for container in policy.askers(pod)
        for resource in container.asks_for(policy.resources)
        if not quantity(offered, resource)
    ]


def _container_faults(container: Container, pod: Pod, policy: Policy) -> Iterator[str]:
    limits = container.resources.limits
    held = container.asks_for(policy.tickets)
    if not held:
        yield eligibility.BUDGET_WITHOUT_TICKET
        return
    if sum(quantity(limits, name) for name in held) > 1:
        asked = " and ".join(f"{name}: {limits[name]}" for name in held)
        yield f"it asks for more than one ticket ({asked}); ask for 1, which grants a whole pool"
    cpus = quantity(limits, "cpu")
    if cpus != cpus.to_integral_value():
        yield f"{eligibility.FRACTIONAL_CPU} in place of {limits['cpu']}"
    if container in pod.spec.init_containers and container.restart_policy != "Always":
        yield eligibility.INIT_CONTAINER


def _guaranteed(container: Container) -> bool:
    limits = container.resources.limits
    requests = limits | container.resources.requests
    return all(0 < quantity(limits, name) == quantity(requests, name) for name in ("cpu", "memory"))


def _value_faults(pod: Pod) -> Iterator[str]:
    affected: dict[str, list[Container]] = {}
    for container in pod.all_containers:
        if fault := _value_fault(pod, container.name):
            affected.setdefault(fault, []).append(container)
    # A bad value for the whole pod counts even when every container has its own.
    if not affected and (fault := _value_fault(pod, "")):
        affected[fault] = list(pod.all_containers)
    return (_about(containers, fault) for fault, containers in affected.items())


def _value_fault(pod: Pod, container: str) -> str | None:
    try:
        parse_wishes(pod.metadata.annotations, pod.metadata.labels, container)
    except BadInputError as error:
        return str(error)
    return None


def _key_faults(pod: Pod) -> Iterator[str]:
    yield from unknown_keys(pod.metadata.annotations)
    containers = [container.name for container in pod.all_containers]
    for key in pod.metadata.annotations:
        suffix = key.removeprefix(names.PREFIX).partition(".")[2]
        if key.startswith(names.PREFIX) and suffix and suffix not in containers:
            yield (
                f"annotation {quote(key)} is for a container that the pod lacks; "
                f"end it in one of {', '.join(containers)}"
            )
    for key in pod.metadata.labels:
        if key.startswith(names.PREFIX) and key not in (names.GROUP_LABEL, MEMBER_LABEL):
            yield f"unknown label {quote(key)}; all but {names.GROUP_LABEL} are annotations"


def _named(containers: list[Container]) -> str:
    listed = ", ".join(quote(container.name) for container in containers)
    return f"container{'s' if len(containers) > 1 else ''} {listed}"


def _about(containers: list[Container], rule: str) -> str:
    return f"{_named(containers)}: {rule}"
