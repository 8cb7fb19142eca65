"""Checks that the pools suit the machine, and finds what else can run on them."""

from collections.abc import Iterator

from nodeplugin import remedies
from nodeplugin.config.kubelet.keys import RESERVED
from nodeplugin.config.node_facts import IrqbalanceFacts
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.doctor.facts import NodeFacts
from nodeplugin.finding import CannotCheckError, Finding, known
from nodeplugin.kernel_arguments import BOOT_CPU
from nodeplugin.pools import Layout
from nodeplugin.text import plural, some

_PLAN = "nodeplugin plan"


def layout_of(facts: NodeFacts) -> Layout:
    return known(facts.layout, "the pools are unknown; start the daemon or give --config")


def _reserved(facts: NodeFacts) -> CpuSet:
    settings = facts.kubelet.settings if facts.kubelet else None
    if settings and RESERVED not in settings.unknown:
        return settings.reserved
    if not layout_of(facts).config.reserved_cpus:
        raise CannotCheckError("the system's CPUs are unknown; set reservedCpus in the config")
    return NO_CPUS


def system_cpus(facts: NodeFacts) -> CpuSet:
    layout = layout_of(facts)
    return (layout.config.reserved_cpus or _reserved(facts)) - layout.cpus


def exclusive_cpus(facts: NodeFacts) -> CpuSet:
    """Return the CPUs that the kubelet can give to a container as its own."""
    layout = layout_of(facts)
    return facts.online - _reserved(facts) - layout.cpus - layout.config.reserved_cpus


def reach(facts: NodeFacts) -> Iterator[Finding]:
    """Check that the cgroups above the pods allow the pools' CPUs.

    On cgroup v2 a container's cpuset is only a request, which those cgroups narrow.
    """
    pool = layout_of(facts).cpus & facts.online
    for name, allowed in known(facts.cgroups, "found no cgroups").pod_limits.items():
        if barred := pool - allowed:
            yield Finding(
                "pool-out-of-reach",
                "error",
                f"the cgroup {name} has CPUs {allowed}, so no pod can run on pool CPU {barred}",
                f"add CPU {barred} to its AllowedCPUs or cpuset.cpus, and to no cpuset partition",
            )


def shape(facts: NodeFacts) -> Iterator[Finding]:
    if facts.config_fault:
        fix = "mend it, or the daemon will not start; this checks it"
        command = f"nodeplugin pools --config {remedies.CONFIG_PATH}"
        yield Finding("config-invalid", "error", facts.config_fault, fix, command)
        return
    layout = layout_of(facts)
    machine = layout.machine
    for pool in layout.pools:
        whole = CpuSet.union(core for core in machine.cores if core & pool.cpus)
        if siblings := whole - pool.cpus:
            yield Finding(
                "pool-splits-core",
                "warning",
                f"pool {pool.name} shares a core with CPU {siblings}, and slows what runs there",
                f"give the pool whole cores, CPUs {whole}, or take a new layout",
                _PLAN,
            )
        if isolated := pool.cpus & machine.isolated:
            yield Finding(
                "pool-isolated",
                "error",
                f"pool {pool.name} holds isolated CPU {isolated}, to which the scheduler does "
                "not spread threads",
                f"take CPU {isolated} out of the pool, or out of the kernel's isolcpus and reboot",
            )
    if both := layout.cpus & layout.config.reserved_cpus:
        yield Finding(
            "pool-overlaps-system",
            "warning",
            f"pool CPU {both} is also in reservedCpus, so pods compete with the system there",
            "give the system and the pools cores of their own",
            _PLAN,
        )


def numa(facts: NodeFacts) -> Iterator[Finding]:
    layout = layout_of(facts)
    reserves = not layout.config.borrows
    nodes = {n: cpus for n, cpus in layout.machine.nodes.items() if cpus & exclusive_cpus(facts)}
    if bare := CpuSet.of(
        node
        for node, cpus in nodes.items()
        if not any(pool.span and pool.span <= cpus for pool in layout.pools)
    ):
        yield Finding(
            "numa-without-pool",
            "warning",
            f"NUMA node {bare} has no pool of its own, so its containers get remote CPUs",
            "put CPUs of each node in sharedCpus, and " * reserves + "set splitBy: numa",
            f"{_PLAN} --shared-cores-per numa=1" if reserves else None,
        )


def host_daemons(facts: NodeFacts) -> Iterator[Finding]:
    pool, system = layout_of(facts).cpus, system_cpus(facts)
    processes = known(facts.host_processes, "the host's processes are not visible from here")
    if intruders := [process for process in processes if process.cpus & pool]:
        reached = CpuSet.union(process.cpus for process in intruders) & pool
        is_v1 = bool(facts.cgroups and facts.cgroups.version == 1)
        fix, command = (
            "reserve a core for the system beside the pool, and keep daemons on it",
            _PLAN,
        )
        if system and is_v1:
            fix = f"set CPUAffinity={system} under [Manager] in a file in {remedies.MANAGER_DIR}"
            fix += f" and reboot, but only with {remedies.FIXED_RUNTIMES}"
        elif system:
            fix = f"give the slices of the host AllowedCPUs={system}"
            command = remedies.confine_daemons(system)
        yield Finding(
            "daemons-on-pool",
            "warning",
            f"{plural(len(intruders), 'host program')} can run on pool CPU {reached}: "
            f"{some(process.name for process in intruders)}",
            fix,
            command,
        )


def _interrupt_cpus(facts: NodeFacts) -> tuple[CpuSet, CpuSet]:
    """Return the CPUs on which interrupts belong, and those that they should stay off."""
    pool = layout_of(facts).cpus
    home = system_cpus(facts) or pool  # with no CPU of the system's, the pool is the lesser evil
    if not home:
        raise CannotCheckError("the kubelet has not said which CPUs it reserves")
    return home, (pool | exclusive_cpus(facts)) - home


def _how_to_ban(found: IrqbalanceFacts, banned: CpuSet) -> str:
    fix = (
        f"give irqbalance {remedies.BAN_LIST}={banned} and an empty {remedies.BAN_MASK} in a last "
        f"EnvironmentFile, {remedies.IRQBALANCE_ENVIRONMENT}, and restart it; this "
        "needs irqbalance 1.8 or later"
    )
    if found.overriding:
        return f"remove what overrides the ban from {some(found.overriding)}, then {fix}"
    return fix


def irqbalance(facts: NodeFacts) -> Iterator[Finding]:
    found = known(facts.irqbalance, "irqbalance does not run")
    home, away = _interrupt_cpus(facts)
    ban = known(found.ban, "irqbalance does not answer on its socket, which only root may use")
    if unbanned := (away & facts.online) - ban:
        origin = f"; its ban is set by {found.set_by}" if found.set_by else ""
        yield Finding(
            "irqbalance-off-system",
            "warning",
            f"irqbalance can move interrupts to CPU {unbanned}{origin}",
            _how_to_ban(found, facts.online - home),
            remedies.ban_irqbalance(facts.online - home),
        )


def interrupts(facts: NodeFacts) -> Iterator[Finding]:
    pool, (home, away) = layout_of(facts).cpus, _interrupt_cpus(facts)
    movable = known(facts.interrupts, "cannot read /proc/irq")
    if stray := [irq for irq in movable if irq.cpus & away]:
        reached = CpuSet.union(irq.cpus for irq in stray)
        kinds = {"pool": reached & away & pool, "exclusive": reached & away - pool}
        fix = f"boot with irqaffinity={home}, and move them now"
        if facts.irqbalance and facts.irqbalance.ban is None:  # a known ban has its own check
            fix += f"; if they return, {_how_to_ban(facts.irqbalance, facts.online - home)}"
        yield Finding(
            "irqs-off-system",
            "warning",
            f"{plural(len(stray), 'interrupt')} can fire on "
            f"{' and '.join(f'{kind} CPU {cpus}' for kind, cpus in kinds.items() if cpus)}: "
            f"{some(f'{irq.number} ({irq.name})' for irq in stray)}",
            fix,
            remedies.move_interrupts(home),
        )


def tickless(facts: NodeFacts) -> Iterator[Finding]:
    layout = layout_of(facts)
    nohz, exclusive = layout.machine.nohz_full, exclusive_cpus(facts)
    fix = f"boot with nohz_full={exclusive - BOOT_CPU}"
    if busy := nohz & facts.online - exclusive:
        message = f"pool or system CPU {busy} is in nohz_full, which makes each task switch dearer"
        yield Finding("nohz-full-on-pool", "warning", message, fix)
    if nohz and (ticking := exclusive - BOOT_CPU - nohz):
        message = f"pods can be given CPU {ticking}, which nohz_full={nohz} leaves ticking"
        yield Finding("nohz-full-incomplete", "warning", message, fix)
