"""A small HTTP server for probes and scrapes. It answers one request on each connection."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple

from nodeplugin.daemon.recent import put_last

MAX_HEAD_BYTES = 16 * 1024
MAX_CONNECTIONS = 32
REQUEST_SECONDS = 10.0


class Page(NamedTuple):
    status: HTTPStatus
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


Routes = Mapping[str, Callable[[], Awaitable[Page]]]


async def serve_pages(host: str, port: int, routes: Routes) -> asyncio.Server:
    """Serve `routes`, on all addresses if `host` is empty. Raises OSError if it cannot listen."""
    clients: dict[asyncio.StreamWriter, None] = {}

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if oldest := put_last(clients, writer, None, MAX_CONNECTIONS):
            oldest.transport.abort()  # so that idle clients cannot shut out a probe
        gone = (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError)
        try:
            with contextlib.suppress(*gone, asyncio.CancelledError):
                async with asyncio.timeout(REQUEST_SECONDS):
                    writer.write(await _answer(await reader.readuntil(b"\r\n\r\n"), routes))
                    writer.close()
                    await writer.wait_closed()
        finally:
            if not writer.is_closing() or writer.transport.get_write_buffer_size():
                writer.transport.abort()
            clients.pop(writer, None)

    return await asyncio.start_server(serve, host or None, port, limit=MAX_HEAD_BYTES)


async def _answer(head: bytes, routes: Routes) -> bytes:
    words = head.partition(b"\r\n")[0].decode(errors="replace").split(" ")
    if len(words) != 3:
        page = Page(HTTPStatus.BAD_REQUEST, b"not an HTTP request\n")
    elif not (route := routes.get(words[1].partition("?")[0])):
        page = Page(HTTPStatus.NOT_FOUND, f"try {', '.join(routes)}\n".encode())
    elif words[0] not in ("GET", "HEAD"):
        page = Page(HTTPStatus.METHOD_NOT_ALLOWED, b"use GET\n")
    else:
        page = await route()
    lines = (
        f"HTTP/1.1 {page.status.value} {page.status.phrase}",
        f"Content-Type: {page.content_type}",
        f"Content-Length: {len(page.body)}",
        "Allow: GET, HEAD",
        "Connection: close",
    )
    return "\r\n".join((*lines, "", "")).encode() + (b"" if words[0] == "HEAD" else page.body)
