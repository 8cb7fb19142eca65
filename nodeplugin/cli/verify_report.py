"""Prints the report of `verify`, on a node and in the kubectl plugin."""

from typing import Any

from msgspec import convert

from nodeplugin.cli.findings import print_findings, tally
from nodeplugin.cli.output import console, print_item, table
from nodeplugin.finding import Finding
from nodeplugin.text import plural

_MAX_ROWS = 15  # so that the verdict on a healthy node fits a screen of 24 lines


def print_containers(report: dict[str, Any], threads: bool) -> None:
    out, containers = console(), report["containers"]
    if containers:
        headers = ("Container", "Cpuset", "Quota", "Throttled", "Threads")
        listed = containers if threads else containers[:_MAX_ROWS]
        out.print(table(headers, map(_row, listed)))
        if more := len(containers) - len(listed):
            out.print(f"and {more} more, which --threads lists")
        out.print()
    for container in containers if threads else ():
        print_item("", container["name"])
        columns = ("Thread", "Name", "Mask", "Place", "Last CPU", "Busy", "Mask from")
        out.print(table(columns, map(_thread_row, container["threads"])))
        for each in container["maskReasons"]:
            print_item(f"{each['code']}: ", each["reason"])
        out.print()


def print_verdict(report: dict[str, Any]) -> None:
    containers, findings = report["containers"], convert(report["findings"], list[Finding])
    print_findings(findings, "violation")
    count = plural(sum(sum(each["places"].values()) for each in containers), "thread")
    checked = f"{count} in {plural(len(containers), 'container')}"
    console().print(f"Checked {checked}: {tally(findings, 'violation')}.")


def _row(container: dict[str, Any]) -> tuple[object, ...]:
    return (
        container["name"],
        "?" if container["cpuset"] is None else container["cpuset"],
        "finite" if container["quotaFiles"] else "none",
        container["throttledPeriods"],
        ", ".join(f"{count} {place}" for place, count in container["places"].items() if count),
    )


def _thread_row(thread: dict[str, Any]) -> tuple[object, ...]:
    facts = (thread[key] for key in ("id", "name", "mask", "place", "lastCpu"))
    return *facts, f"{thread['busy']:.0%}", f"{thread['maskFrom']}: {thread['maskReason']}"
