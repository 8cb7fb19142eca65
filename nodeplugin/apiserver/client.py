"""Requests and watches, on the caller's loop. They are few, so each has a connection of its own."""

import asyncio
import contextlib
import random
from asyncio import sslproto
from collections.abc import AsyncGenerator, Awaitable, Callable
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import urlsplit

import h11
import msgspec

from nodeplugin.apiserver.credentials import Access
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.text import shorten

_Object = TypeVar("_Object")
REQUEST_SECONDS = 10.0
WATCH_SECONDS = 300
MAX_BODY_BYTES = 32 * 1024 * 1024
FIRST_RETRY_SECONDS = 0.25
LAST_RETRY_SECONDS = 30.0

# asyncio keeps a buffer of this size for each connection, and its own is 256 KiB.
sslproto.SSLProtocol.max_size = 32 * 1024


class ApiError(OperationError):
    def __init__(self, message: str, status: int = 0, retry_after: float = 0) -> None:
        super().__init__(message)
        self.status = status  # 0 when no answer came
        self.retry_after = retry_after


class BackOff:
    def __init__(self, longest: float = LAST_RETRY_SECONDS) -> None:
        self._delay, self._longest = FIRST_RETRY_SECONDS, longest

    @property
    def has_failed_often(self) -> bool:
        return self._delay > 4 * FIRST_RETRY_SECONDS

    def reset(self) -> None:
        self._delay = FIRST_RETRY_SECONDS

    async def wait(self, error: ApiError) -> None:
        """With jitter, or a fleet would come back all at once."""
        asked = min(error.retry_after, LAST_RETRY_SECONDS)
        await asyncio.sleep(max(asked, self._delay * random.uniform(0.5, 1)))
        self._delay = min(2 * self._delay, self._longest)


class _Status(msgspec.Struct):
    message: str = ""


class Client:
    """Every failure is an ApiError."""

    def __init__(self, read_access: Callable[[], Awaitable[Access]]) -> None:
        self._read_access = read_access

    async def call(
        self, method: str, path: str, kind: type[_Object], body: object = None
    ) -> _Object:
        data = bytearray()
        async with contextlib.aclosing(self._chunks(method, path, body, REQUEST_SECONDS)) as chunks:
            async for chunk in chunks:
                data += chunk
                _check_size(data, path)
        return decode(data, kind, path)

    async def watch(self, path: str, kind: type[_Object]) -> AsyncGenerator[_Object, None]:
        """`path` has a query already. The server ends it after some minutes."""
        path, pending = f"{path}&watch=true&timeoutSeconds={WATCH_SECONDS}", bytearray()
        seconds = WATCH_SECONDS + REQUEST_SECONDS
        async with contextlib.aclosing(self._chunks("GET", path, None, seconds)) as chunks:
            async for chunk in chunks:
                pending += chunk
                _check_size(pending, path)
                if b"\n" in chunk:
                    *lines, pending = pending.split(b"\n")
                    for line in filter(None, lines):
                        yield decode(line, kind, path)

    async def _chunks(
        self, method: str, path: str, body: object, seconds: float
    ) -> AsyncGenerator[bytes, None]:
        what, writer = f"{method} {shorten(path.partition('?')[0], 400)}", None
        deadline = asyncio.get_running_loop().time() + seconds
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                access = await self._read_access()
                url, http = urlsplit(access.url), h11.Connection(h11.CLIENT)
                name = _for_tls(access.server_name or url.hostname or "")
                reader, writer = await asyncio.open_connection(
                    url.hostname, url.port or 443, ssl=access.tls, server_hostname=name
                )
                writer.write(_request(http, access, method, path, body))
                while not isinstance(head := await _next_event(http, reader), h11.Response):
                    pass
                if head.status_code >= HTTPStatus.MULTIPLE_CHOICES:
                    raise _refusal(what, head, await _next_event(http, reader))
            while True:
                async with asyncio.timeout_at(deadline):
                    event = await _next_event(http, reader)
                if not isinstance(event, h11.Data):
                    return
                yield event.data
        except BadInputError as error:
            raise ApiError(f"no access to the API server: {error}") from None
        except (OSError, ValueError, h11.ProtocolError) as error:
            # The text of an error in our own request could hold the token.
            ours = isinstance(error, h11.LocalProtocolError)
            why = "bad token or URL" if ours else shorten(error, 400) or "no answer in time"
            raise ApiError(f"cannot reach the API server for {what} ({why})") from None
        finally:
            if writer:
                writer.transport.abort()


def _for_tls(name: str) -> Any:
    """Given text, ssl loads the tables for international names: 0.4 MiB."""
    return name.encode() if name.isascii() else name


def _request(http: h11.Connection, access: Access, method: str, path: str, body: object) -> bytes:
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
    head = h11.Request(
        method=method, target=url.path.rstrip("/") + path, headers=[*headers.items()]
    )
    return b"".join(http.send(part) or b"" for part in (head, h11.Data(data), h11.EndOfMessage()))


async def _next_event(http: h11.Connection, reader: asyncio.StreamReader) -> object:
    while (event := http.next_event()) is h11.NEED_DATA:
        http.receive_data(await reader.read(65536))
    return event


def _refusal(what: str, head: h11.Response, body: object) -> ApiError:
    said = head.reason.decode(errors="replace")
    if isinstance(body, h11.Data):
        with contextlib.suppress(msgspec.DecodeError, ValueError):
            said = msgspec.json.decode(body.data, type=_Status).message or said
    wait = dict(head.headers).get(b"retry-after", b"")
    message = f"the API server answered {what} with {head.status_code} ({shorten(said, 600)})"
    return ApiError(message, head.status_code, float(wait) if wait.isdigit() else 0)


def _check_size(data: bytearray, path: str) -> None:
    if len(data) > MAX_BODY_BYTES:
        raise ApiError(f"the API server's answer to {shorten(path)} is over 32 MiB")


def decode(data: bytearray | msgspec.Raw, kind: type[_Object], path: str) -> _Object:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        fault = f"cannot read the API server's answer to {shorten(path)} ({shorten(error)})"
        raise ApiError(fault) from None
