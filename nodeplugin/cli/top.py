"""`nodeplugin top` shows how busy the pools are, and which containers use them or wait for them."""

import argparse
import sys
from contextlib import suppress
from typing import Any

from rich.live import Live
from rich.text import Text

from nodeplugin.cli import watch
from nodeplugin.cli.noise import noise_report
from nodeplugin.cli.output import console, print_json
from nodeplugin.cli.top_report import draw
from nodeplugin.verify.gather.watched import Watched
from nodeplugin.verify.noise import CpuNoise
from nodeplugin.verify.observed import Observation, Seen, usage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--once", action="store_true", help="print one report, as is done when not on a terminal"
    )
    parser.add_argument("--noise", action="store_true", help="show who disturbs exclusive CPUs")
    watch.add_arguments(parser, shortest=0.1)


def main(args: argparse.Namespace) -> int:
    if args.json:
        print_json(_measure(args)[0])
    elif args.once or not sys.stdout.isatty():
        console().print(draw(*_measure(args)))
    else:
        live = Live(Text("Measuring..."), console=console(), auto_refresh=False)
        with suppress(KeyboardInterrupt), live:
            live.refresh()
            while True:
                live.update(draw(*_measure(args)), refresh=True)
    return 0


def _measure(args: argparse.Namespace) -> tuple[dict[str, Any], list[CpuNoise]]:
    watched = watch.whom(args)
    if not args.noise:
        return _report(watched, watch.watcher(args).look(watched, others=False)), []
    observation, noise = watch.watcher(args).listen(watched, others=False)
    return _report(watched, observation) | {"noise": noise_report(noise)}, noise


def _report(watched: Watched, observation: Observation) -> dict[str, Any]:
    containers = [_container(seen) for seen in observation.containers]
    containers.sort(key=lambda entry: (not entry["heldTo"], -entry["sharedUsed"]))
    return {
        "seconds": round(observation.seconds, 2),
        "pools": [
            {
                "name": name,
                "cpus": str(cpus),
                "size": len(cpus),
                "used": round(sum(observation.cpu_busy.get(cpu, 0) for cpu in cpus), 2),
                "usedByContainers": round(
                    sum(entry["sharedUsed"] for entry in containers if entry["pool"] == name), 2
                ),
            }
            for name, cpus in watched.pools.items()
        ],
        "containers": containers,
    }


def _container(seen: Seen) -> dict[str, Any]:
    promise, used = seen.promise, usage(seen)
    return {
        "name": promise.name,
        "pool": promise.pool,
        "sharedUsed": round(used.shared, 2),
        "budget": promise.budget,
        "sharedWaiting": None if used.waiting is None else round(used.waiting, 2),
        "heldTo": seen.cap.percent if seen.cap.is_hold else None,
        "exclusiveUsed": round(used.exclusive, 2),
        "exclusiveSize": len(promise.exclusive),
        "busiestOnPool": used.busiest_on_pool and used.busiest_on_pool.name,
    }
