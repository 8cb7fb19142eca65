"""Keeps a copy of a list of the API server, and knows whether that copy is current."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable
from typing import Generic, NoReturn, TypeVar

from nodeplugin.apiserver.client import MAX_OBJECTS, ApiError, BackOff, Client, WatchExpiredError
from nodeplugin.apiserver.objects import Named

log = logging.getLogger(__name__)

_Named = TypeVar("_Named", bound=Named)
STALE_SECONDS = 45.0  # a watch that works gives a sign every ROUND_SECONDS


class Mirror(Generic[_Named]):
    def __init__(
        self,
        path: str,
        kind: type[_Named],
        trim: Callable[[_Named], _Named],
        changed: Callable[[str], None],
    ) -> None:
        """`trim` gives the part of an object to keep. `changed` is called with an object's name."""
        self._path, self._kind, self._trim, self._changed = path, kind, trim, changed
        self.objects: dict[str, dict[str, _Named]] = {}  # by name, then by namespace
        self.tried = asyncio.Event()  # set once the first list has ended, well or not
        self._count = 0
        self._heard_at = self._listed_at = -math.inf

    @property
    def is_current(self) -> bool:
        return time.monotonic() - self._heard_at < STALE_SECONDS

    async def follow(self, client: Client) -> NoReturn:
        """List the objects and then watch them. They are listed again only if the watch fails."""
        back_off, told = BackOff(), ""
        while True:
            try:
                await self._list_and_watch(client)
                error: ApiError = WatchExpiredError("the API server ended the watch")
            except ApiError as raised:
                error = raised
            if (
                self.is_current and time.monotonic() - self._listed_at > STALE_SECONDS
            ):  # it had worked
                back_off, told = BackOff(), ""
            self._heard_at = -math.inf
            self.tried.set()
            if str(error) != told and not isinstance(error, WatchExpiredError):
                told = str(error)
                log.warning("%s; trying again", told)
            await back_off.wait(error)

    async def _list_and_watch(self, client: Client) -> None:
        gone = {(name, space) for name, found in self.objects.items() for space in found}
        async for page in client.pages(self._path, self._kind):
            for each in page.objects:
                gone.discard((each.metadata.name, each.metadata.namespace))
                self._put(each)
        for name, namespace in gone:
            self._remove(name, namespace)
        self._heard_at = self._listed_at = time.monotonic()
        self.tried.set()
        watch = client.watch_for_good(self._path, self._kind, page.version)
        async with contextlib.aclosing(watch):
            async for change in watch:
                self._heard_at = time.monotonic()
                match change:
                    case each, False:
                        self._put(each)
                    case each, True:
                        self._remove(each.metadata.name, each.metadata.namespace)
                if self._count > MAX_OBJECTS:
                    raise ApiError(f"the list {self._path} has over {MAX_OBJECTS:,} objects")

    def _put(self, each: _Named) -> None:
        found = self.objects.setdefault(each.metadata.name, {})
        self._count += each.metadata.namespace not in found
        found[each.metadata.namespace] = self._trim(each)
        self._changed(each.metadata.name)

    def _remove(self, name: str, namespace: str) -> None:
        if self.objects.get(name, {}).pop(namespace, None):
            self._count -= 1
            if not self.objects[name]:
                del self.objects[name]
            self._changed(name)
