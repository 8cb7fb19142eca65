"""`nodeplugin status` shows the daemon's pools, containers and open problems."""

import argparse

from nodeplugin.cli import client, options
from nodeplugin.cli.output import console, print_item, print_json, table
from nodeplugin.status import BORROWED, ContainerReport, PoolReport, StatusReport
from nodeplugin.text import some


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_paths(parser, "--run-dir")
    options.add_json(parser)


def main(args: argparse.Namespace) -> int:
    answer = client.call(args.run_dir, "status")
    if args.json:
        print_json(answer)
        return 0
    report = client.decode(answer, StatusReport)
    out = console()
    if report.ready:
        print_item(
            "Ready: ", f"connected to {report.runtime.name} {report.runtime.version}", "green"
        )
    else:
        print_item("Not ready: ", report.reason or "", "red")
    if report.way:
        print_item("Way: ", str(report.way), "green" if report.dra_resource else "yellow")
    out.print()
    headers = ("Pool", "CPUs", "Containers", "Budget", "State")
    out.print(table(headers, map(_pool_row, report.pools)) if report.pools else "No pool yet.")
    out.print()
    if report.containers:
        headers = ("Container", "Exclusive", "Pool", "Shared", "State")
        out.print(table(headers, map(_container_row, report.containers)))
    else:
        out.print("No container has a pool.")
    out.print()
    for entry in report.waiting:
        waited = f"{entry.name}, for {entry.waited_seconds:.0f} s"
        print_item("Waiting: ", f"{waited}: {entry.reason}", "yellow")
    for problem in report.problems:
        if problem.message not in (report.reason or ""):
            print_item("Problem: ", problem.message, "yellow")
    if not report.problems:
        out.print("No open problems.")
    return 0


def _pool_row(pool: PoolReport) -> tuple[str, ...]:
    kept_for = pool.namespaces
    by = pool.cordoned_by or ["node"] * pool.cordoned  # an older daemon does not say who cordoned
    states = {
        "cordoned": "node" in by,
        "cordoned through the API": "api" in by,
        "empty": not pool.cpus,
        "full": pool.containers >= pool.max_containers,
        f"kept for {some(kept_for)}": kept_for,
    }
    state = ", ".join(each for each, holds in states.items() if holds) or "open"
    return (
        pool.name,
        pool.cpus or "-",
        f"{pool.containers} of {pool.max_containers}",
        f"{pool.budget_used} of {pool.budget_total}%",
        f"{state}; {where}" if (where := BORROWED.get(pool.borrowed or "")) else state,
    )


def _container_row(entry: ContainerReport) -> tuple[str, ...]:
    limit = f", budget {entry.budget}%" if entry.budget else ", guard" * entry.guard
    tuned = entry.avoid_interrupts or entry.governor or entry.wake_latency is not None
    limit += ", pin" * bool(entry.pin) + ", tuned" * bool(tuned)
    cpus = (entry.exclusive, entry.pool, entry.shared or "-")
    return entry.name, *cpus, entry.state + limit
