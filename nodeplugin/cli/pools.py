"""`nodeplugin pools` checks a config and lists its pools, with no daemon."""

import argparse

from nodeplugin.cli import options
from nodeplugin.cli.output import console, print_json, table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    options.add_json(parser)


def main(args: argparse.Namespace) -> int:
    layout = options.config_source(args).load()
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
    needed = layout.cpus | layout.config.reserved_cpus
    out.print(f"The kubelet's reservedSystemCPUs must include {needed}.")
    return 0
