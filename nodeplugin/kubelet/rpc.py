"""Makes single gRPC calls on a Unix socket."""

from pathlib import Path

import grpc
from google.protobuf.message import Message

from nodeplugin.errors import OperationError

_OPTIONS = [
    ("grpc.default_authority", "localhost"),  # strict servers refuse the socket's path
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel inherits the last one's back-off
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", 16 * 1024 * 1024),
]


class NoAnswerError(OperationError):
    """The peer took the call, and did not answer in time."""


async def call(socket: Path, method: str, request: Message | None, timeout: float) -> bytes:
    """Make one call and return the encoded reply.

    Raises OperationError. Each call opens its own channel, as calls are rare and the peer may have
    restarted meanwhile.
    """
    try:
        async with grpc.aio.insecure_channel(f"unix:{socket}", _OPTIONS) as channel:
            send: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)
            return await send(request.SerializeToString() if request else b"", timeout=timeout)
    except grpc.aio.AioRpcError as error:
        raise _failure(socket, method, error) from None


def call_blocking(socket: Path, method: str, request: Message | None, timeout: float) -> bytes:
    """Do as `call` does, for a command or a thread that has no event loop."""
    try:
        with grpc.insecure_channel(f"unix:{socket}", _OPTIONS) as channel:
            send: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)
            return send(request.SerializeToString() if request else b"", timeout=timeout)
    except grpc.RpcError as error:
        raise _failure(socket, method, error) from None


def _failure(socket: Path, method: str, error: grpc.RpcError) -> OperationError:
    unreachable = "failed to connect" in (error.details() or "")
    detail = "nothing listens there" if unreachable else error.details()
    kind = NoAnswerError if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED else OperationError
    return kind(f"{method.rpartition('/')[2]} at {socket} failed: {detail}")
