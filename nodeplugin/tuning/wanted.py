"""The tuning that should be in force. It follows from the live grants, so no event is missed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.host.power import latency_text
from nodeplugin.placement.grant import Grant
from nodeplugin.pools import Layout


class Places(NamedTuple):
    sysfs: Path
    irq_dir: Path
    procfs: Path


@dataclass(frozen=True)
class DesiredTuning:
    """The settings that the grants ask for. With no arguments, it is the node as it was found."""

    quiet: CpuSet = NO_CPUS
    latencies: Mapping[int, str] = field(default_factory=dict)  # by CPU
    governors: Mapping[int, str] = field(default_factory=dict)
    system: CpuSet = NO_CPUS
    pools: CpuSet = NO_CPUS
    nodes: Mapping[int, CpuSet] = field(default_factory=dict)

    @classmethod
    def of(
        cls, grants: Iterable[Grant], layout: Layout, online: CpuSet, reserved: CpuSet = NO_CPUS
    ) -> "DesiredTuning":
        """`reserved` are the system's CPUs if the config has none that are free."""
        quiet = NO_CPUS
        latencies: dict[int, str] = {}
        governors: dict[int, str] = {}
        # The newest grant wins, as a CPU's last owner may not have been reported as stopped yet.
        for grant in sorted(grants, key=lambda grant: grant.granted_at):
            wishes, cpus = grant.request.wishes, grant.request.exclusive
            if wishes.avoid_interrupts:
                quiet |= cpus
            if wishes.wake_latency is not None:
                latencies |= dict.fromkeys(cpus, latency_text(wishes.wake_latency))
            if wishes.governor:
                governors |= dict.fromkeys(cpus, wishes.governor)
        free = online - quiet
        system, pools = layout.config.reserved_cpus & free or reserved & free, layout.cpus & free
        return cls(quiet, latencies, governors, system, pools, layout.machine.nodes)
