"""Finds where the kernel's files differ from the knobs that a container was given."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from nodeplugin.cpuset import CpuSet
from nodeplugin.host import power
from nodeplugin.host.interrupts import Interrupts
from nodeplugin.host.sysfs import read_cpus, read_text
from nodeplugin.verify.observed import Promise


class KnobFiles:
    def __init__(self, sysfs: Path, interrupts: Interrupts) -> None:
        self._sysfs, self._interrupts = sysfs, interrupts

    def lapses(self, promise: Promise, online: CpuSet) -> Iterator[str]:
        cpus, sysfs = promise.exclusive & online, self._sysfs
        for cpu in cpus:
            if promise.wake_latency is not None:
                wanted = power.latency_text(promise.wake_latency)
                yield from _differs(power.latency_file(sysfs, cpu), wanted)
            if promise.governor:
                yield from _differs(power.governor_file(sysfs, cpu), promise.governor)
        for what, mask in self._masks.items() if promise.avoid_interrupts else ():
            if mask is None:
                yield f"{what} cannot be read"
            elif mask.overlaps(cpus):
                yield f"{what} can fire on exclusive CPU {mask & cpus}"

    @cached_property
    def _masks(self) -> dict[str, CpuSet | None]:
        """The mask of each movable interrupt and the default mask, by what to call them.

        Effective CPUs are not read: one that lags behind its mask is a pending move, and no fault.
        """
        interrupts = self._interrupts
        if not (default := read_cpus(interrupts.directory, (), [interrupts.default_file.name])):
            return {str(interrupts.default_file): None}
        masks: dict[str, CpuSet | None] = {"a new interrupt": default}
        for number in interrupts.numbers():
            if name := interrupts.movable_handler(number):
                masks[f"interrupt {number} ({name})"] = interrupts.mask(number)
        return masks


def _differs(path: str, wanted: str) -> Iterator[str]:
    if (found := read_text(Path(path))) != wanted:
        state = "cannot be read" if found is None else f"is {found}"
        yield f"{path} {state}, and should be {wanted}"
