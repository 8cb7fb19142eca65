"""Plain values for what is found out about a node: its runtime, cgroups and CPU manager."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from nodeplugin.config.kubelet.keys import Version
from nodeplugin.cpuset import NO_CPUS, CpuSet

NRI_SINCE = {"containerd": (1, 7), "cri-o": (1, 26, 2)}
RUNC_LISTS_THREADED_SINCE = (1, 2)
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
    # The CPUs given to a pod as a whole, by its UID. Its containers may not have them all.
    pod_entries: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str) -> "CpuManagerState":
        """Read the file's text. A damaged state keeps its entries, if they could be read."""
        entries, pods = {}, {}
        try:
            state = json.loads(text)
            # From 1.37 the kubelet reads only this text. The other keys are a partial copy of it.
            if state.get("data") or state.get("dataChecksum"):
                state = json.loads(state["data"])
            entries = {uid: {**pod} for uid, pod in (state.get("entries") or {}).items()}
            listed = (state.get("podEntries") or {}).items()
            pods = {uid: pod["cpuSet"] for uid, pod in listed if pod.get("cpuSet")}
            lists = (cpus for pod in entries.values() for cpus in pod.values())
            assigned = CpuSet.union(map(CpuSet.parse, (*lists, *pods.values())))
            default = CpuSet.parse(state["defaultCpuSet"])
            policy = str(state["policyName"])
            return cls(policy, default, assigned, entries=entries, pod_entries=pods)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            return cls(damaged=True, entries=entries, pod_entries=pods)


@dataclass(frozen=True, slots=True)
class Setting:
    """One setting of a runtime, and the place that decides it."""

    source: str  # a file's path, or words for something else
    keys: tuple[str, ...]  # the TOML tables and then the key, as that file spells them
    value: object = None  # None if it is not set

    @property
    def table(self) -> str:
        names = (key if re.fullmatch(r"[\w-]+", key) else f'"{key}"' for key in self.keys[:-1])
        return f"[{'.'.join(names)}]"

    def as_advice(self, value: object) -> str:
        under = f" under {self.table}" if self.keys[:-1] else ""
        return f"{self.keys[-1]} = {json.dumps(value)}{under} in {self.source}"


@dataclass(frozen=True, slots=True)
class NriFacts:
    """What the runtime's files say of NRI."""

    switch: Setting
    is_on: bool  # by that switch, or by default
    socket: str = ""  # if they name one
    disabled_in: tuple[str, ...] = ()  # the files with NRI in containerd's disabled_plugins
    unread_in: str | None = None  # a file whose section for NRI containerd passes over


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
    # These three come from its files, and are None if those cannot be read.
    nri: NriFacts | None = None
    cdi_setting: Setting | None = None
    driver_setting: Setting | None = None
    is_generated: bool = False  # k3s or RKE2 writes `config` anew at each start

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
class IrqbalanceFacts:
    ban: CpuSet | None  # what the running irqbalance says, or None if it cannot be asked
    set_by: str | None  # the variable that decides the ban at its next start, and its file
    overriding: tuple[str, ...]  # the files that would beat our own environment file


@dataclass(frozen=True, slots=True)
class Placed:
    """A process or an interrupt, and the CPUs that it may use."""

    number: int
    name: str
    cpus: CpuSet
