"""SharedCpuPolicy, SharedCpuNode and their Leases, for the daemon, the webhook and the plugin."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Literal

from msgspec import Raw, field

from nodeplugin import names
from nodeplugin.apiserver.measuring import Measuring, Order
from nodeplugin.apiserver.objects import Metadata, Named, Object

POLICIES = f"/apis/{names.FLEET_API}/sharedcpupolicies"
NODES = f"/apis/{names.FLEET_API}/sharedcpunodes"
LEASE_API = "coordination.k8s.io/v1"
HEARTBEAT_LABEL = names.PREFIX + "heartbeat"
TURN_LABEL = names.PREFIX + "turn"  # its value is the policy's name
FAILED_ANNOTATION = names.PREFIX + "move-failed"
STALE_ANNOTATION = names.PREFIX + "stale"  # on a void heartbeat, the cause
HEARTBEAT_SECONDS = 30
DEAD_SECONDS = 90
VOID_SECONDS = 1  # the duration of a heartbeat that does not vouch for its node's status


class _Expression(Object, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        by_value = self.operator.endswith("In")
        found = labels.get(self.key) in self.values if by_value else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class Selector(Object, frozen=True):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: tuple[_Expression, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        has_labels = self.match_labels.items() <= labels.items()
        return has_labels and all(each.matches(labels) for each in self.match_expressions)


class PolicySpec(Object, frozen=True):
    config: Raw  # left as it came, for the daemon's one reader of configs
    node_selector: Selector = field(default_factory=Selector)
    priority: int = 0
    max_unavailable: int = 1


class PolicyMetadata(Metadata, frozen=True):
    creation_timestamp: datetime | None = None


class SharedCpuPolicy(Named, frozen=True, kw_only=True):
    metadata: PolicyMetadata = field(default_factory=PolicyMetadata)
    spec: PolicySpec


def winners(
    policies: Iterable[SharedCpuPolicy], labels: Mapping[str, str]
) -> list[SharedCpuPolicy]:
    """Return the policies that select a node and have the highest priority. Several are a tie."""
    matching = [policy for policy in policies if policy.spec.node_selector.matches(labels)]
    highest = max((policy.spec.priority for policy in matching), default=0)
    return [policy for policy in matching if policy.spec.priority == highest]


class RebalanceOrder(Object, frozen=True):
    id: str
    namespace: str = ""
    pod: str = ""
    dry_run: bool = False


class SharedCpuNodeSpec(Object, frozen=True):
    cordon: tuple[str, ...] = ()
    drain: tuple[str, ...] = ()
    rebalance: RebalanceOrder | None = None
    measure: dict[str, Order] = field(default_factory=dict)  # by id, so that none displaces another


class Condition(Object, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = ""  # can be null in a Node's conditions


class ConfigStatus(Object, frozen=True):
    source: str = ""  # of the config in force: policy, file, flag or none
    name: str = ""
    generation: int = 0
    hash: str = ""
    follows_policies: bool = False
    offered: str = ""  # NAME/GENERATION of the last policy that the daemon has tried
    allow_exclusive_pools: bool = False
    offered_revision: str = ""  # tells that policy from others of the same name and generation


class KnobStatus(Object, frozen=True):
    name: str = ""
    missing: str = ""


class PoolStatus(Object, frozen=True):
    name: str
    cpus: str = ""
    containers: int = 0
    max_containers: int = 0
    budget_used: int = 0
    budget_total: int = 0
    cordoned_by: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    borrowed: str = ""


class _OfContainer(Object, frozen=True):
    namespace: str = ""
    pod: str = ""
    container: str = ""
    reason: str = ""


class ContainerStatus(_OfContainer, frozen=True):
    state: str = ""
    pool: str = ""
    exclusive: str = ""
    shared: str = ""
    budget: int = 0


class Waiter(_OfContainer, frozen=True):
    code: str = ""


class Move(_OfContainer, frozen=True):
    from_pool: str = ""
    to_pool: str = ""


class Rebalanced(Object, frozen=True):
    id: str = ""
    moved: tuple[Move, ...] = ()
    stuck: tuple[Move, ...] = ()
    error: str = ""
    unlisted: int = 0


class ProblemStatus(Object, frozen=True):
    kind: str = ""
    message: str = ""


class FindingStatus(Object, frozen=True):
    code: str = ""
    severity: str = ""
    message: str = ""
    fix: str = ""
    since: str | None = None  # when it was first found, by the node's clock


class Unlisted(Object, frozen=True):
    """How many entries were cut from each list of a status."""

    pools: int = 0
    knobs: int = 0
    waiting: int = 0
    problems: int = 0
    findings: int = 0


class SharedCpuNodeStatus(Object, frozen=True):
    version: str = ""
    observed_generation: int = 0
    lease_namespace: str = ""
    runtime: str = ""
    cpu_multiple: int = 1
    conditions: tuple[Condition, ...] = ()
    config: ConfigStatus = field(default_factory=ConfigStatus)
    knobs: tuple[KnobStatus, ...] = ()
    pools: tuple[PoolStatus, ...] = ()
    container_count: int = 0
    containers: tuple[ContainerStatus, ...] = ()
    waiting: tuple[Waiter, ...] = ()
    problems: tuple[ProblemStatus, ...] = ()
    findings: tuple[FindingStatus, ...] = ()
    rebalance: Rebalanced = field(default_factory=Rebalanced)
    measuring: Measuring = Measuring()
    unlisted: Unlisted | None = None  # an older daemon does not say

    def condition(self, kind: str) -> Condition:
        return next((c for c in self.conditions if c.type == kind), Condition(kind, "Unknown"))


class SharedCpuNode(Named, frozen=True):
    spec: SharedCpuNodeSpec = field(default_factory=SharedCpuNodeSpec)
    status: SharedCpuNodeStatus = field(default_factory=SharedCpuNodeStatus)


class _LeaseSpec(Object, frozen=True):
    holder_identity: str = ""
    renew_time: datetime | None = None
    lease_duration_seconds: int = DEAD_SECONDS


class _WrittenSpec(Object, frozen=True):
    renew_time: Object | None = field(default=None, name="f:renewTime")


class _Written(Object, frozen=True):
    spec: _WrittenSpec | None = field(default=None, name="f:spec")


class _Write(Object, frozen=True):
    """The API server's own record of when a client last wrote, and which fields."""

    time: datetime | None = None
    fields_v1: _Written | None = None

    @property
    def is_renewal(self) -> bool:
        spec = self.fields_v1 and self.fields_v1.spec
        return bool(spec and spec.renew_time)


class _LeaseMetadata(Metadata, frozen=True):
    managed_fields: tuple[_Write, ...] = ()


class Lease(Named, frozen=True):
    metadata: _LeaseMetadata = field(default_factory=_LeaseMetadata)
    spec: _LeaseSpec = field(default_factory=_LeaseSpec)


def leases_path(namespace: str | None = None) -> str:
    return f"/apis/{LEASE_API}{f'/namespaces/{namespace}' if namespace else ''}/leases"


def heartbeat_name(node: str) -> str:
    return f"nodeplugin-heartbeat.{node}"
