"""Draws the report of `top`, on a node and in the kubectl plugin."""

from collections.abc import Sequence
from typing import Any

from rich.console import Group
from rich.text import Text

from nodeplugin.cli.noise import draw_noise
from nodeplugin.cli.output import table
from nodeplugin.verify.noise import CpuNoise


def draw(report: dict[str, Any], noise: Sequence[CpuNoise] = ()) -> Group:
    pools = (
        (p["name"], p["cpus"], f"{p['used']:.2f} of {p['size']}", f"{p['usedByContainers']:.2f}")
        for p in report["pools"]
    )
    containers = (
        (
            c["name"],
            c["pool"],
            f"{c['sharedUsed']:.2f}{_limit(c)}",
            "-" if c["sharedWaiting"] is None else f"{c['sharedWaiting']:.2f}",
            f"{c['exclusiveUsed']:.2f} of {c['exclusiveSize']}",
            c["busiestOnPool"] or "-",
        )
        for c in report["containers"]
    )
    headers = ("Container", "Pool", "On pool", "Waiting", "On exclusive", "Busiest on pool")
    return Group(
        table(("Pool", "CPUs", "Busy", "By its containers"), pools),
        Text(),
        table(headers, containers) if report["containers"] else Text("No container has a pool."),
        Text(),
        draw_noise(noise),
        Text(f"In CPUs, over {report['seconds']:.1f} s."),
    )


def _limit(container: dict[str, Any]) -> str:
    if container["heldTo"]:
        return f", held to {container['heldTo'] / 100:g}"
    return f" of {container['budget'] / 100:g}" if container["budget"] else ""
