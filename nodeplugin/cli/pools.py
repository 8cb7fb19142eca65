"""`nodeplugin pools` checks a config and lists its pools, with no daemon."""

import argparse

from nodeplugin.cli import options
from nodeplugin.cli.output import console, print_item, print_json, table
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.placement.borrowing import lend
from nodeplugin.pools import Layout


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    options.add_json(parser)


def main(args: argparse.Namespace) -> int:
    layout = options.config_source(args).load()
    if layout.config.borrows:
        layout = _on_an_empty_node(layout)
    if args.json:
        print_json({"pools": [{"name": p.name, "cpus": str(p.cpus)} for p in layout.pools]})
        return 0
    rows = (
        (
            pool.name,
            pool.cpus,
            ",".join(str(n) for n, cpus in layout.machine.nodes.items() if cpus & pool.cpus),
            layout.capacity(pool),
        )
        for pool in layout.pools
    )
    out = console()
    out.print(table(("Pool", "CPUs", "NUMA nodes", "Most containers"), rows))
    if layout.config.borrows:
        print_item(
            "", "The pools would borrow these first. The kubelet needs only the static policy."
        )
    else:
        needed = layout.cpus | layout.config.reserved_cpus
        out.print(f"The kubelet's reservedSystemCPUs must include {needed}.")
    return 0


def _on_an_empty_node(layout: Layout) -> Layout:
    """Lend as if the kubelet had reserved only its least, which is the first CPU."""
    reserved = layout.config.reserved_cpus or CpuSet.of([layout.machine.online.first])
    return layout.lending(lend(layout, reserved, NO_CPUS, {}))
