"""`nodeplugin pools` checks a config and lists its pools, with no daemon."""

import argparse

from nodeplugin.cli import options
from nodeplugin.cli.output import console, print_item, print_json, table
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.placement.borrowing import lend, place
from nodeplugin.text import some


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    options.add_json(parser)


def main(args: argparse.Namespace) -> int:
    layout = options.config_source(args).load()
    reserved = layout.config.reserved_cpus or CpuSet.of([layout.machine.online.first])
    if layout.config.borrows:  # as on an empty node whose kubelet has reserved its least
        layout = layout.lending(lend(layout, reserved, NO_CPUS, {}), reserved)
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
        if few := [pool.name for pool in layout.pools if place(layout, pool, reserved) != "home"]:
            print_item(
                "",
                f"Even an empty node has too few cores at home for pool {some(few)}. Lower "
                "coresPerPool, or have fewer reserved or isolated CPUs there.",
            )
    else:
        needed = layout.cpus | layout.config.reserved_cpus
        out.print(f"The kubelet's reservedSystemCPUs must include {needed}.")
    return 0
