"""`nodeplugin pre-delete` fails while pods have pools, and so stops an uninstall."""

import argparse
import asyncio
from functools import partial
from pathlib import Path

from nodeplugin import names
from nodeplugin.admission.holders import pods_with_pools
from nodeplugin.apiserver.client import Client
from nodeplugin.apiserver.credentials import read_access
from nodeplugin.cli import options
from nodeplugin.errors import OperationError
from nodeplugin.store.run_dir import peek_grants, peek_prepared

MAX_NAMED = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    options.add_paths(parser, "--run-dir")
    add("--release", metavar="NAME", help="check this Helm release's nodes, and not this node")
    add("--namespace", default="nodeplugin", help="of that release (nodeplugin)")
    add(
        "--resource",
        action="append",
        metavar="NAME",
        help=f"a resource that it serves; repeatable ({', '.join(names.DEFAULT_RESOURCES)})",
    )
    add("--kubeconfig", type=options.path, metavar="FILE", help="in place of the pod's account")


def main(args: argparse.Namespace) -> int:
    found = asyncio.run(_of_release(args)) if args.release else _on_this_node(args.run_dir)
    if not found:
        print("No pod has a pool.")
        return 0
    more = [f"and {len(found) - MAX_NAMED} more"] if len(found) > MAX_NAMED else []
    why = "these have pools, and without the daemon they could not restart, or not end:"
    skip = "helm uninstall --no-hooks" if args.release else "systemd/uninstall --force"
    fix = f"delete those pods or drain their nodes first; {skip} skips this check"
    raise OperationError("\n".join([why, *found[:MAX_NAMED], *more, fix]))


async def _of_release(args: argparse.Namespace) -> list[str]:
    client = Client(partial(asyncio.to_thread, read_access, args.kubeconfig))
    resources = args.resource or names.DEFAULT_RESOURCES
    return [
        f"pod {pod.metadata.namespace}/{pod.metadata.name} on {pod.spec.node_name}"
        async for pod in pods_with_pools(client, args.namespace, args.release, resources)
    ]


def _on_this_node(run_dir: Path) -> list[str]:
    containers = [f"container {grant.request.name}" for grant in peek_grants(run_dir) or ()]
    return containers + [f"claim {claim.name}" for claim in peek_prepared(run_dir)]
