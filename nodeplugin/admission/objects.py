"""The parts of Kubernetes objects that admission reads."""

from collections.abc import Iterable
from typing import Any

from msgspec import UNSET, UnsetType, convert, field

from nodeplugin.apiserver.fleet import Condition
from nodeplugin.apiserver.objects import Metadata, Object
from nodeplugin.apiserver.quantities import quantity

Json = dict[str, Any]

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class ClaimUse(Object, frozen=True):
    name: str
    request: str = ""  # empty means all of the claim's requests


class PodClaim(Object, frozen=True):
    name: str
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class Resources(Object, frozen=True):
    limits: dict[str, str] = field(default_factory=dict)
    requests: dict[str, str] = field(default_factory=dict)
    claims: tuple[ClaimUse, ...] = ()


class Variable(Object, frozen=True):
    name: str = ""
    value: str = ""


class Container(Object, frozen=True):
    name: str
    resources: Resources = field(default_factory=Resources)
    restart_policy: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()

    def asks_for(self, resources: Iterable[str]) -> list[str]:
        return [name for name in resources if quantity(self.resources.limits, name)]


class _Clause(Object, frozen=True):
    values: tuple[str, ...] = ()


class _Selector(Object, frozen=True):
    match_expressions: tuple[_Clause, ...] = ()


class _Term(Object, frozen=True):
    label_selector: _Selector = field(default_factory=_Selector)
    pod_affinity_term: "_Term | UnsetType" = UNSET  # in a preference


class _FieldTerm(Object, frozen=True):
    match_fields: tuple[_Clause, ...] = ()


class _NodePreference(Object, frozen=True):
    preference: _FieldTerm = field(default_factory=_FieldTerm)


class _NodeAffinity(Object, frozen=True):
    preferred_during_scheduling_ignored_during_execution: tuple[_NodePreference, ...] = ()


class _Affinity(Object, frozen=True):
    """The parts of an affinity that co-scheduling and steering read. It only checks their types."""

    node_affinity: _NodeAffinity = field(default_factory=_NodeAffinity)
    pod_affinity: dict[str, tuple[_Term, ...]] = field(default_factory=dict)
    pod_anti_affinity: dict[str, tuple[_Term, ...]] = field(default_factory=dict)


class PodSpec(Object, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = field(default_factory=Resources)
    node_name: str = ""
    runtime_class_name: str = ""
    # The affinity stays plain JSON, so that fields newer than this release survive a patch.
    affinity: dict[str, Json] = field(default_factory=dict)
    resource_claims: tuple[PodClaim, ...] = ()

    def __post_init__(self) -> None:
        convert(self.affinity, _Affinity)


class Pod(Object, frozen=True):
    spec: PodSpec
    metadata: Metadata = field(default_factory=Metadata)

    @property
    def all_containers(self) -> tuple[Container, ...]:
        return self.spec.init_containers + self.spec.containers


class Namespace(Object, frozen=True):
    metadata: Metadata


class NodeSpec(Object, frozen=True):
    unschedulable: bool = False


class NodeStatus(Object, frozen=True):
    allocatable: dict[str, str] = field(default_factory=dict)
    conditions: tuple[Condition, ...] = ()


class Node(Object, frozen=True):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)


class AdmissionRequest(Object, frozen=True):
    uid: str
    namespace: str
    object: Pod


class Review(Object, frozen=True):
    request: AdmissionRequest
