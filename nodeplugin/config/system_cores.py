"""Applies `systemCores`: picks the system's cores among the reserved ones, as `plan` does."""

from nodeplugin.config.settings import Config
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.errors import BadInputError
from nodeplugin.text import plural, quote
from nodeplugin.topology import Machine


def core_cost(machine: Machine, efficient: CpuSet, core: CpuSet) -> tuple[bool, bool]:
    """Return a sort key that puts first the cores that a polling thread would miss least."""
    return bool(core & machine.nohz_full), not core & efficient


def system_cpus(config: Config, machine: Machine, efficient: CpuSet, reserved: CpuSet) -> CpuSet:
    """Choose the system's CPUs from those that the kubelet has reserved.

    Each core comes from the domain that has the most cores left, so the pools end up alike.
    """
    split, count = config.split_by, config.system_cores
    if missing := reserved - machine.online:  # leaving it out would redraw the pools
        raise BadInputError(
            f"systemCores needs every reserved CPU online; bring CPU {quote(missing)} back, "
            "or give reservedCpus"
        )
    domains = [machine.online] if split == "none" else machine.domains[split].values()
    left = [
        sorted(
            (part for core in machine.cores if (part := core & reserved & domain)),
            key=lambda core: core_cost(machine, efficient, core),
            reverse=True,  # the pool has first call on the cheap ones
        )
        for domain in domains or [machine.online]
    ]
    if (cores := sum(map(len, left))) <= count:
        raise BadInputError(
            f"systemCores {count} leaves no pool, as the kubelet's reservedSystemCPUs "
            f"{quote(reserved)} has {plural(cores, 'core')}; lower it, or run nodeplugin plan"
        )
    system = NO_CPUS
    for _ in range(count):
        system |= max(left, key=len).pop(0)
    return system
