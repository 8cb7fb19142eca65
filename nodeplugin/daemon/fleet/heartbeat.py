"""Renews a Lease to show that the daemon's event loop runs. An idle node writes nothing else."""

import asyncio
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from typing import NoReturn

from nodeplugin.apiserver import fleet
from nodeplugin.apiserver.objects import Named
from nodeplugin.daemon.fleet.api import Api


async def keep_beating(api: Api) -> NoReturn:
    while True:
        await api.persist("renew the heartbeat", partial(_beat, api))
        await asyncio.sleep(fleet.HEARTBEAT_SECONDS)


async def _beat(api: Api) -> None:
    path, name = fleet.leases_path(api.namespace), fleet.heartbeat_name(api.node)
    spec = {
        "holderIdentity": api.node,
        "leaseDurationSeconds": fleet.DEAD_SECONDS,
        "renewTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}Z",
    }
    if not await api.unless(HTTPStatus.NOT_FOUND, "PATCH", f"{path}/{name}", {"spec": spec}):
        metadata = await api.owned_by_node(name, labels={fleet.HEARTBEAT_LABEL: "true"})
        await api.call("POST", path, Named, {"metadata": metadata, "spec": spec})
