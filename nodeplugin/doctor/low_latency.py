"""Checks the running kernel, kubelet and daemon against what `plan --low-latency` writes."""

import re
from collections.abc import Iterator

from nodeplugin import kernel_arguments
from nodeplugin.config.kubelet.keys import OPTIONS, WHOLE_CORES_OPTION
from nodeplugin.cpuset import CpuSet
from nodeplugin.doctor.facts import NodeFacts
from nodeplugin.doctor.kubelet import settings_with
from nodeplugin.doctor.layout import exclusive_cpus, layout_of, system_cpus
from nodeplugin.errors import BadInputError
from nodeplugin.finding import CannotCheckError, Finding, known
from nodeplugin.text import quote, shorten


def kernel(facts: NodeFacts) -> Iterator[Finding]:
    machine, system, exclusive = layout_of(facts).machine, system_cpus(facts), exclusive_cpus(facts)
    if not system:
        raise CannotCheckError("the system CPUs are unknown; set reservedCpus")
    found = kernel_arguments.parse(known(facts.command_line, "cannot read /proc/cmdline"))
    # Without --no-balancing, a node passes whether its load balancing is on or off.
    no_balancing = facts.no_balancing or bool(machine.isolated)
    wanted = kernel_arguments.for_low_latency(system, exclusive, no_balancing)
    if "rcu_nocbs" not in found and exclusive <= machine.nohz_full:  # nohz_full implies it
        del wanted["rcu_nocbs"]
    differ = {
        name: value
        for name, value in wanted.items()
        if name not in found or _meaning(found[name], facts.online) != _meaning(value, facts.online)
    }
    if differ:
        has = (
            f"{name}={shorten(found[name])}" if name in found else f"no {name}" for name in differ
        )
        yield Finding(
            "kernel-arguments",
            "warning",
            f"the kernel was booted with {', '.join(has)}, so exclusive CPUs are not as quiet as "
            "they could be",
            f"boot with {kernel_arguments.as_text(differ)}",
        )
    if "nohz_full" in wanted.keys() - differ and not machine.nohz_full:
        yield Finding(
            "nohz-full-ignored",
            "warning",
            "the kernel was booted with nohz_full, and has no tickless CPU",
            "use a kernel that is built with CONFIG_NO_HZ_FULL",
        )


def _meaning(value: str, online: CpuSet) -> tuple[frozenset[str], CpuSet]:
    """Split a kernel argument's value into its flags and its online CPUs."""
    flags, cpus = re.split(r"(?=[0-9])|$", value, maxsplit=1)
    try:
        return frozenset(filter(None, flags.split(","))), CpuSet.parse(cpus) & online
    except BadInputError:
        raise CannotCheckError(f"the kernel argument {quote(value)} is no plain CPU list") from None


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
