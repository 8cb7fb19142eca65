"""One gRPC call on a Unix socket."""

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
    """A channel for each call: they are rare, and the peer may have restarted since the last."""
    try:
        async with grpc.aio.insecure_channel(f"unix:{socket}", _OPTIONS) as channel:
            send: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(method)
            return await send(request.SerializeToString() if request else b"", timeout=timeout)
    except grpc.aio.AioRpcError as error:
        unreachable = "failed to connect" in (error.details() or "")
        detail = "nothing listens there" if unreachable else error.details()
        late = error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        kind = NoAnswerError if late else OperationError
        raise kind(f"{method.rpartition('/')[2]} at {socket} failed: {detail}") from None
