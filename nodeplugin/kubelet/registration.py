"""Keeps one device plugin registered, however the registration is lost."""

import asyncio
import contextlib
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import grpc

from nodeplugin.errors import OperationError
from nodeplugin.host.files import file_identity
from nodeplugin.kubelet import rpc
from nodeplugin.kubelet.device_plugin import DevicePlugin
from nodeplugin.kubelet.sockets import listens, remove_dead
from nodeplugin.stubs import deviceplugin_pb2 as api

# A restarted kubelet kills the mixed pods that it admits again before we are back, and may begin
# at any moment. So we look for it often, and only less often once it has long been away.
LOOK_SECONDS = 0.01
QUICK_LOOKS = 6000
RETRY_SECONDS = 0.04
QUICK_TRIES = 250
SLOW_RETRY_SECONDS = 1.0
# A kubelet that stops ends the stream, which wakes us at once. This catches deleted sockets.
CHECK_SECONDS = 10.0
STREAM_SECONDS = 5.0  # from Register to the kubelet's ListAndWatch


def socket_path(directory: Path, resource: str, instance: str = "00000000") -> Path:
    readable = resource.rpartition("/")[2][:9]
    return directory / f"nodeplugin-{readable}-{_checksum(resource)}-{instance}.sock"


def _checksum(resource: str) -> str:
    return f"{zlib.crc32(resource.encode()):08x}"


class Registration:
    def __init__(
        self, plugin: DevicePlugin, directory: Path, on_change: Callable[[str, str | None], None]
    ) -> None:
        """`on_change` gets the resource and why it is not registered, or None once it is."""
        self._plugin, self._on_change = plugin, on_change
        self._ours = socket_path(directory, plugin.resource)
        self._kubelets = directory / "kubelet.sock"
        self._server: grpc.aio.Server | None = None
        self._served: object = None
        self._refusals = 0

    async def run(self) -> NoReturn:
        remove_dead(self._ours.parent, f"nodeplugin-*-{_checksum(self._plugin.resource)}*.sock")
        try:
            while True:
                try:
                    await self._register_and_wait()
                except (OperationError, OSError) as error:
                    self._on_change(self._plugin.resource, str(error))
                await asyncio.sleep(RETRY_SECONDS)
        finally:
            await self._stop_serving()

    async def _register_and_wait(self) -> NoReturn:
        plugin = self._plugin
        # End the old stream first: when it ends, the kubelet drops whoever holds the name.
        await self._stop_serving()
        if not listens(self._kubelets):
            self._refusals = 0
            self._on_change(plugin.resource, f"no kubelet listens at {self._kubelets}")
            await self._wait_for_kubelet()
        kubelet = file_identity(self._kubelets)
        await self._serve()
        streams_before = plugin.streams_opened
        request = api.Registration(
            version="v1beta1",
            endpoint=self._ours.name,
            resource_name=plugin.resource,
            options=plugin.options,
        )
        self._refusals += 1
        if self._refusals > QUICK_TRIES:  # this kubelet will not have us, so spare its log
            await asyncio.sleep(SLOW_RETRY_SECONDS)
        await rpc.call(self._kubelets, "/v1beta1.Registration/Register", request, 10)
        self._refusals = 0
        self._on_change(plugin.resource, None)

        loop = asyncio.get_running_loop()
        deadline = loop.time() + STREAM_SECONDS
        while self._serving() and file_identity(self._kubelets) == kubelet:
            opened = plugin.streams_opened > streams_before
            if opened and not plugin.watched:
                raise OperationError("the kubelet ended the stream")
            if not opened and loop.time() > deadline:
                raise OperationError("the kubelet never asked for the devices")
            plugin.stream_ended.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(CHECK_SECONDS if opened else RETRY_SECONDS):
                    await plugin.stream_ended.wait()
        raise OperationError("the sockets were replaced")

    async def _wait_for_kubelet(self) -> None:
        looks = 0
        while not listens(self._kubelets):
            looks += 1
            await asyncio.sleep(LOOK_SECONDS if looks < QUICK_LOOKS else RETRY_SECONDS)

    def _serving(self) -> bool:
        return self._served is not None and file_identity(self._ours) == self._served

    async def _serve(self) -> None:
        """Serve the plugin on a socket with a new name.

        A kubelet can refuse for good a path that it has seen before.
        """
        self._ours = socket_path(self._ours.parent, self._plugin.resource, os.urandom(4).hex())
        server = grpc.aio.server(handlers=[self._plugin.handler()])
        try:
            server.add_insecure_port(f"unix:{self._ours}")
        except RuntimeError:
            raise OperationError(f"cannot listen at {self._ours}; is it writable?") from None
        self._server, self._served = server, file_identity(self._ours)
        await server.start()

    async def _stop_serving(self) -> None:
        server, self._server, self._served = self._server, None, None
        if server:
            await server.stop(None)
