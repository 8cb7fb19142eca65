"""Sends requests to the API server and watches its objects, on the caller's event loop."""

import asyncio
import contextlib
import itertools
import math
import random
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator
from http import HTTPStatus
from typing import Generic, NamedTuple, TypeVar
from urllib.parse import urlencode

import h11
import msgspec

from nodeplugin.apiserver.connections import Connections
from nodeplugin.apiserver.credentials import Access
from nodeplugin.apiserver.objects import Named
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.text import shorten

_Object = TypeVar("_Object")
REQUEST_SECONDS = 10.0
WATCH_SECONDS = 300
# A quiet watch looks like one that a proxy no longer passes on, so it goes on in a new request.
ROUND_SECONDS = 30
STOOD_SECONDS = 1.0  # a watch that is cut sooner has not worked
MAX_BODY_BYTES = 32 * 1024 * 1024
PAGE_OBJECTS = 100
MAX_OBJECTS = 100_000  # in one list
FIRST_RETRY_SECONDS = 0.25
LAST_RETRY_SECONDS = 30.0


class ApiError(OperationError):
    def __init__(
        self, message: str, status: int = 0, retry_after: float = 0, cause: str = ""
    ) -> None:
        super().__init__(message)
        self.status = status  # 0 when no answer came
        self.retry_after = retry_after
        self.cause = cause or message  # for a caller that words its own message


class WatchExpiredError(ApiError):
    """The API server cannot go on with a watch, so the caller has to list again."""


class _CutError(ApiError):
    """The connection was lost in an answer that had stood for a while."""


class _TooLargeError(ApiError):
    pass


class BackOff:
    def __init__(self, longest: float = LAST_RETRY_SECONDS) -> None:
        self._delay, self._longest = FIRST_RETRY_SECONDS, longest

    @property
    def has_failed_often(self) -> bool:
        return self._delay > 4 * FIRST_RETRY_SECONDS

    def reset(self) -> None:
        self._delay = FIRST_RETRY_SECONDS

    async def wait(self, error: ApiError) -> None:
        """Sleep before the next try. The delay is random, so that nodes do not retry together."""
        asked = min(error.retry_after, LAST_RETRY_SECONDS)
        await asyncio.sleep(max(asked, self._delay * random.uniform(0.5, 1)))
        self._delay = min(2 * self._delay, self._longest)


class _Status(msgspec.Struct):
    message: str = ""


class _ListMetadata(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    token: str = msgspec.field(default="", name="continue")


class _ListPart(msgspec.Struct):
    metadata: _ListMetadata
    items: list[msgspec.Raw] | None = None


class ListPage(NamedTuple, Generic[_Object]):
    objects: Iterator[_Object]  # each is decoded as it is taken, which can raise ApiError
    version: str  # of the whole list, and so where a watch starts
    size: int  # in bytes


class _WatchEvent(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Client:
    """A client of the Kubernetes API, which raises ApiError for every failure."""

    def __init__(
        self,
        read_access: Callable[[], Awaitable[Access]],
        *,
        max_spares: int = 1,
        rereads_access: bool = False,
    ) -> None:
        """`Connections` explains the arguments."""
        self._connections = Connections(read_access, max_spares, rereads_access)

    async def call(
        self, method: str, path: str, kind: type[_Object], body: object = None
    ) -> _Object:
        data = bytearray()
        async with contextlib.aclosing(self._chunks(method, path, body, REQUEST_SECONDS)) as chunks:
            async for chunk in chunks:
                data += chunk
                _check_size(len(data), path)
        return decode(data, kind, path)

    async def pages(self, path: str, kind: type[_Object]) -> AsyncIterator[ListPage[_Object]]:
        """Yield the list at `path` in pages, so that the caller need not hold all of it."""
        limit, token, count = PAGE_OBJECTS, "", 0
        while True:
            url = _with_query(path, limit=limit, **({"continue": token} if token else {}))
            try:
                page = await self.call("GET", url, _ListPart)
            except _TooLargeError:
                if limit == 1:
                    raise
                limit = max(limit // 10, 1)
                continue
            items, token = page.items or [], page.metadata.token
            # An empty page counts too, or a list could go on for ever.
            if (count := count + max(len(items), 1)) > MAX_OBJECTS:
                raise ApiError(f"the list {shorten(path)} has over {MAX_OBJECTS:,} objects")
            objects = (decode(item, kind, path) for item in items)
            yield ListPage(objects, page.metadata.resource_version, sum(map(len, items)))
            if not token:
                return

    async def whole_list(self, path: str, kind: type[_Object]) -> ListPage[_Object]:
        """Return all pages as one. Since they are all held, the limit on size is for their sum."""
        parts, size = [], 0
        async for page in self.pages(path, kind):
            parts.append(page.objects)
            _check_size(size := size + page.size, path)
        return ListPage(itertools.chain(*parts), page.version, size)

    async def list_and_watch(
        self, path: str, kind: type[_Object]
    ) -> tuple[Iterator[_Object], AsyncGenerator[tuple[_Object, bool], None]]:
        """Return the objects at `path`, and a watch of later changes.

        The watch yields each changed object and whether it was deleted. It ends after some minutes,
        or raises WatchExpiredError; either way the caller lists again. The caller must close it.
        """
        listed = await self.whole_list(path, kind)
        return listed.objects, self._watch(path, kind, listed.version)

    async def _watch(
        self, path: str, kind: type[_Object], version: str
    ) -> AsyncGenerator[tuple[_Object, bool], None]:
        async with contextlib.aclosing(self._resumed(path, version, WATCH_SECONDS)) as events:
            async for event in events:
                if event and event.type != "BOOKMARK":
                    yield decode(event.object, kind, path), event.type == "DELETED"

    async def watch_for_good(
        self, path: str, kind: type[_Object], version: str
    ) -> AsyncGenerator[tuple[_Object, bool] | None, None]:
        """Yield each change after `version`, and None for any other sign that the watch works.

        If it ends, the caller has to list again.
        """
        async with contextlib.aclosing(self._resumed(path, version, math.inf)) as events:
            async for event in events:
                if event and event.type != "BOOKMARK":
                    yield decode(event.object, kind, path), event.type == "DELETED"
                else:
                    yield None

    async def _resumed(
        self, path: str, version: str, lasts: float
    ) -> AsyncGenerator[_WatchEvent | None, None]:
        """Yield the events after `version`, and None whenever a request ends when it should.

        The watch is resumed whenever it is cut, as balancers cut idle connections. In a real
        outage, the request to resume fails.
        """
        clock = asyncio.get_running_loop().time
        ends_at = clock() + lasts
        while (seconds := int(min(ROUND_SECONDS, lasts))) > 0:
            due_at = clock() + seconds
            with contextlib.suppress(_CutError):
                async with contextlib.aclosing(self._events(path, version, seconds)) as events:
                    async for event in events:
                        version = decode(event.object, Named, path).metadata.resource_version
                        yield event
                # A server that ends a watch early is stopping, perhaps for a restore of etcd.
                if clock() < due_at - STOOD_SECONDS:
                    return
                yield None
            lasts = ends_at - clock()

    async def _events(
        self, path: str, version: str, seconds: int
    ) -> AsyncGenerator[_WatchEvent, None]:
        url = _with_query(path, watch="true", allowWatchBookmarks="true")
        url = _with_query(url, resourceVersion=version, timeoutSeconds=seconds)
        pending, patience = bytearray(), seconds + REQUEST_SECONDS
        async with contextlib.aclosing(self._chunks("GET", url, None, patience)) as chunks:
            async for chunk in chunks:
                pending += chunk
                _check_size(len(pending), url)
                if b"\n" not in chunk:
                    continue
                *lines, pending = pending.split(b"\n")
                for line in filter(None, lines):
                    event = decode(line, _WatchEvent, url)
                    if event.type == "ERROR":
                        raise WatchExpiredError("the API server ended the watch", HTTPStatus.GONE)
                    yield event

    async def _chunks(
        self, method: str, path: str, body: object, seconds: float
    ) -> AsyncGenerator[bytes, None]:
        what, connection = f"{method} {shorten(path.partition('?')[0], 400)}", None
        clock = asyncio.get_running_loop().time
        deadline, stands_at = clock() + seconds, math.inf
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                connection, head = await self._connections.ask(method, path, body)
                if head.status_code >= HTTPStatus.MULTIPLE_CHOICES:
                    raise _refusal(what, head, await connection.next_event())
            stands_at = clock() + STOOD_SECONDS
            while True:
                async with asyncio.timeout_at(deadline):
                    event = await connection.next_event()
                if not isinstance(event, h11.Data):
                    return
                yield event.data
        except BadInputError as error:
            raise ApiError(f"no access to the API server: {error}", cause=str(error)) from None
        except (OSError, ValueError, h11.ProtocolError) as error:
            # The text of an error in our own request could hold the token.
            ours = isinstance(error, h11.LocalProtocolError)
            why = "bad token or URL" if ours else shorten(error, 400) or "no answer in time"
            fault = _CutError if clock() >= stands_at else ApiError
            raise fault(f"cannot reach the API server for {what} ({why})", cause=why) from None
        finally:
            if connection:
                self._connections.release(connection)


def _with_query(path: str, **query: object) -> str:
    return f"{path}{'&' if '?' in path else '?'}{urlencode(query)}"


def _check_size(size: int, path: str) -> None:
    if size > MAX_BODY_BYTES:
        raise _TooLargeError(f"the API server's answer to {shorten(path)} is over 32 MiB")


def _refusal(what: str, head: h11.Response, body: object) -> ApiError:
    said = head.reason.decode(errors="replace")
    if isinstance(body, h11.Data):
        with contextlib.suppress(msgspec.DecodeError, ValueError):
            said = msgspec.json.decode(body.data, type=_Status).message or said
    wait = dict(head.headers).get(b"retry-after", b"")
    message = f"the API server answered {what} with {head.status_code} ({shorten(said, 600)})"
    seconds = float(wait) if wait.isdigit() else 0
    fault = WatchExpiredError if head.status_code == HTTPStatus.GONE else ApiError
    return fault(message, head.status_code, seconds, cause=f"status {head.status_code}")


def decode(data: bytearray | msgspec.Raw, kind: type[_Object], path: str) -> _Object:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        fault = f"cannot read the API server's answer to {shorten(path)} ({shorten(error)})"
        raise ApiError(fault, cause=str(error)) from None
