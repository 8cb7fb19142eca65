"""`kubectl nodeplugin`. It reaches the cluster through kubectl, so any kubeconfig serves."""

import argparse
from collections.abc import Sequence

from nodeplugin.cli import run_command
from nodeplugin.kubectl import advising, maintenance, reports, rollout, watching
from nodeplugin.kubectl.options import (
    add_common,
    add_nodes,
    add_pod,
    add_timeout,
    add_watch_time,
    in_parsing_order,
    name_of_kind,
)
from nodeplugin.version import __version__


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="kubectl nodeplugin",
        description="Shared CPU pools across a cluster's nodes.",
        epilog="Exit 0 is success, 1 a failed check or operation, 2 bad input.",
    )
    parser.add_argument("--version", action="version", version=f"nodeplugin {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, summary: str, main: object) -> argparse.ArgumentParser:
        made = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        made.set_defaults(main=main)
        add_common(made)
        return made

    add_nodes(command("status", "show each node's config, pools and problems", reports.status))
    add_nodes(command("doctor", "show what doctor and verify last found", reports.doctor))
    add_nodes(command("pods", "list the containers that depend on nodeplugin", reports.pods))
    add_pod(command("explain", "say why a pod got its pool, or did not", reports.explain), "pod")
    made = command("top", "show who uses the pools now", watching.top)
    add_nodes(made)
    add_watch_time(made, "--interval", "top", "2s")
    made = command("threads", "list a pod's threads, and check where they run", watching.threads)
    add_pod(made, "pod")
    add_watch_time(made, "--interval", "threads", "2s")
    made = command("advise", "say what pools would save on the nodes", advising.advise)
    add_nodes(made)
    add_watch_time(made, "--duration", "advise", "60s")
    for name, summary in (
        ("cordon", "keep new containers out of a pool"),
        ("uncordon", "end a cordon or a drain that was made through kubectl"),
        ("drain", "cordon a pool and move its containers to others"),
    ):
        made = command(name, summary, maintenance.order)
        made.add_argument("pool", metavar="POOL", help="a name from status")
        add_nodes(made, required=True)
        add_timeout(made, "5m")
    made = command("rebalance", "move containers to a nearer pool", maintenance.rebalance)
    add_nodes(made)
    add_pod(made, "--pod")
    made.add_argument("--dry-run", action="store_true", help="only say what would move")
    add_timeout(made, "5m")
    made = command("rollout", "follow a policy until its nodes have it", rollout.follow)
    made.add_argument(
        "policy", type=name_of_kind("sharedcpupolicy", "sharedcpupolicies"), metavar="POLICY"
    )
    add_nodes(made)
    add_timeout(made, "30m")
    args = parser.parse_args(in_parsing_order(argv))
    args.json |= args.output == "json"
    return args


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(_parse, argv)
