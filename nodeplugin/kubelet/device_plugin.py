"""The DevicePlugin service for one resource name."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import grpc

from nodeplugin.errors import OperationError
from nodeplugin.stubs import deviceplugin_pb2 as api

_Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
_SLICE_DEVICES = 500


class Edits(NamedTuple):
    """What a container gets with its devices. Each key is a path in it, with the host's path."""

    mounts: Mapping[str, str]  # all read-only
    devices: Mapping[str, str] = {}


class DeviceSource(Protocol):
    """What stands behind the devices of one resource name."""

    def edits(self, devices: Sequence[int]) -> Edits:
        """Return the edits, which the kubelet keeps for the whole life of the pod."""

    def prepare(self, devices: Sequence[int]) -> None:
        """Make the paths that the edits name. Raises OperationError."""


class DevicePlugin:
    """Offers the kubelet a number of devices under one resource name.

    The devices are numbered from 0, so their ids are the same after any restart.
    """

    def __init__(
        self,
        resource: str,
        source: DeviceSource,
        why_gate_closed: Callable[[], str | None],
        prefer_low_ids: bool = False,
    ) -> None:
        self.resource = resource
        self.options = api.Options(
            pre_start_required=True, get_preferred_allocation_available=prefer_low_ids
        )
        self._source, self._why_closed = source, why_gate_closed
        self._count: int | None = None
        self._watchers: set[asyncio.Event] = set()
        self.streams_opened = 0
        self.stream_ended = asyncio.Event()

    @property
    def watched(self) -> bool:
        return bool(self._watchers)

    def offer(self, count: int) -> None:
        if count != self._count:
            self._count = count
            for watcher in self._watchers:
                watcher.set()

    def handler(self) -> grpc.GenericRpcHandler:
        unary = grpc.unary_unary_rpc_method_handler
        methods: dict[str, Any] = {
            "GetDevicePluginOptions": unary(self._options),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(self._list_and_watch),
            "GetPreferredAllocation": unary(self._prefer, api.PreferenceRequest.FromString),
            "Allocate": unary(self._allocate, api.IdsPerContainer.FromString),
            "PreStartContainer": unary(self._gate, api.Ids.FromString),
        }
        return grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)

    async def _options(self, _request: bytes, _context: _Context) -> bytes:
        return self.options.SerializeToString()

    async def _list_and_watch(self, _request: bytes, _context: _Context) -> AsyncIterator[bytes]:
        changed = asyncio.Event()
        self._watchers.add(changed)
        self.streams_opened += 1
        try:
            while True:
                changed.clear()
                if self._count is not None:
                    yield await _device_list(self._count)
                await changed.wait()
        finally:
            self._watchers.discard(changed)
            self.stream_ended.set()

    async def _prefer(self, request: api.PreferenceRequest, _context: _Context) -> bytes:
        """Prefer low ids, as the high ids are those that go when fewer devices are offered."""
        reply = api.IdsPerContainer()
        for each in request.containers:
            rest = sorted(set(each.available) - set(each.must_include), key=lambda i: (len(i), i))
            reply.containers.add(ids=[*each.must_include, *rest][: each.size])
        return reply.SerializeToString()

    async def _allocate(self, request: api.IdsPerContainer, context: _Context) -> bytes:
        reply = api.AllocateReply()
        for container in request.containers:
            numbers = await _numbers(container, context)
            # An error here would fail the pod for good; the gate reports it and gets retried.
            with contextlib.suppress(OperationError):
                self._source.prepare(numbers)
            edits, answer = self._source.edits(numbers), reply.containers.add()
            for path, source in edits.mounts.items():
                answer.mounts.add(container_path=path, host_path=source, read_only=True)
            for path, source in edits.devices.items():
                answer.devices.add(container_path=path, host_path=source, permissions="rwm")
        return reply.SerializeToString()

    async def _gate(self, request: api.Ids, context: _Context) -> bytes:
        try:
            self._source.prepare(await _numbers(request, context))  # a reboot takes the paths away
            reason = self._why_closed()
        except OperationError as error:
            reason = str(error)
        if reason:
            await context.abort(grpc.StatusCode.UNAVAILABLE, f"nodeplugin: {reason}")
        return b""


async def _device_list(count: int) -> bytes:
    """Encode a list of `count` devices.

    All are Healthy, as the kubelet fails a pod for good over an Unhealthy device.
    """
    parts = []
    for first in range(0, count, _SLICE_DEVICES):
        if first:
            await asyncio.sleep(0)  # lets an NRI call in
        ids = range(first, min(first + _SLICE_DEVICES, count))
        devices = (api.Device(id=str(number), health="Healthy") for number in ids)
        parts.append(api.Devices(devices=devices).SerializeToString())
    return b"".join(parts)  # to protobuf, messages in a row are one message


async def _numbers(devices: api.Ids, context: _Context) -> list[int]:
    if not devices.ids or not all(i.isascii() and i.isdigit() and len(i) < 8 for i in devices.ids):
        message = f"nodeplugin: devices {devices.ids[:4]!r} are not ours; recreate the pod"
        await context.abort(grpc.StatusCode.INVALID_ARGUMENT, message)
    return [int(device) for device in devices.ids]
