"""Checks the running kernel, kubelet and daemon against what `plan --low-latency` writes."""

from collections.abc import Iterator

from nodeplugin import kernel_arguments
from nodeplugin.config.kubelet.keys import OPTIONS, WHOLE_CORES_OPTION
from nodeplugin.cpuset import NO_CPUS
from nodeplugin.doctor.facts import NodeFacts
from nodeplugin.doctor.kubelet import settings_with
from nodeplugin.doctor.layout import exclusive_cpus, layout_of, system_cpus
from nodeplugin.finding import CannotCheckError, Finding, known
from nodeplugin.kernel_arguments import BOOT_CPU
from nodeplugin.text import shorten

_TICK_ARGUMENTS = {"nohz_full", "isolcpus"}


def kernel(facts: NodeFacts) -> Iterator[Finding]:
    machine, system, exclusive = layout_of(facts).machine, system_cpus(facts), exclusive_cpus(facts)
    if not system:
        raise CannotCheckError("the system CPUs are unknown; set reservedCpus")
    given = kernel_arguments.parse(known(facts.command_line, "cannot read /proc/cmdline"))
    has = kernel_arguments.effect(given, facts.online | machine.offline)
    # Without --no-balancing, a node passes whether its load balancing is on or off.
    unbalanced = exclusive if facts.no_balancing else NO_CPUS
    is_met = {
        "nohz_full": exclusive - BOOT_CPU <= has.tickless,
        "rcu_nocbs": exclusive <= has.without_rcu_callbacks,
        "irqaffinity": has.with_irqs & facts.online <= system | BOOT_CPU,  # it is always among them
        "isolcpus": exclusive <= has.without_managed_irqs and unbalanced <= has.unbalanced,
        "workqueue.unbound_cpus": has.with_workqueues & facts.online <= system,
    }
    if short := {name for name, met in is_met.items() if not met}:
        told = (_as_booted(name, given) for name in is_met if name in short)
        message = f"the kernel was booted with {', '.join(told)}, so it is less quiet than the plan"
        flags = (kernel_arguments.isolation_flags(v)[0] for n, v in given if n == "isolcpus")
        if short & _TICK_ARGUMENTS and any("nohz" in each for each in flags):
            short |= _TICK_ARGUMENTS  # the plan's isolcpus has no nohz, so they change together
        keeps_domain = bool(unbalanced or has.unbalanced)
        wanted = kernel_arguments.for_low_latency(system, exclusive, keeps_domain)
        changes = kernel_arguments.as_text({n: v for n, v in wanted.items() if n in short})
        replace = "in place of what is there, " * any(name in short for name, _ in given)
        yield Finding("kernel-arguments", "warning", message, f"{replace}boot with {changes}")
    if has.tickless and is_met["nohz_full"] and not machine.nohz_full:
        yield Finding(
            "nohz-full-ignored",
            "warning",
            "the kernel was booted with nohz_full, and has no tickless CPU",
            "use a kernel that is built with CONFIG_NO_HZ_FULL",
        )


def _as_booted(name: str, given: list[tuple[str, str]]) -> str:
    return shorten(" ".join(f"{n}={value}" for n, value in given if n == name)) or f"no {name}"


def whole_cores(facts: NodeFacts) -> Iterator[Finding]:
    settings = settings_with(facts, OPTIONS)
    has_siblings = any(len(core) > 1 for core in layout_of(facts).machine.cores)
    if has_siblings and not settings.options.get(WHOLE_CORES_OPTION):
        yield Finding(
            "cores-can-be-split",
            "warning",
            "the kubelet can give the threads of one core to two pods, which then slow each other",
            f'set {WHOLE_CORES_OPTION}: "true" in {settings.where("cpuManagerPolicyOptions")}',
        )


def knobs(facts: NodeFacts) -> Iterator[Finding]:
    if facts.daemon.silent:
        raise CannotCheckError(facts.daemon.silent)
    for knob in facts.daemon.missing_knobs:
        cause = knob.cause or knob.missing  # an older daemon tells cause and fix in one sentence
        message = f"the config allows {knob.name}, but pods that ask for it are refused: {cause}"
        otherwise = "take it out of the config"
        fix = f"{knob.fix}; or {otherwise}" if knob.fix else otherwise
        yield Finding("knob-missing", "warning", message, fix)
