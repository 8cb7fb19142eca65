"""The daemon's answers on its control socket, which the commands decode.

Each field is a key of the JSON, in camel case and in this order. A command may meet a daemon of
another release: a field has a default where an older daemon lacks it, and unknown keys are ignored.
"""

from collections.abc import Sequence

from msgspec import Struct

from nodeplugin.placement.grant import Verdict


class Report(Struct, frozen=True, rename="camel"):
    """An answer of the daemon, or a part of one."""


class RuntimeReport(Report, frozen=True):
    name: str
    version: str
    connected: bool


class ResourceReport(Report, frozen=True):
    name: str
    registered: bool  # with the kubelet


class WayReport(Report, frozen=True):
    """How the node serves the resource name that DRA could serve."""

    resource: str
    served_as: str  # "tickets", "dra" or "neither"
    why_not_dra: str | None  # the cause and the remedy

    def __str__(self) -> str:
        if self.served_as == "dra":
            return f"{self.resource} is served through DRA"
        if self.served_as == "tickets":
            safer = "DRA would keep its pods through a reboot"
            return f"{self.resource} is served as tickets. {safer}, but {self.why_not_dra}"
        return f"{self.resource} is not served just now: {self.why_not_dra}"


class KnobReport(Report, frozen=True):
    """A knob that the config allows. The three texts are empty if the node can serve it."""

    name: str
    missing: str  # the cause and the fix in one sentence
    cause: str = ""
    fix: str = ""


class PoolReport(Report, frozen=True, kw_only=True):
    name: str
    cpus: str  # the CPUs that can be used now
    configured_cpus: str
    cordoned: bool
    cordoned_by: Sequence[str] = ()  # "node", "api" or both
    namespaces: Sequence[str] = ()
    containers: int
    max_containers: int
    budget_used: int  # in percent of one CPU, as is the total
    budget_total: int
    domain: str | None = None  # for a pool that borrows, the CPUs among which it does so at home
    borrowed: str | None = None  # where its CPUs are: "home", "short", "far" or "reserved"


BORROWED = {  # what each value of `PoolReport.borrowed` tells people
    "home": "borrowed",
    "short": "borrowed, with too few cores free",
    "far": "borrowed further away, as no core is free nearby",
    "reserved": "on the kubelet's reserved CPUs, as no core is free",
}


class ProblemReport(Report, frozen=True):
    kind: str
    message: str


class AboutContainer(Report, frozen=True):
    """The fields with which every report about one container begins."""

    namespace: str
    pod: str
    container: str

    @property
    def name(self) -> str:
        return f"{self.namespace}/{self.pod}/{self.container}"


class ContainerReport(AboutContainer, frozen=True, kw_only=True):
    """A container that has a grant, or that CRI-O gives its shared CPUs."""

    id: str
    state: str
    pool: str
    exclusive: str
    shared: str
    cpuset: str  # during a move, it has the CPUs of both pools
    budget: int
    guard: bool
    guard_active: bool  # the guard's start delay is over
    pin: Sequence[str] = ()
    threads: str = "manual"  # or "auto", if the daemon gives its pollers their CPUs
    housekeeping: Sequence[str] = ()
    avoid_interrupts: bool = False
    wake_latency: int | None = None  # in microseconds
    governor: str | None = None
    group: str
    ticket: str
    claim: str | None = None  # the UID of its DRA claim
    cgroup: str
    pod_cgroup: str
    reason: str


class RefusalReport(AboutContainer, frozen=True, kw_only=True):
    """A container that was refused, and that the kubelet will try to create again."""

    code: str
    reason: str
    waited_seconds: float


class StatusReport(Report, frozen=True, kw_only=True):
    """The answer to `status`."""

    ready: bool
    reason: str | None  # why the daemon is not ready
    runtime: RuntimeReport
    resources: Sequence[ResourceReport]
    dra: bool = False  # DRA claims are served
    dra_budgets: bool = False  # a claim can carry a budget
    dra_resource: str | None = None  # the extended resource that is served through DRA
    way: WayReport | None = None
    reserved_cpus: str
    cpu_multiple: int = 1  # the kubelet gives exclusive CPUs only in multiples of this
    knobs: Sequence[KnobReport] = ()
    pools: Sequence[PoolReport]
    containers: Sequence[ContainerReport]
    waiting: Sequence[RefusalReport]
    problems: Sequence[ProblemReport]


class ExplainedContainer(ContainerReport, frozen=True, kw_only=True):
    verdicts: Sequence[Verdict]


class ExplainedRefusal(RefusalReport, frozen=True, kw_only=True):
    verdicts: Sequence[Verdict]


class ExplainReport(Report, frozen=True, kw_only=True):
    """The answer to `explain`, which is about one pod."""

    containers: Sequence[ExplainedContainer]
    waiting: Sequence[ExplainedRefusal]
    problems: Sequence[ProblemReport]
    reason: str | None  # why the daemon is not ready


class OutcomeReport(AboutContainer, frozen=True, kw_only=True):
    """What a container would get if the kubelet put its exclusive CPUs in one place."""

    place: str
    assumed: str  # what is taken to be in that place
    pool: str | None  # None is a refusal
    code: str
    reason: str
    verdicts: Sequence[Verdict]


class ForecastReport(Report, frozen=True):
    """The answer to `forecast`, which `explain -f` asks for."""

    outcomes: Sequence[OutcomeReport]
    faults: Sequence[str]


class PingReport(Report, frozen=True):
    """The answer to `ping`, with which the keeper learns if the daemon can place containers."""

    connected: bool  # to the runtime


class CordonReport(Report, frozen=True):
    """The answer to `cordon` and `uncordon`."""

    pool: str
    cordoned: bool
    containers: int


class MovedContainer(AboutContainer, frozen=True, kw_only=True):
    from_pool: str
    from_cpus: str
    to_pool: str
    to_cpus: str
    reason: str


class StuckContainer(AboutContainer, frozen=True, kw_only=True):
    from_pool: str
    from_cpus: str
    reason: str


class MovesReport(Report, frozen=True):
    """The answer to `drain`, `apply` and `rebalance`."""

    dry_run: bool
    moved: Sequence[MovedContainer]
    stuck: Sequence[StuckContainer]
