"""Finds which of the allowed knobs the node has, ahead of time, so that no creation waits."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path

from nodeplugin import names
from nodeplugin.config.kubelet.keys import WHOLE_CORES_OPTION
from nodeplugin.cpuset import CpuSet
from nodeplugin.host import irqbalance, power
from nodeplugin.host.interrupts import Interrupts
from nodeplugin.placement.annotations import Wishes
from nodeplugin.placement.knobs import Offers
from nodeplugin.pools import Layout
from nodeplugin.tuning.lack import Lack
from nodeplugin.tuning.wanted import Places

_RIGHTS = "give the daemon the chart's tuning.enabled, or the drop-in systemd/tuning.conf"


class Facts:
    def __init__(self, places: Places, layout: Layout) -> None:
        config, sysfs = layout.config, places.sysfs
        self.layout = layout
        cpus = layout.machine.online - layout.cpus - config.reserved_cpus
        self._policies = {c: power.read_policy(sysfs, c) for c in cpus if config.allow_governors}
        self._has_idle_driver = power.has_idle_driver(sysfs)
        # For each knob, this holds the CPUs that lack it, each with the reason.
        self._missing: dict[str, dict[int, Lack]] = {}
        self._places, self._cpus = places, cpus
        self._examine(config.knobs)

    def look_for_irqbalance(self) -> None:
        """Examine the interrupts knob again, since irqbalance can start or stop at any time.

        No other fact changes by itself, and reading each CPU's files takes far longer.
        """
        self._examine(self._missing.keys() & {names.INTERRUPTS})

    def _examine(self, knobs: Iterable[str]) -> None:
        """Find the CPUs that lack each of `knobs`.

        This runs on a worker thread, so it replaces the mappings that the event loop reads, and
        never changes them in place.
        """
        cpus, found = self._cpus, dict(self._missing)
        for knob in knobs:
            why_not = self._examiner(self._places, knob)
            found[knob] = {cpu: why for cpu in cpus if (why := why_not(cpu))}
        self._missing = found
        # A knob is there if any CPU has it.
        self.lacks: Mapping[str, Lack | None] = {
            knob: None if len(missing) < len(cpus) else missing.get(cpus.first)
            for knob, missing in found.items()
        }

    def _examiner(self, places: Places, knob: str) -> Callable[[int], Lack | None]:
        if knob == names.INTERRUPTS:
            why = self._why_no_interrupts(places)
            return lambda _: why
        if knob == names.WAKE_LATENCY:
            return lambda cpu: _why_unwritable(power.latency_file(places.sysfs, cpu))
        return partial(self._why_no_governor, places.sysfs, knob.partition(":")[2])

    def _why_no_interrupts(self, places: Places) -> Lack | None:
        if not (self.layout.config.reserved_cpus or self.layout.config.borrows):
            return Lack("interrupts have nowhere to go", "set reservedCpus in the config")
        if pid := irqbalance.unreachable(places.procfs):
            return Lack(
                "irqbalance would move them back, and has no socket at "
                f"{irqbalance.socket_path(places.procfs, pid)}",
                "use a build that has, or stop it",
            )
        return _why_unwritable(str(Interrupts(places.irq_dir).default_file))

    def _why_no_governor(self, sysfs: Path, governor: str, cpu: int) -> Lack | None:
        if not (policy := self._policies[cpu]):
            return Lack(f"CPU {cpu} has no cpufreq policy", "load its cpufreq driver")
        if governor not in policy.governors:
            return Lack(
                f"CPU {cpu} has no governor {governor}", f"use one of {', '.join(policy.governors)}"
            )
        return _why_unwritable(power.governor_file(sysfs, cpu))

    def offers_for(self, cpus: CpuSet) -> Offers:
        """Say for each allowed knob why a container on `cpus` cannot have it, or "" if it can."""
        policies = (policy for cpu in cpus if (policy := self._policies.get(cpu)))
        outside = CpuSet.union(policy.cpus for policy in policies) - cpus
        spills = (
            f"its CPUs share a cpufreq policy with CPU {outside}; request whole policies, "
            f"as with the kubelet's {WHOLE_CORES_OPTION}, or remove the annotation"
        )
        return {
            knob: next((str(missing[cpu]) for cpu in cpus if cpu in missing), "")
            or (spills if outside and knob.startswith(names.GOVERNOR) else "")
            for knob, missing in self._missing.items()
        }

    def notes(self, wishes: Wishes, cpus: CpuSet) -> Iterator[tuple[str, str]]:
        """Yield a kind and a message for each thing that weakens a container's knobs."""
        if wishes.wake_latency is not None and not self._has_idle_driver:
            yield "no_idle_driver", "its wake latency does nothing, as there is no cpuidle driver"
        cores = (core for core in self.layout.machine.cores if core.overlaps(cpus))
        if wishes.knobs and (siblings := CpuSet.union(cores) - cpus):
            advice = f"set the kubelet's CPU manager option {WHOLE_CORES_OPTION}"
            yield "split_core", f"it is tuned, but shares a core with CPU {siblings}; {advice}"


def _why_unwritable(path: str) -> Lack | None:
    if not os.access(path, os.F_OK):
        return Lack(f"this node has no {path}", "use a node that has it")
    return None if os.access(path, os.W_OK) else Lack(f"{path} is read-only", _RIGHTS)
