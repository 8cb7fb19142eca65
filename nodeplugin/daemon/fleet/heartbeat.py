"""Renews a Lease to show that the daemon runs, and whether its status is current.

An idle node writes nothing else.
"""

import asyncio
import time
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from typing import NoReturn

from nodeplugin.apiserver import fleet
from nodeplugin.apiserver.objects import Named
from nodeplugin.daemon.fleet.api import Api
from nodeplugin.daemon.fleet.shared_cpu_node import OwnSharedCpuNode

FIRST_SECONDS = 5.0  # for the first status, so that a hand-over does not show as a fault
LOOK_SECONDS = 0.1


async def keep_beating(api: Api, own: OwnSharedCpuNode) -> NoReturn:
    await _until_current(own, FIRST_SECONDS, LOOK_SECONDS)
    while True:
        if await api.persist("renew the heartbeat", partial(_beat, api, own)):
            await asyncio.sleep(fleet.HEARTBEAT_SECONDS)
        else:
            await _until_current(own, fleet.HEARTBEAT_SECONDS, 1)


async def _until_current(own: OwnSharedCpuNode, seconds: float, interval: float) -> None:
    deadline = time.monotonic() + seconds
    while own.why_stale() and time.monotonic() < deadline:
        await asyncio.sleep(interval)


async def _beat(api: Api, own: OwnSharedCpuNode) -> bool:
    """Renew the Lease, and return whether it vouches for the status.

    The duration says that, and not the annotation, which an older daemon would leave in place.
    """
    path, name = fleet.leases_path(api.namespace), fleet.heartbeat_name(api.node)
    why_stale = own.why_stale()
    spec = {
        "holderIdentity": api.node,
        "leaseDurationSeconds": fleet.VOID_SECONDS if why_stale else fleet.DEAD_SECONDS,
        "renewTime": f"{datetime.fromtimestamp(time.time(), UTC):%Y-%m-%dT%H:%M:%S.%f}Z",
    }
    cause = {fleet.STALE_ANNOTATION: why_stale}
    patch = {"metadata": {"annotations": cause}, "spec": spec}
    if not await api.unless(HTTPStatus.NOT_FOUND, "PATCH", f"{path}/{name}", patch):
        labels, annotations = {fleet.HEARTBEAT_LABEL: "true"}, cause if why_stale else {}
        metadata = await api.owned_by_node(name, labels=labels, annotations=annotations)
        await api.call("POST", path, Named, {"metadata": metadata, "spec": spec})
    return not why_stale
