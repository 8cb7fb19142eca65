"""`nodeplugin post-delete` marks the reports of an uninstalled release's daemons as stopped.

The daemons cannot say so themselves, as an uninstall takes their rights before it stops them.
"""

import argparse
import asyncio
import time
from functools import partial
from http import HTTPStatus

from msgspec import Raw, structs

from nodeplugin.apiserver import fleet, trust
from nodeplugin.apiserver.client import ApiError, Client
from nodeplugin.apiserver.credentials import read_access
from nodeplugin.apiserver.objects import timestamp
from nodeplugin.cli import options
from nodeplugin.text import plural


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--namespace", default="nodeplugin", help="of the release (nodeplugin)")
    add("--kubeconfig", type=options.path, metavar="FILE", help="in place of the pod's account")


def main(args: argparse.Namespace) -> int:
    print(f"Marked {plural(asyncio.run(_mark(args)), 'report')} as stopped.")
    return 0


async def _mark(args: argparse.Namespace) -> int:
    """Mark the report of each node with a heartbeat. A daemon that still runs writes it anew."""
    client = Client(partial(asyncio.to_thread, read_access, args.kubeconfig))
    path = f"{fleet.leases_path(args.namespace)}?labelSelector={fleet.HEARTBEAT_LABEL}"
    heartbeats, _ = await client.list_and_watch(path, fleet.Lease)
    conditions = [
        structs.replace(each, last_transition_time=timestamp(time.time()))
        for each in trust.stopped("its daemon has been uninstalled")
    ]
    count = 0
    for lease in heartbeats:
        node = lease.metadata.name.removeprefix(fleet.heartbeat_name(""))
        try:
            patch = {"status": {"conditions": conditions}}
            await client.call("PATCH", f"{fleet.NODES}/{node}/status", Raw, patch)
            count += 1
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
    return count
