"""Decides when --dra-resource may be served: once no trace of its tickets is left on the node.

A kubelet that knows the name as a device plugin's restarts no container that got it through DRA.
"""

import asyncio
from http import HTTPStatus
from typing import NoReturn
from urllib.parse import quote as escape

from msgspec import Struct, field

from nodeplugin import names
from nodeplugin.apiserver.claims import API
from nodeplugin.apiserver.client import ApiError, BackOff, Client
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.errors import OperationError
from nodeplugin.kubelet.device_checkpoint import remembered_resources

LOOK_SECONDS = 5.0


class _NodeStatus(Struct):
    capacity: dict[str, str] = {}


class _NodeWithCapacity(Struct):
    status: _NodeStatus = field(default_factory=_NodeStatus)


class _ClassSpec(Struct, rename="camel"):
    extended_resource_name: str = ""


class _DeviceClass(Struct):
    spec: _ClassSpec = field(default_factory=_ClassSpec)


class ExtendedResource:
    def __init__(self, settings: Settings, client: Client, readiness: Readiness) -> None:
        self._settings, self._client, self._readiness = settings, client, readiness
        self._name = settings.dra_resource

    async def run(self) -> NoReturn:
        readiness, back_off = self._readiness, BackOff()
        while True:
            try:
                fault = self._why_tickets_count()
                if not (fault or readiness.dra_resource):  # the API is not asked once it is served
                    fault = await self._why_none_would_come()
                readiness.set_dra_resource(fault)
                back_off.reset()
            except ApiError as error:
                readiness.set_dra_resource(str(error))
                await back_off.wait(error)
            await asyncio.sleep(LOOK_SECONDS)

    def _why_tickets_count(self) -> str | None:
        if self._name in self._readiness.registered:
            return (
                "pods held its tickets as the daemon started; drain the node and restart the daemon"
            )
        try:
            known = self._name in remembered_resources(self._settings.device_plugin_dir)
        except OperationError as error:
            return str(error)
        return (
            "the kubelet remembers its tickets, and takes five minutes to forget" if known else None
        )

    async def _why_none_would_come(self) -> str | None:
        """Return why the scheduler would not use DRA for the resource, or None if it would."""
        node = self._settings.node_name
        found = await self._client.call("GET", f"/api/v1/nodes/{escape(node)}", _NodeWithCapacity)
        if self._name in found.status.capacity:
            gone = f'{{"{self._name}":null}}'
            return (
                f"the Node still lists it; run kubectl patch node {node} --subresource=status "
                f"""-p '{{"status":{{"capacity":{gone},"allocatable":{gone}}}}}'"""
            )
        if await self._class_serves_it():
            return None
        return (
            f"DeviceClass {names.RESOURCE_CLASS} lacks that extendedResourceName; switch on the "
            "feature gate DRAExtendedResource, and apply the class again"
        )

    async def _class_serves_it(self) -> bool:
        try:
            path = f"{API}/deviceclasses/{names.RESOURCE_CLASS}"
            found = await self._client.call("GET", path, _DeviceClass)
        except ApiError as error:
            if error.status not in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND):
                raise
            return error.status == HTTPStatus.FORBIDDEN  # a kubelet's credentials may not look
        return found.spec.extended_resource_name == self._name
