"""Plain values for what is found out about a node: its runtime, cgroups and CPU manager."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from nodeplugin.config.kubelet.keys import Version
from nodeplugin.cpuset import NO_CPUS, CpuSet

NRI_SINCE = {"containerd": (1, 7), "cri-o": (1, 26, 2)}
KERNEL_KEEPS_PINNING_SINCE = (6, 2)  # before, a new cpuset resets each thread's mask
FROM_CRI = "CRI"  # in `RuntimeFacts.sources`, marks a fact that the runtime itself gave


@dataclass(frozen=True, slots=True)
class CpuManagerState:
    policy: str = ""
    default: CpuSet = NO_CPUS  # where containers without exclusive CPUs run
    assigned: CpuSet = NO_CPUS
    damaged: bool = False
    # Each container's exclusive CPUs, by its pod's UID and its own name.
    entries: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> "CpuManagerState":
        """Read the file's text. A damaged state keeps its `entries`, if they could be read."""
        entries = {}
        try:
            state = json.loads(text)
            entries = {uid: {**pod} for uid, pod in (state.get("entries") or {}).items()}
            lists = (cpus for pod in entries.values() for cpus in pod.values())
            assigned = CpuSet.union(map(CpuSet.parse, lists))
            default = CpuSet.parse(state["defaultCpuSet"])
            return cls(str(state["policyName"]), default, assigned, entries=entries)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return cls(damaged=True, entries=entries)


@dataclass(frozen=True, slots=True)
class RuntimeFacts:
    name: Literal["containerd", "cri-o"]
    version: Version | None
    config: str
    cgroup_driver: str | None
    runc: Version | None = None  # of containerd's default runtime, if that is runc
    cdi: bool | None = None
    crun: Version | None = None  # likewise, if that runtime is crun
    sources: Mapping[str, str] = field(default_factory=dict)  # where each fact came from

    @property
    def answered(self) -> bool:
        return self.sources.get("name") == FROM_CRI

    @property
    def resets_affinity(self) -> bool | None:
        """Whether a container starts on its whole cpuset, whatever the runtime's own affinity.

        This is None if the version of runc or crun is unknown.
        """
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
