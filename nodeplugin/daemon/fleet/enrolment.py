"""Waits until the cluster lets this daemon read SharedCpuNodes.

With --dra alone, a cluster without them is no fault, and the fleet's code is not loaded till then.
"""

import asyncio
from http import HTTPStatus

from msgspec import Raw

from nodeplugin import names
from nodeplugin.apiserver.client import ApiError, BackOff, Client
from nodeplugin.apiserver.objects import only_named
from nodeplugin.daemon.state.saved import SavedState

ASK_AGAIN_SECONDS = 300.0


async def wait_for_resource(client: Client, node: str, saved: SavedState) -> None:
    path = only_named(f"/apis/{names.FLEET_API}/sharedcpunodes", node)
    back_off = BackOff()
    while True:
        try:
            await client.call("GET", path, Raw)
            return
        except ApiError as error:
            if error.status in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                await saved.set_api_cordons(set())  # nobody could lift them
                await asyncio.sleep(ASK_AGAIN_SECONDS)
            else:  # the job that publishes the seats reports an outage
                await back_off.wait(error)
