"""Keeps a node's ResourceSlices as they are wanted. Repeated wishes merge into one write."""

import asyncio
import contextlib
import zlib
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from sys import intern
from typing import Any, NoReturn
from urllib.parse import quote as escape

from msgspec import Raw, Struct, field

from nodeplugin import names
from nodeplugin.apiserver.claims import API, Metadata
from nodeplugin.apiserver.client import ApiError, BackOff, Client, decode
from nodeplugin.placement.seats import Listing

GATHER_SECONDS = 0.05
LOOK_SECONDS = 5.0  # for what no change announces, such as a claim that another daemon prepared
SETTLED_SECONDS = 1.0
_PATH = f"{API}/resourceslices"
_OUT_OF_DATE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.GONE)
Wanted = Mapping[str, Listing]  # by the pool's key


class _Pool(Struct):
    name: str = ""
    generation: int = 0


class _Device(Struct):
    name: str
    attributes: dict[str, dict[str, Any]] = {}


class _Spec(Struct):
    pool: _Pool = field(default_factory=_Pool)
    devices: list[_Device] | None = None


class _Slice(Struct):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)


class _List(Struct):
    metadata: Metadata
    items: list[Raw] | None = None


class _Event(Struct):
    type: str
    object: Raw


class _Seen(Struct, frozen=True):
    metadata: Metadata
    generation: int
    listing: Listing

    @classmethod
    def of(cls, found: _Slice) -> "_Seen":
        devices = found.spec.devices or []
        typed = devices[0].attributes if devices else {}
        attributes = {key: value for key, each in typed.items() for value in each.values()}
        listing = Listing(tuple(intern(device.name) for device in devices), attributes)
        return cls(found.metadata, found.spec.pool.generation, listing)


class Slices:
    def __init__(
        self,
        client: Client,
        node: str,
        wanted: Callable[[], Awaitable[Wanted | None]],
        report: Callable[[str | None], None],
    ) -> None:
        """`wanted` gives None while nothing is to be written. `report` gets each fault, or None."""
        self._client, self._node, self._wanted, self._report = client, node, wanted, report
        self._seen: dict[str, _Seen] = {}  # by the slice's name
        self._wake, self._back_off = asyncio.Event(), BackOff()

    def look_again(self) -> None:
        self._wake.set()

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._list_and_keep()
            except ApiError as error:
                if error.status not in _OUT_OF_DATE or self._back_off.has_failed_often:
                    self._report(str(error))
                await self._back_off.wait(error)

    async def _list_and_keep(self) -> None:
        node = await self._client.call("GET", f"/api/v1/nodes/{escape(self._node)}", _Slice)
        selector = escape(f"spec.nodeName={self._node},spec.driver={names.DRIVER}")
        path = f"{_PATH}?fieldSelector={selector}"
        listed = await self._client.call("GET", path, _List)
        self._seen = {}
        for item in listed.items or ():
            self._note(decode(item, _Slice, _PATH))
            await asyncio.sleep(0)  # lets an NRI call in
        since = escape(listed.metadata.resource_version)
        tasks = [
            asyncio.create_task(self._watch(f"{path}&resourceVersion={since}")),
            asyncio.create_task(self._keep(node.metadata.uid)),
        ]
        try:
            await next(asyncio.as_completed(tasks))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.sleep(1)  # a server that ends each watch at once must not make us spin

    async def _watch(self, path: str) -> None:
        """The kubelet deletes all of a node's slices as it starts, also after it has met us."""
        async with contextlib.aclosing(self._client.watch(path, _Event)) as events:
            async for event in events:
                if event.type == "ERROR":
                    raise ApiError("the API server ended the watch", HTTPStatus.GONE)
                found = decode(event.object, _Slice, _PATH)
                known = self._seen.get(found.metadata.name)
                if event.type != "DELETED":
                    self._note(found)
                elif known and known.metadata.uid == found.metadata.uid:
                    del self._seen[found.metadata.name]
                self._wake.set()

    def _note(self, found: _Slice) -> None:
        """An event can be older than the answer to our own write."""
        known, seen = self._seen.get(found.metadata.name), _Seen.of(found)
        if not (
            known
            and known.metadata.uid == found.metadata.uid
            and known.generation > seen.generation
        ):
            self._seen[found.metadata.name] = seen

    async def _keep(self, node_uid: str) -> NoReturn:
        settled_at = asyncio.get_running_loop().time() + SETTLED_SECONDS
        while True:
            self._wake.clear()
            if (wanted := await self._wanted()) is not None:
                await self._write(wanted, node_uid)
            if (left := settled_at - asyncio.get_running_loop().time()) <= 0:
                self._back_off.reset()  # the watch stands, too
                self._report(None)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(left if left > 0 else LOOK_SECONDS):
                    await self._wake.wait()
            await asyncio.sleep(GATHER_SECONDS)

    async def _write(self, wanted: Wanted, node_uid: str) -> None:
        """Those that shrink go first, so that no seat is offered twice on its way."""
        keys = {self._name(key): key for key in wanted}
        for name in self._seen.keys() - keys.keys():
            await self._client.call("DELETE", f"{_PATH}/{escape(name)}", Raw)
            self._seen.pop(name, None)

        def growth(name: str) -> int:
            seen = self._seen.get(name)
            return len(wanted[keys[name]].seats) - (len(seen.listing.seats) if seen else 0)

        for name in sorted(keys, key=growth):
            seen, listing = self._seen.get(name), wanted[keys[name]]
            if not seen or seen.listing != listing:
                body = self._manifest(keys[name], listing, seen, node_uid)
                method, path = ("PUT", f"{_PATH}/{name}") if seen else ("POST", _PATH)
                self._note(await self._client.call(method, path, _Slice, body))

    def _name(self, key: str) -> str:
        whole = f"{self._node}/{key}".encode()
        return f"{self._node[:120].rstrip('.-')}-shared-cpus-{key}-{zlib.crc32(whole):08x}"

    def _manifest(self, key: str, listing: Listing, seen: _Seen | None, node_uid: str) -> object:
        owner = {"apiVersion": "v1", "kind": "Node", "name": self._node, "uid": node_uid}
        metadata = {"name": self._name(key), "ownerReferences": [owner | {"controller": True}]}
        attributes = {
            name: {"int" if isinstance(value, int) else "string": value}
            for name, value in listing.attributes.items()
        }
        generation = seen.generation + 1 if seen else 1
        return {
            "apiVersion": API.removeprefix("/apis/"),
            "kind": "ResourceSlice",
            "metadata": metadata
            | ({"resourceVersion": seen.metadata.resource_version} if seen else {}),
            "spec": {
                "driver": names.DRIVER,
                "nodeName": self._node,
                "pool": {
                    "name": f"{self._node}/{key}",
                    "generation": generation,
                    "resourceSliceCount": 1,
                },
                "devices": [{"name": seat, "attributes": attributes} for seat in listing.seats],
            },
        }
