"""Serves the DRA driver's socket. The kubelet finds it by itself, also after its own restart."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import grpc

from nodeplugin import names
from nodeplugin.errors import OperationError
from nodeplugin.host.files import file_identity
from nodeplugin.kubelet.sockets import remove_dead
from nodeplugin.stubs import dra_pb2 as api

CHECK_SECONDS = 10.0
FINISH_SECONDS = 0.5  # for a call in flight as we stop: a failed one costs its pod over a minute
_PREFIX = "nodeplugin-dra-"


class ClaimName(NamedTuple):
    namespace: str
    name: str
    uid: str


class PreparedDevice(NamedTuple):
    request: str
    pool: str
    device: str
    cdi_id: str
    share_id: str


def socket_path(kubelet_dir: Path, instance: str = "00000000") -> Path:
    return kubelet_dir / "plugins_registry" / f"{_PREFIX}{instance}.sock"


class DraPlugin:
    """Answers the kubelet's calls to prepare and unprepare claims.

    Each instance has a socket of its own, so that two can serve during an upgrade.
    """

    def __init__(
        self,
        kubelet_dir: Path,
        prepare: Callable[[ClaimName], Awaitable[Sequence[PreparedDevice]]],
        unprepare: Callable[[str], None],
        on_change: Callable[[str | None, bool], None],
    ) -> None:
        """Take the callbacks.

        `prepare` and `unprepare` raise OperationError if they fail. `on_change` gets the reason why
        the driver is not registered, or None once it is, and whether the kubelet has refused it.
        """
        self._kubelet_dir, self._on_change = kubelet_dir, on_change
        self._prepare, self._unprepare = prepare, unprepare

    async def run(self) -> NoReturn:
        while True:
            path = socket_path(self._kubelet_dir, os.urandom(4).hex())
            self._on_change(f"no kubelet has found {path.parent}/{_PREFIX}*.sock yet", False)
            with contextlib.suppress(OSError):  # listening there says what is wrong
                path.parent.mkdir(parents=True, exist_ok=True)
                remove_dead(path.parent, f"{_PREFIX}*.sock")
            stopping = asyncio.Event()
            server = grpc.aio.server(handlers=self._handlers(stopping))
            try:
                server.add_insecure_port(f"unix:{path}")
            except RuntimeError:
                raise OperationError(f"cannot listen in {path.parent}; is it writable?") from None
            try:
                await server.start()
                while file_identity(path):
                    await asyncio.sleep(CHECK_SECONDS)
            finally:
                stopping.set()
                await server.stop(FINISH_SECONDS)

    def _handlers(self, stopping: asyncio.Event) -> list[grpc.GenericRpcHandler]:
        async def report_no_health(_request: bytes, _context: object) -> None:
            """Hold the stream open, and send nothing.

            Kubelet 1.36 opens it although we do not announce it, and logs an error every 5 s if
            it is not served.
            """
            await stopping.wait()

        unary = grpc.unary_unary_rpc_method_handler
        services: dict[str, dict[str, Any]] = {
            "pluginregistration.Registration": {
                "GetInfo": unary(self._info),
                "NotifyRegistrationStatus": unary(self._status, api.RegistrationStatus.FromString),
            },
            "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin": {
                "NodePrepareResources": unary(self._prepare_all, api.Claims.FromString),
                "NodeUnprepareResources": unary(self._unprepare_all, api.Claims.FromString),
            },
            "v1alpha1.DRAResourceHealth": {
                "NodeWatchResources": grpc.unary_stream_rpc_method_handler(report_no_health),
            },
        }
        return [grpc.method_handlers_generic_handler(*service) for service in services.items()]

    async def _info(self, _request: bytes, _context: object) -> bytes:
        info = api.Info(type="DRAPlugin", name=names.DRIVER, supported_versions=["v1.DRAPlugin"])
        return info.SerializeToString()

    async def _status(self, status: api.RegistrationStatus, _context: object) -> bytes:
        refusal = f"the kubelet refused it ({status.error}); DRA needs Kubernetes 1.34 or later"
        self._on_change(None if status.registered else refusal, not status.registered)
        return b""

    async def _prepare_all(self, request: api.Claims, _context: object) -> bytes:
        reply = api.PrepareReply()

        async def prepare(claim: api.Claim) -> None:
            try:
                devices = await self._prepare(ClaimName(claim.namespace, claim.name, claim.uid))
            except OperationError as error:
                reply.claims[claim.uid].error = f"nodeplugin: {error}"
                return
            reply.claims[claim.uid].devices.extend(
                api.Device(
                    request_names=[each.request],
                    pool_name=each.pool,
                    device_name=each.device,
                    cdi_device_ids=[each.cdi_id],
                    share_id=each.share_id,
                )
                for each in devices
            )

        await asyncio.gather(*map(prepare, request.claims))
        return reply.SerializeToString()

    async def _unprepare_all(self, request: api.Claims, _context: object) -> bytes:
        reply = api.UnprepareReply()
        for claim in request.claims:
            result = reply.claims[claim.uid]
            try:
                self._unprepare(claim.uid)
            except OperationError as error:
                result.error = f"nodeplugin: {error}"
        return reply.SerializeToString()
