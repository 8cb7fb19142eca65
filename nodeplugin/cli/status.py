"""`nodeplugin status`."""

import argparse
from typing import Any

from nodeplugin.cli import client, options
from nodeplugin.cli.output import console, container_name, print_item, print_json, table
from nodeplugin.text import some


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_paths(parser, "--run-dir")
    options.add_json(parser)


def main(args: argparse.Namespace) -> int:
    report = client.call(args.run_dir, "status")
    if args.json:
        print_json(report)
        return 0
    out = console()
    if report["ready"]:
        print_item(
            "Ready: ", "connected to {name} {version}".format_map(report["runtime"]), "green"
        )
    else:
        print_item("Not ready: ", report["reason"], "red")
    out.print()
    headers = ("Pool", "CPUs", "Containers", "Budget", "State")
    out.print(table(headers, map(_pool_row, report["pools"])))
    out.print()
    if report["containers"]:
        headers = ("Container", "Exclusive", "Pool", "Shared", "State")
        out.print(table(headers, map(_container_row, report["containers"])))
    else:
        out.print("No container has a pool.")
    out.print()
    for entry in report["waiting"]:
        waited = f"{container_name(entry)}, for {entry['waitedSeconds']:.0f} s"
        print_item("Waiting: ", f"{waited}: {entry['reason']}", "yellow")
    for problem in report["problems"]:
        print_item("Problem: ", problem["message"], "yellow")
    if not report["problems"]:
        out.print("No open problems.")
    return 0


def _pool_row(pool: dict[str, Any]) -> tuple[str, ...]:
    # An older daemon has neither key.
    kept_for, by = pool.get("namespaces", []), pool.get("cordonedBy", ["node"] * pool["cordoned"])
    states = {
        "cordoned": "node" in by,
        "cordoned through the API": "api" in by,
        "empty": not pool["cpus"],
        "full": pool["containers"] >= pool["maxContainers"],
        f"kept for {some(kept_for)}": kept_for,
    }
    return (
        pool["name"],
        pool["cpus"] or "-",
        f"{pool['containers']} of {pool['maxContainers']}",
        f"{pool['budgetUsed']} of {pool['budgetTotal']}%",
        ", ".join(state for state, holds in states.items() if holds) or "open",
    )


def _container_row(entry: dict[str, Any]) -> tuple[str, ...]:
    limit = f", budget {entry['budget']}%" if entry["budget"] else ", guard" * entry["guard"]
    tuned = (
        entry.get("avoidInterrupts")
        or entry.get("governor")
        or entry.get("wakeLatency") is not None
    )
    limit += ", pin" * bool(entry.get("pin")) + ", tuned" * bool(tuned)
    cpus = (entry["exclusive"], entry["pool"], entry["shared"] or "-")
    return container_name(entry), *cpus, entry["state"] + limit
