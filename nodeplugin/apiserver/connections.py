"""Opens and reuses HTTPS connections to the API server.

A burst of requests reuses connections, because in the daemon each TLS handshake would hold up the
runtime's calls on the same event loop.
"""

import asyncio
import contextlib
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

import h11
import msgspec

from nodeplugin.apiserver.credentials import Access

IDLE_SECONDS = 1.0
LIFE_SECONDS = 10.0  # an older connection is not reused, so the credentials are read afresh
# Probes keep a silent watch in a firewall's table, and show within 30 s that it has been dropped.
KEEP_ALIVE = {socket.TCP_KEEPIDLE: 15, socket.TCP_KEEPINTVL: 5, socket.TCP_KEEPCNT: 3}


class Connection:
    def __init__(
        self, access: Access, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.access, self._reader, self._writer = access, reader, writer
        self._http, self._opened_at = h11.Connection(h11.CLIENT), time.monotonic()

    @classmethod
    async def open(cls, access: Access) -> "Connection":
        for tls in access.tls[:-1]:
            with contextlib.suppress(ssl.SSLCertVerificationError):
                return await cls._open(access, tls)
        return await cls._open(access, access.tls[-1])

    @classmethod
    async def _open(cls, access: Access, tls: ssl.SSLContext) -> "Connection":
        url = urlsplit(access.url)
        name = access.server_name or url.hostname or ""
        reader, writer = await asyncio.open_connection(
            url.hostname, url.port or 443, ssl=tls, server_hostname=name
        )
        if tcp := writer.get_extra_info("socket"):  # None if the server has hung up already
            tcp.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in KEEP_ALIVE.items():
                tcp.setsockopt(socket.IPPROTO_TCP, option, value)
        return cls(access, reader, writer)

    async def ask(self, method: str, path: str, body: object) -> h11.Response:
        """Send a request and return the head of the answer. Any failure closes the connection."""
        try:
            parts = _request(self.access, method, path, body)
            self._writer.write(b"".join(self._http.send(part) or b"" for part in parts))
            while not isinstance(head := await self.next_event(), h11.Response):
                pass
        except BaseException:
            self.close()
            raise
        return head

    async def next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self._reader.read(65536))
        return event

    def renew(self) -> bool:
        """Make the connection ready for another request, and return whether that worked.

        A connection cannot be reused once it is too old, or if its last answer was not read whole.
        """
        is_young = time.monotonic() - self._opened_at < LIFE_SECONDS
        if fit := is_young and set(self._http.states.values()) == {h11.DONE}:
            self._http.start_next_cycle()
        return fit

    def close(self) -> None:
        self._writer.transport.abort()


class Connections:
    """Opens connections, and keeps up to `max_spares` idle ones for the next requests.

    The credentials are read for each new connection, or with `rereads_access` for each request.
    """

    def __init__(
        self, read_access: Callable[[], Awaitable[Access]], max_spares: int, rereads_access: bool
    ) -> None:
        self._read_access, self._rereads_access = read_access, rereads_access
        self._max_spares = max_spares
        self._spares: dict[Connection, asyncio.Task[None]] = {}  # each with its `_expire` task

    async def ask(self, method: str, path: str, body: object) -> tuple[Connection, h11.Response]:
        """Send a request. The caller reads the answer's body, and then calls `release`."""
        access = await self._read_access() if self._rereads_access else None
        if spare := self._take_spare(access):
            # The server may have hung up meanwhile. Each of our requests is safe to send twice.
            with contextlib.suppress(OSError, h11.RemoteProtocolError):
                return spare, await spare.ask(method, path, body)
        connection = await Connection.open(access or await self._read_access())
        return connection, await connection.ask(method, path, body)

    def release(self, connection: Connection) -> None:
        if len(self._spares) >= self._max_spares or not connection.renew():
            connection.close()
        else:
            self._spares[connection] = asyncio.create_task(self._expire(connection))

    def _take_spare(self, access: Access | None) -> Connection | None:
        """Take the newest idle connection. If `access` is given, close any that has another."""
        while self._spares:
            spare, expiry = self._spares.popitem()
            expiry.cancel()
            if access in (None, spare.access):
                return spare
            spare.close()
        return None

    async def _expire(self, connection: Connection) -> None:
        """Close a connection that stays idle. As a task, this also runs when the loop ends."""
        try:
            await asyncio.sleep(IDLE_SECONDS)
        finally:
            if self._spares.get(connection) is asyncio.current_task():
                del self._spares[connection]
                connection.close()


def _request(access: Access, method: str, path: str, body: object) -> tuple[h11.Event, ...]:
    url, data = urlsplit(access.url), b"" if body is None else msgspec.json.encode(body)
    patch = "json-patch+json" if isinstance(body, list) else "merge-patch+json"
    headers = {
        "Host": url.netloc,
        "User-Agent": "nodeplugin",
        "Accept": "application/json",
        "Content-Type": f"application/{patch if method == 'PATCH' else 'json'}",
        "Content-Length": str(len(data)),
    }
    if access.token:
        headers["Authorization"] = f"Bearer {access.token}"
    target = url.path.rstrip("/") + path
    lines = [(name.encode(), value.encode()) for name, value in (*headers.items(), *access.headers)]
    head = h11.Request(method=method, target=target, headers=lines)
    return head, h11.Data(data), h11.EndOfMessage()
