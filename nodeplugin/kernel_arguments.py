"""The kernel's boot arguments for low latency, which `plan` writes and `doctor` looks for."""

import re
from dataclasses import dataclass

from nodeplugin.cpuset import MAX_CPU, NO_CPUS, CpuSet

BOOT_CPU = CpuSet.of([0])  # it keeps time for the other CPUs, so its tick never stops

_ISOLATION_FLAGS = frozenset({"nohz", "domain", "managed_irq"})
_NUMBER = "([0-9]{1,9}|N)"
_REGION = re.compile(rf"(?:(?i:all)|{_NUMBER}(?:-{_NUMBER})?)(?::{_NUMBER}/{_NUMBER})?")


def for_low_latency(system: CpuSet, exclusive: CpuSet, no_balancing: bool) -> dict[str, str]:
    tickless = exclusive - BOOT_CPU
    arguments = {
        "nohz_full": str(tickless),
        "rcu_nocbs": str(exclusive),
        "irqaffinity": str(system),
        "isolcpus": f"{'domain,' * no_balancing}managed_irq,{exclusive}",
        "workqueue.unbound_cpus": str(system),
    }
    return {name: value for name, value in arguments.items() if value}


def as_text(arguments: dict[str, str]) -> str:
    return " ".join(f"{name}={value}" for name, value in arguments.items())


def parse(command_line: str) -> list[tuple[str, str]]:
    """Return each argument's name and value, in order.

    As for the kernel, `-` equals `_` in a name, and the words after `--` belong to init.
    """
    arguments = []
    for word in re.findall(r'(?:"[^"]*"|\S)+', command_line):
        if word == "--":
            break
        name, _, value = word.replace('"', "").partition("=")
        arguments.append((name.replace("-", "_"), value))
    return arguments


@dataclass(frozen=True, slots=True)
class Effect:
    """What a kernel makes of its arguments."""

    tickless: CpuSet
    unbalanced: CpuSet
    without_managed_irqs: CpuSet
    without_rcu_callbacks: CpuSet
    with_irqs: CpuSet
    with_workqueues: CpuSet


def effect(arguments: list[tuple[str, str]], present: CpuSet) -> Effect:
    isolated: dict[str, CpuSet] = {}  # by the flag of isolcpus
    lists: dict[str, CpuSet | None] = {}
    for name, value in arguments:
        if name in ("rcu_nocbs", "irqaffinity", "workqueue.unbound_cpus"):
            lists[name] = _cpu_list(value, present)
        elif name in ("isolcpus", "nohz_full"):
            flags, listed = isolation_flags(value) if name == "isolcpus" else ({"nohz"}, value)
            cpus = _cpu_list(listed, present)
            # Repeats add flags. One that would give a flag other CPUs is ignored as a whole.
            if cpus and all(isolated.get(flag, cpus) == cpus for flag in flags):
                isolated |= dict.fromkeys(flags, cpus)
    tickless, unbalanced = isolated.get("nohz", NO_CPUS), isolated.get("domain", NO_CPUS)
    housekeeping = present - tickless - unbalanced
    offloaded = lists.get("rcu_nocbs", NO_CPUS)  # a list that is not valid stands for every CPU
    workqueues = (lists.get("workqueue.unbound_cpus") or present) & housekeeping
    return Effect(
        tickless=tickless,
        unbalanced=unbalanced,
        without_managed_irqs=isolated.get("managed_irq", NO_CPUS),
        without_rcu_callbacks=tickless | (present if offloaded is None else offloaded),
        with_irqs=lists.get("irqaffinity") or present,
        with_workqueues=workqueues or housekeeping,
    )


def isolation_flags(value: str) -> tuple[set[str], str]:
    """Split the value of isolcpus into the flags that count, and the CPU list."""
    listed = re.sub(r"^(?:[A-Za-z][A-Za-z_]*,)*", "", value)
    flags = set(value.removesuffix(listed).split(",")) & _ISOLATION_FLAGS
    return flags or {"domain"}, listed


def _cpu_list(text: str, present: CpuSet) -> CpuSet | None:
    """Read a CPU list as the kernel does, or return None if it would refuse it.

    `N` is the last CPU, `all` is `0-N`, and `2-9:2/4` is the first 2 of every 4 from 2 to 9.
    """
    last, cpus = max(present), NO_CPUS
    for region in text.replace(",", " ").split():
        if not (found := _REGION.fullmatch(region)):
            return None
        numbers = found[1] or "0", found[2] or found[1] or "N", found[3] or "1", found[4] or "1"
        low, high, used, group = (last if each == "N" else int(each) for each in numbers)
        if not (low <= high <= MAX_CPU and group and used <= group):
            return None
        cpus |= CpuSet.of(cpu for cpu in range(low, high + 1) if (cpu - low) % group < used)
    return cpus & present
