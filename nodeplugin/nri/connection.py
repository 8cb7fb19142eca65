"""The daemon's NRI connection. It registers, answers each call in time, and dials again."""

import asyncio
import logging
import time
from collections.abc import Awaitable
from pathlib import Path
from typing import NoReturn, cast

from google.protobuf.message import DecodeError, Message

from nodeplugin.errors import OperationError
from nodeplugin.nri import wire
from nodeplugin.nri.plugin import Handler, Plugin, UnknownMethodError
from nodeplugin.stubs import nri_pb2 as nri

log = logging.getLogger(__name__)

FAILED = 2
UNIMPLEMENTED = 12
_READ_BYTES = 64 * 1024
_SUCCESS = nri.Answer()

# A late answer starts the container without its pool, so we give up well before the runtime does.
DEADLINE_SHARE = 0.7
# A runtime whose side of Synchronize failed can leave the socket open and say nothing.
HANDSHAKE_SECONDS = 15.0
FIRST_RETRY_SECONDS = 0.05
LAST_RETRY_SECONDS = 1.0
# Nothing tells us when the runtime has applied Synchronize's updates and begins to send events.
SECONDS_PER_UPDATE = 0.1
MAX_SETTLE_SECONDS = 3.0


async def stay_connected(socket: Path, name: str, index: str, handler: Handler) -> NoReturn:
    registration = nri.Registration(plugin_name=name, plugin_idx=index)
    delay = FIRST_RETRY_SECONDS
    while True:
        connection = _Connection(registration, handler)
        reason = await connection.run(socket)
        handler.disconnected(f"not connected to the runtime at {socket} ({reason})")
        delay = FIRST_RETRY_SECONDS if connection.served else min(delay * 2, LAST_RETRY_SECONDS)
        await asyncio.sleep(delay)


class _Connection(asyncio.BufferedProtocol):
    """One connection to the runtime, from dialling until either side hangs up.

    It reads into one buffer, as asyncio would otherwise map 256 KiB afresh for every call.
    """

    def __init__(self, registration: nri.Registration, handler: Handler) -> None:
        self._loop = asyncio.get_running_loop()
        self._registration, self._handler = registration, handler
        self._plugin = Plugin(handler, self._settle)
        self._decoder, self._buffer = wire.Decoder(), memoryview(bytearray(_READ_BYTES))
        self._transport: asyncio.Transport | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._timer = self._loop.call_later(HANDSHAKE_SECONDS, self.close, "it never synchronised")
        self._closed: asyncio.Future[str] = self._loop.create_future()
        self.served = False

    async def run(self, socket: Path) -> str:
        """Serve until the connection ends, and say why it did."""
        try:
            await self._loop.create_unix_connection(lambda: self, str(socket))
            return await self._closed
        except OSError as error:
            return error.strerror or str(error)
        finally:
            self.close("stopping")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        payload = self._registration.SerializeToString()
        call = nri.Call(service=wire.RUNTIME_SERVICE, method="RegisterPlugin", payload=payload)
        self._send(wire.RUNTIME_CHANNEL, 1, wire.REQUEST, call)

    def connection_lost(self, exc: Exception | None) -> None:
        self.close(str(exc or "it hung up"))

    def pause_writing(self) -> None:
        if self._transport:  # a peer that stops reading must not make us buffer without end
            self._transport.pause_reading()

    def resume_writing(self) -> None:
        if self._transport:
            self._transport.resume_reading()

    def close(self, reason: str) -> None:
        self._timer.cancel()
        for task in self._tasks:
            task.cancel()
        if self._transport:
            self._transport.abort()
            self._transport = None
        if not self._closed.done():
            self._closed.set_result(reason)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        try:
            for channel, stream, kind, body in self._decoder.feed(bytes(self._buffer[:nbytes])):
                if (channel, kind) == (wire.PLUGIN_CHANNEL, wire.REQUEST):
                    self._serve(stream, nri.Call.FromString(body))
                elif (channel, kind) == (wire.RUNTIME_CHANNEL, wire.RESPONSE):
                    status = nri.Answer.FromString(body).status
                    if status.code:
                        self.close(f"it refused our registration: {status.message}")
        except (wire.WireError, DecodeError) as error:
            self.close(f"it sent bad data: {error}")
        except Exception:
            # An error reply could refuse a container that never asked; hanging up refuses none.
            log.exception("failed to answer the runtime; reconnecting to start afresh")
            self.close("an internal error")

    def _serve(self, stream: int, call: nri.Call) -> None:
        began = time.monotonic()
        try:
            reply = self._plugin.call(call.method, call.payload)
        except UnknownMethodError:
            self._respond(stream, _failure(UNIMPLEMENTED, f"no method {call.method}"))
            return
        except OperationError as refusal:
            self._finish(stream, call, _failure(FAILED, str(refusal)), began)
            return
        if reply is None:
            self._finish(stream, call, _SUCCESS, began)
        elif isinstance(reply, Message):
            self._finish(stream, call, nri.Answer(payload=reply.SerializeToString()), began)
        else:
            task = self._loop.create_task(self._serve_in_time(stream, call, reply, began))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def _serve_in_time(
        self, stream: int, call: nri.Call, reply: Awaitable[Message], began: float
    ) -> None:
        limit = DEADLINE_SHARE * (call.timeout_nano / 1e9 or self._plugin.request_timeout)
        try:
            async with asyncio.timeout_at(began + limit):
                answer = nri.Answer(payload=(await reply).SerializeToString())
        except OperationError as refusal:
            answer = _failure(FAILED, str(refusal))
        except TimeoutError:
            answer = _failure(FAILED, f"no answer within {limit:.1f}s; the kubelet will try again")
        self._finish(stream, call, answer, began)

    def _finish(self, stream: int, call: nri.Call, answer: nri.Answer, began: float) -> None:
        self._respond(stream, answer)
        self._handler.answered(call.method, time.monotonic() - began)

    def _respond(self, stream: int, answer: nri.Answer) -> None:
        self._send(wire.PLUGIN_CHANNEL, stream, wire.RESPONSE, answer)

    def _send(self, channel: int, stream: int, kind: int, message: Message) -> None:
        if self._transport:
            packet = wire.Packet(channel, stream, kind, message.SerializeToString())
            self._transport.write(wire.encode(packet))

    def _settle(self, updates: int) -> None:
        self._timer.cancel()
        delay = min(updates * SECONDS_PER_UPDATE, MAX_SETTLE_SECONDS)
        self._timer = self._loop.call_later(delay, self._become_ready)

    def _become_ready(self) -> None:
        self.served = True
        self._handler.ready()


def _failure(code: int, message: str) -> nri.Answer:
    return nri.Answer(status=nri.Status(code=code, message=f"nodeplugin: {message}"))
