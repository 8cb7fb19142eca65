"""The pools as configured, and what is usable of them."""

from collections.abc import Mapping

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.daemon.state.changes import Changes, PoolsChanged
from nodeplugin.daemon.state.problems import Problems
from nodeplugin.pools import Layout


class Pools:
    def __init__(self, layout: Layout, problems: Problems, changes: Changes) -> None:
        self._problems, self._changes = problems, changes
        self.configured = layout
        self.usable = layout  # without the CPUs that are offline or held, and with the borrowed
        self.online = layout.machine.online
        self.reserved = NO_CPUS  # by the kubelet's last word, to this daemon or an earlier one
        self._taken = NO_CPUS
        self._lent: Mapping[str, CpuSet] = {}

    @property
    def present(self) -> Layout:
        """The pools as configured, with the CPUs that they have borrowed."""
        return self.usable if self.configured.config.borrows else self.configured

    def configure(self, layout: Layout, online: CpuSet) -> None:
        self.configured, self.online = layout, online
        shared, system = layout.named_cpus - online, layout.config.reserved_cpus - online
        faults = {
            f"pool CPU {shared} is offline, and left out of its pool until it returns": shared,
            f"CPU {system} of reservedCpus is offline; remove it or bring it online": system,
        }
        self._problems.set("cpu_offline", "; ".join(filter(faults.get, faults)) or None)
        self._derive()

    def set_taken(self, cpus: CpuSet, lent: Mapping[str, CpuSet] = {}) -> None:
        """Leave out the shared CPUs that containers hold exclusively, and add those `lent`."""
        if (cpus, lent) != (self._taken, self._lent):
            self._taken, self._lent = cpus, lent
            self._derive()

    def _derive(self) -> None:
        unusable = (self.configured.cpus - self.online) | self._taken
        self.usable = self.configured.without(unusable) if unusable else self.configured
        if self.configured.config.borrows:
            self.usable = self.configured.lending(self._lent, self.reserved)
        self._changes.publish(PoolsChanged())
