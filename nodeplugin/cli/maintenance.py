"""The commands that close pools and move containers.

They are `nodeplugin cordon`, `uncordon`, `drain`, `apply` and `rebalance`.
"""

import argparse
import json
import sys

from nodeplugin.cli import client, options
from nodeplugin.cli.plain_options import seconds
from nodeplugin.status import CordonReport, MovedContainer, MovesReport, StuckContainer
from nodeplugin.text import printable

_CORDONS = ("cordon", "uncordon")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, command = parser.add_argument, parser.get_default("command")
    if command == "rebalance":
        add("pod", nargs="?", metavar="NAMESPACE/POD", help="only this one (all)")
    elif command != "apply":
        add("pool", metavar="POOL", help="a name from `nodeplugin status`")
    options.add_paths(parser, "--run-dir")
    options.add_json(parser)
    if command not in _CORDONS:
        add("--grace", type=seconds, metavar="TIME", help="how long both pools are kept (5s)")
        add("--dry-run", action="store_true", help="say what would move, and change nothing")
        add(
            "--force",
            action="store_true",
            help="move even if that unpins threads or breaks CRI-O's execs",
        )


def main(args: argparse.Namespace) -> int:
    if args.command in _CORDONS:
        return _set_cordon(args)
    if args.command == "drain":
        return _move(args, pool=args.pool)
    if args.command == "rebalance" and args.pod is not None:
        namespace, pod = options.split_pod(args.pod)
        return _move(args, namespace=namespace, pod=pod)
    return _move(args)


def _set_cordon(args: argparse.Namespace) -> int:
    answer = client.call(args.run_dir, args.command, pool=args.pool)
    report = client.decode(answer, CordonReport)
    if args.json:
        print(json.dumps(answer, indent=2))
    elif report.cordoned:
        print(f"Cordoned {args.pool}. Containers that keep running there: {report.containers}.")
    else:
        print(f"Uncordoned {args.pool}.")
    return 0


def _move(args: argparse.Namespace, **which: str) -> int:
    def progress(line: str) -> None:
        print(printable(line), file=sys.stderr if args.json else sys.stdout, flush=True)

    flags = {"grace": args.grace, "dry_run": args.dry_run, "force": args.force}
    answer = client.call(args.run_dir, args.command, progress, **which, **flags)
    report = client.decode(answer, MovesReport)
    if args.json:
        print(json.dumps(answer, indent=2))
    else:
        for moved in report.moved:
            verb = "would move" if args.dry_run else "moved"
            print(f"{_describe(moved, f'{verb} from')} to {moved.to_pool} ({moved.to_cpus})")
        if not report.moved and not report.stuck:
            print("Nothing to move.")
    sys.stdout.flush()
    for stuck in report.stuck:
        verb = "would stay on" if args.dry_run else "stays on"
        print(f"nodeplugin: {_describe(stuck, verb)}: {printable(stuck.reason)}", file=sys.stderr)
    return 1 if report.stuck else 0


def _describe(entry: MovedContainer | StuckContainer, verb: str) -> str:
    return f"{printable(entry.name)} {verb} {entry.from_pool} ({entry.from_cpus or 'no CPUs'})"
