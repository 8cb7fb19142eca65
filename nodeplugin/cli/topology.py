"""`nodeplugin topology` draws the machine's CPUs."""

import argparse
from collections.abc import Iterable

from nodeplugin.cli import options
from nodeplugin.cli.cpu_map import cpu_map
from nodeplugin.cli.output import console, print_json
from nodeplugin.cpuset import CpuSet
from nodeplugin.host.sysfs import read_machine
from nodeplugin.topology import Machine


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_paths(parser, "--sysfs")
    options.add_json(parser)


def main(args: argparse.Namespace) -> int:
    machine = read_machine(args.sysfs)
    if args.json:
        print_json(machine_report(machine))
        return 0
    out = console()
    out.print(cpu_map(machine))
    out.print("Each [ ] is a core with its CPUs.")
    lists = {"Online": machine.online, "Offline": machine.offline, "Isolated": machine.isolated}
    for title, cpus in lists.items():
        if cpus:
            out.print(f"{title}: {cpus}")
    return 0


def machine_report(machine: Machine) -> dict[str, object]:
    return {
        "online": str(machine.online),
        "sockets": _lists(machine.sockets.values()),
        "numa": {str(node): str(cpus) for node, cpus in machine.numa.items()},
        "l3": _lists(machine.l3),
        "cores": _lists(machine.cores),
    }


def _lists(groups: Iterable[CpuSet]) -> list[str]:
    return [str(cpus) for cpus in sorted(groups, key=lambda cpus: cpus.first)]
