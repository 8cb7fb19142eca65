"""Draws the machine by socket, NUMA node, L3 cache and core."""

from collections.abc import Mapping

from rich.columns import Columns
from rich.text import Text
from rich.tree import Tree

from nodeplugin.cpuset import CpuSet
from nodeplugin.topology import Machine


def cpu_map(machine: Machine, marks: Mapping[str, CpuSet] | None = None) -> Tree:
    """Draw the machine, each core in brackets. A CPU in `marks` gets that key as its suffix."""

    def label(cpu: int) -> str:
        return f"{cpu}{''.join(mark for mark, cpus in (marks or {}).items() if cpu in cpus)}"

    def cores(cpus: CpuSet) -> Columns:
        inside = (core & cpus for core in machine.cores if core & cpus)
        return Columns([Text(f"[{' '.join(map(label, core))}]") for core in inside])

    tree = Tree(Text(f"{len(machine.online)} CPUs in {len(machine.cores)} cores", style="bold"))
    for index, socket in sorted(machine.sockets.items()):
        socket_branch = tree.add(Text(f"socket {index}"))
        for node, node_cpus in machine.nodes.items():
            if not (here := socket & node_cpus):
                continue
            title = f"NUMA node {node}" if node in machine.numa else "no NUMA node"
            branch = socket_branch.add(Text(title))
            for cache in machine.l3:
                if cache & here:
                    branch.add(Text(f"L3 cache l3-{cache.first}")).add(cores(cache & here))
            if uncached := here - machine.span("l3", here):
                branch.add(cores(uncached))
    if bare := CpuSet.of(node for node, cpus in machine.numa.items() if not cpus):
        tree.add(Text(f"NUMA nodes without CPUs: {bare}"))
    return tree
