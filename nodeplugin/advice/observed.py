"""What `advise` has seen of a node, as plain values. Time on a CPU is in shares of one CPU."""

from collections.abc import Mapping, MutableSequence, Sequence
from dataclasses import dataclass, field

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.topology import Machine


@dataclass(frozen=True, slots=True)
class Mixed:
    """What a container with a pool has asked for."""

    budget: int = 0
    names_budget: bool = False  # as a resource, and not in a claim or by the node's default
    auto: bool = True
    housekeeping: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Occupant:
    """A running container with exclusive CPUs."""

    namespace: str
    pod: str
    container: str
    exclusive: CpuSet
    cgroup: str = ""
    mixed: Mixed | None = None
    pod_floor: int = 0  # its pod holds this many CPUs in any case, as for an init container

    @property
    def name(self) -> str:
        return f"{self.namespace}/{self.pod}/{self.container}"


@dataclass(slots=True, eq=False)
class ThreadUse:
    id: int
    process: int
    name: str
    mask: CpuSet
    first: int = 0  # the window in which `ran` and `waited` begin
    ran: MutableSequence[float] = field(default_factory=list)
    waited: MutableSequence[float] = field(default_factory=list)
    polled: int = 0  # in so many windows it hardly slept
    real_time: bool = False
    is_go: bool = False

    @property
    def windows(self) -> range:
        return range(self.first, self.first + len(self.ran))

    @property
    def is_main(self) -> bool:
        return self.id == self.process


@dataclass(frozen=True, slots=True)
class ContainerUse:
    subject: Occupant
    threads: Sequence[ThreadUse]
    parents: Mapping[int, int]  # by process
    short_lived: Sequence[float]  # in each window, the cgroup's time that `threads` do not explain
    throttled: Sequence[bool]  # in each window, by its CPU limit or its budget
    held_back: bool = False  # at some time, to its share of a crowded pool


@dataclass(frozen=True, slots=True)
class NodeCpus:
    machine: Machine
    reserved: CpuSet
    multiple: int = 1  # the kubelet gives exclusive CPUs only in multiples of this
    pools: CpuSet = NO_CPUS  # those of a running daemon
    efficient: CpuSet = NO_CPUS
    notes: tuple[str, ...] = ()  # what could not be read, and what was assumed instead
