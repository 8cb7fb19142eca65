"""The kernel's boot arguments for low latency, which `plan` writes and `doctor` looks for."""

import re

from nodeplugin.cpuset import CpuSet

BOOT_CPU = CpuSet.of([0])  # it keeps time for the other CPUs, so its tick never stops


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


def parse(command_line: str) -> dict[str, str]:
    """Read the kernel's command line by the kernel's own rules.

    The last of a repeated argument counts, `-` equals `_` in a name, and the words after `--`
    belong to init.
    """
    arguments = {}
    for word in re.findall(r'(?:"[^"]*"|\S)+', command_line):
        if word == "--":
            break
        name, _, value = word.replace('"', "").partition("=")
        arguments[name.replace("-", "_")] = value
    return arguments
