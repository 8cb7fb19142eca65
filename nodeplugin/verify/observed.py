"""What `verify` and `top` see of the kernel over a short time."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from nodeplugin.cpuset import CpuSet
from nodeplugin.placement.threads.model import Why


@dataclass(frozen=True, slots=True)
class Promise:
    """What one running container was given."""

    name: str
    id: str
    pool: str
    exclusive: CpuSet
    shared: CpuSet
    cgroup: str
    budget: int = 0
    guarded: bool = False  # the guard is on, and its start delay is over
    moving: bool = False
    ours: bool = True  # False for a container that is left to CRI-O
    pin: tuple[str, ...] = ()
    avoid_interrupts: bool = False
    wake_latency: int | None = None
    governor: str = ""
    auto: bool = False  # it started on its exclusive CPUs
    borrows: bool = False  # ordinary pods run on its pool by right

    @property
    def cpuset(self) -> CpuSet:
        return self.exclusive | self.shared

    @property
    def is_tuned(self) -> bool:
        return self.avoid_interrupts or self.wake_latency is not None or bool(self.governor)


@dataclass(frozen=True, slots=True)
class Thread:
    id: int
    name: str
    mask: CpuSet
    last_cpu: int
    busy: float = 0.0  # the share of one CPU that it used
    waiting: float | None = None  # the share of the time for which it was ready and did not run
    ran: bool = False
    never_slept: bool = False
    real_time: bool = False
    in_pod: bool = False
    is_main: bool = False  # the first thread of its process
    settled: bool = True  # it had this mask all along, so a sweep has had time to see it
    started: float = 0.0  # in seconds after the boot
    why: Why | None = None  # why the daemon gave it its mask, if it did

    def __str__(self) -> str:
        return f"{self.name} ({self.id})"


@dataclass(frozen=True, slots=True)
class Cap:
    """The child cgroup that enforces a budget, or holds a container to its share."""

    percent: int | None
    throughout: frozenset[int] = frozenset()  # threads in it at both looks
    ever: frozenset[int] = frozenset()  # threads in it at either look
    is_hold: bool = False


@dataclass(frozen=True, slots=True)
class Seen:
    """What was seen of one container."""

    promise: Promise
    cpuset: CpuSet | None
    threads: tuple[Thread, ...]
    quota_files: tuple[str, ...] = ()  # those with a finite quota, its ancestors' included
    throttled: Mapping[str, int] = field(default_factory=dict)  # periods, by cgroup
    cap: Cap = Cap(None)


@dataclass(frozen=True, slots=True)
class Observation:
    seconds: float
    online: CpuSet
    containers: tuple[Seen, ...]
    others: tuple[Thread, ...]  # of other programs, where they can reach a container's CPUs
    cpu_busy: Mapping[int, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Usage:
    shared: float
    exclusive: float
    busiest_on_pool: Thread | None
    waiting: float | None  # for the pool; None if the kernel does not count that


def usage(seen: Seen) -> Usage:
    """Add up a container's use of its pool and of its exclusive CPUs.

    The kernel keeps no time for each thread on each CPU, so a thread counts where it last ran.
    """
    exclusive = seen.promise.exclusive
    busy = [thread for thread in seen.threads if thread.busy]
    on_pool = [thread for thread in busy if thread.last_cpu not in exclusive]
    waits = {thread: thread.waiting for thread in seen.threads if thread.waiting is not None}
    return Usage(
        waiting=sum(w for t, w in waits.items() if t.last_cpu not in exclusive) if waits else None,
        shared=sum(thread.busy for thread in on_pool),
        exclusive=sum(thread.busy for thread in busy if thread.last_cpu in exclusive),
        busiest_on_pool=max(on_pool, key=lambda thread: thread.busy, default=None),
    )
