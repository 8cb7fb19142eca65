"""What `doctor` has learnt about a node. None stands for something it could not learn."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from nodeplugin.config.kubelet.keys import Version
from nodeplugin.config.kubelet.settings import KubeletSettings
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.names import KUBELET_DIR
from nodeplugin.pools import Layout


@dataclass(frozen=True, slots=True)
class CpuManagerState:
    policy: str = ""
    default: CpuSet = NO_CPUS  # where containers without exclusive CPUs run
    assigned: CpuSet = NO_CPUS
    damaged: bool = False

    @classmethod
    def parse(cls, text: str) -> "CpuManagerState":
        try:
            state = json.loads(text)
            pods = (state.get("entries") or {}).values()
            assigned = CpuSet.union(CpuSet.parse(cpus) for pod in pods for cpus in pod.values())
            return cls(str(state["policyName"]), CpuSet.parse(state["defaultCpuSet"]), assigned)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return cls(damaged=True)


@dataclass(frozen=True, slots=True)
class KubeletFacts:
    settings: KubeletSettings
    root: str = KUBELET_DIR
    service: str = "kubelet"
    version: Version | None = None
    state: CpuManagerState | None = None
    edited: tuple[str, ...] = ()  # files changed since it started
    partitioned: bool = False  # OpenShift's workload partitioning
    next_start: KubeletSettings | None = None  # as its files and flags are now


@dataclass(frozen=True, slots=True)
class RuntimeFacts:
    name: Literal["containerd", "cri-o"]
    version: Version | None
    config: str
    cgroup_driver: str | None
    runc: Version | None = None  # of containerd's default runtime, if that is runc
    cdi: bool | None = None
    crun: Version | None = None  # if it is crun
    sources: Mapping[str, str] = field(default_factory=dict)  # who told each fact

    @property
    def answered(self) -> bool:
        return self.sources.get("name") == "CRI"

    @property
    def resets_affinity(self) -> bool | None:
        """Whether a container starts on its whole cpuset, whatever the runtime's own mask."""
        if self.runc:
            return self.runc >= (1, 3, 1) or (1, 2, 7) <= self.runc < (1, 3)
        return self.crun >= (1, 9, 2) if self.crun else None


@dataclass(frozen=True, slots=True)
class CgroupFacts:
    version: int
    missing_controllers: tuple[str, ...] = ()
    pod_limits: Mapping[str, CpuSet] = field(default_factory=dict)  # by the cgroup above all pods


@dataclass(frozen=True, slots=True)
class Placed:
    """A process or an interrupt, and the CPUs that it may use."""

    number: int
    name: str
    cpus: CpuSet


@dataclass(frozen=True, slots=True)
class DaemonFacts:
    silent: str | None = None  # why it gave no answer
    has_run: bool = True  # since the boot
    unready: str | None = None
    problems: tuple[str, ...] = ()
    has_budgets: bool = False
    config_fault: str | None = None  # why it serves its last good config
    cdi_fault: str | None = None
    missing_knobs: tuple[tuple[str, str], ...] = ()  # allowed ones, each with why


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeFacts:
    # What the node is checked for, beyond the plain install.
    needs_cdi: bool
    low_latency: bool
    no_balancing: bool
    # The machine and its kernel.
    online: CpuSet
    kernel: Version | None
    command_line: str | None  # the kernel's
    cgroups: CgroupFacts | None
    systemd: bool
    host_processes: tuple[Placed, ...] | None
    interrupts: tuple[Placed, ...] | None  # those that can be moved
    # The kubelet.
    kubelet: KubeletFacts | None
    kubelet_fault: str | None  # why its config could not be read
    kubelet_stopped: bool
    # The container runtime.
    runtime: RuntimeFacts | None
    runtime_affinity: CpuSet | None  # if it is narrower than the runtime's cpuset
    cri_socket: str | None  # the one that was tried
    nri_socket: str
    nri_listens: bool | None
    # Our own daemon and its config.
    daemon: DaemonFacts
    layout: Layout | None
    config_fault: str | None  # why the installed config gives no layout
