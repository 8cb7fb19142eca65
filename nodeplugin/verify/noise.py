"""Describes what disturbed an exclusive CPU over a short time, with a remedy for each source."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from nodeplugin import names
from nodeplugin.finding import Finding
from nodeplugin.text import some
from nodeplugin.verify.observed import Promise

Kind = Literal[
    "movable-irq", "kernel-irq", "cpu-irq", "softirq", "steal", "own", "pod", "host", "kernel"
]

_LOW_LATENCY = "boot with the arguments of nodeplugin plan --low-latency"
_FOLLOWS = "it follows the interrupts and system calls on this CPU; remove those"
_BY_KIND: dict[Kind, str] = {
    "movable-irq": f"annotate the pod with {names.PREFIX}{names.INTERRUPTS}: avoid",
    "kernel-irq": f"the kernel places it; do that device's I/O from the pool, or {_LOW_LATENCY}",
    "softirq": _FOLLOWS,
    "steal": "give this virtual CPU a CPU of its own in the hypervisor",
    "own": f"keep it on the pool with {names.PREFIX}guard or {names.PREFIX}pin",
    "pod": "the kubelet narrows other pods within 10 s; if this lasts, find what pinned it there",
    "host": "keep host programs on the system CPUs, as nodeplugin doctor shows",
    "kernel": _LOW_LATENCY,
}
_TICK = f"the tick stops for a thread that is alone on a nohz_full CPU; {_LOW_LATENCY}"
_BY_NAME = {
    "LOC": _TICK,
    "RES": "other threads are woken here; move them, or add --no-balancing to the plan",
    "CAL": "other CPUs ask this one for work, as when a monitor reads its counters; find that one",
    "TLB": "another thread of its program unmaps memory; have the program keep what it maps",
    **dict.fromkeys(("TIMER", "SCHED", "RCU", "HRTIMER"), _TICK),
}
CPU_INTERRUPTS = ("LOC", "RES", "CAL", "TLB")
LONG_WAIT = 0.001  # as a share of the time watched


@dataclass(frozen=True, slots=True)
class Source:
    kind: Kind
    name: str
    count: int = 0  # of interrupts
    seconds: float = 0.0  # for which a thread ran, or the hypervisor did
    owner: str = ""  # a thread's pod

    @property
    def remedy(self) -> str:
        by_name = self.kind in ("cpu-irq", "softirq") and _BY_NAME.get(self.name)
        return by_name or _BY_KIND[self.kind]

    def __str__(self) -> str:
        if self.kind == "steal":
            return f"the hypervisor took {1000 * self.seconds:.0f} ms"
        what = {
            "movable-irq": "movable interrupt {name}",
            "kernel-irq": "kernel-owned interrupt {name}",
            "cpu-irq": "interrupt {name}",
            "softirq": "softirq {name}",
            "pod": "thread {name} of pod {owner}",
        }.get(self.kind, f"{self.kind} thread {{name}}")
        amount = f"{self.count} times" if self.count else f"{1000 * self.seconds:.2f} ms"
        return f"{what.format(name=self.name, owner=self.owner)}: {amount}"


@dataclass(frozen=True, slots=True)
class Poller:
    id: int
    name: str
    waited: float  # seconds spent waiting for its CPU, even behind threads that have since ended
    preemptions: int


@dataclass(frozen=True, slots=True)
class CpuNoise:
    promise: Promise
    cpu: int
    seconds: float
    pollers: tuple[Poller, ...]
    sources: tuple[Source, ...]


def judge_noise(noise: CpuNoise) -> Iterator[Finding]:
    """Warn of a noisy exclusive CPU.

    No CPU is silent, so this warns only if the container pins threads or is tuned, and then only of
    noise that has a plain remedy or that made a poller wait long.
    """
    promise = noise.promise
    if not (noise.pollers and (promise.pin or promise.is_tuned)):
        return
    waited = max(poller.waited for poller in noise.pollers)
    loud = [each for each in noise.sources if each.kind in ("movable-irq", "own", "pod", "host")]
    if loud or waited > LONG_WAIT * noise.seconds:
        message = f"{promise.name}: its poller on CPU {noise.cpu} waited {1000 * waited:.2f} ms"
        fix = "; ".join(dict.fromkeys(each.remedy for each in loud)) or "look at who runs there"
        found = f"{message} beside {some(loud)}" if loud else message
        yield Finding("noisy-cpu", "warning", found, fix, "nodeplugin top --noise")
