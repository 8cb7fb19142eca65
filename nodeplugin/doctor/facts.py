"""What `doctor` has learnt about a node. None stands for something it could not learn."""

from dataclasses import dataclass

from nodeplugin.config.kubelet.keys import Version
from nodeplugin.config.kubelet.settings import KubeletSettings
from nodeplugin.config.node_facts import (
    CgroupFacts,
    CpuManagerState,
    IrqbalanceFacts,
    Placed,
    RuntimeFacts,
)
from nodeplugin.cpuset import CpuSet
from nodeplugin.names import KUBELET_DIR
from nodeplugin.pools import Layout
from nodeplugin.status import KnobReport, WayReport


@dataclass(frozen=True, slots=True)
class KubeletFacts:
    settings: KubeletSettings
    root: str = KUBELET_DIR
    service: str = "kubelet"
    version: Version | None = None
    installed_version: Version | None = None  # of the kubelet on PATH, if none runs
    state: CpuManagerState | None = None
    edited: tuple[str, ...] = ()  # files changed since the kubelet started
    partitioned: bool = False  # OpenShift's workload partitioning
    next_start: KubeletSettings | None = None  # as its files and flags are now


@dataclass(frozen=True, slots=True)
class DaemonFacts:
    silent: str | None = None  # why the daemon gave no answer
    has_run: bool = True  # since the boot
    unready: str | None = None
    problems: tuple[str, ...] = ()
    has_budgets: bool = False
    config_fault: str | None = None  # why the daemon serves its last good config
    cdi_fault: str | None = None
    way: WayReport | None = None
    missing_knobs: tuple[KnobReport, ...] = ()  # the config allows them; the node lacks them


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
    irqbalance: IrqbalanceFacts | None  # None if it does not run
    # The kubelet.
    kubelet: KubeletFacts | None
    kubelet_fault: str | None  # why its config could not be read
    kubelet_stopped: bool
    # The container runtime.
    runtime: RuntimeFacts | None
    runtime_affinity: CpuSet | None  # if it is narrower than the runtime's cpuset
    cri_socket: str | None  # the socket that was tried
    nri_socket: str
    nri_listens: bool | None
    # Our own daemon and its config.
    daemon: DaemonFacts
    layout: Layout | None
    config_fault: str | None  # why the installed config gives no layout
