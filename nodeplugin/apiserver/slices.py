"""Keeps a node's ResourceSlices up to date. Changes in quick succession become one write."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import NoReturn
from urllib.parse import quote as escape

from msgspec import Raw, Struct

from nodeplugin import names
from nodeplugin.apiserver.client import ApiError, BackOff, Client
from nodeplugin.apiserver.objects import Metadata
from nodeplugin.apiserver.slice_objects import PATH, KnownSlice, Slice, manifest, slice_name
from nodeplugin.placement.seats import SEAT_CAPACITY, SHARED_DEVICE, Listing

GATHER_SECONDS = 0.05
LOOK_SECONDS = 5.0  # for what no change announces, such as a claim that another daemon prepared
SETTLED_SECONDS = 1.0
_TRIAL_KEY = "dry.run"  # no pool's key has a dot
_OUT_OF_DATE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.GONE)
Listings = Mapping[str, Listing]  # by the pool's key


class _Node(Struct):
    metadata: Metadata  # required, unlike in `Named`


class Slices:
    def __init__(
        self,
        client: Client,
        node: str,
        get_listings: Callable[[bool], Awaitable[Listings | None]],
        report: Callable[[str | None], None],
    ) -> None:
        """`report` is called with each fault's message, and with None once publishing works.

        `get_listings` is told whether the cluster has consumable capacity. It returns what to
        publish, or None while that is not known.
        """
        self._client, self._node = client, node
        self._get_listings, self._report = get_listings, report
        self._known: dict[str, KnownSlice] = {}  # by the slice's name
        self._deleted: set[str] = set()  # the UIDs of slices deleted since the last list
        self._consumable: bool | None = None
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
        node = await self._client.call("GET", f"/api/v1/nodes/{escape(self._node)}", _Node)
        selector = escape(f"spec.nodeName={self._node},spec.driver={names.DRIVER}")
        items, watch = await self._client.list_and_watch(f"{PATH}?fieldSelector={selector}", Slice)
        self._known, self._deleted = {}, set()
        # Behind a balancer, servers with other feature gates can take over with no outage.
        self._consumable = None
        for item in items:
            self._note(item)
            await asyncio.sleep(0)  # lets an NRI call in
        tasks = [
            asyncio.create_task(self._follow(watch)),
            asyncio.create_task(self._keep(node.metadata)),
        ]
        try:
            await next(asyncio.as_completed(tasks))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.sleep(1)  # a server that ends each watch at once must not make us spin

    async def _follow(self, watch: AsyncGenerator[tuple[Slice, bool], None]) -> None:
        """Note each change to the node's slices, and wake the writer.

        A starting kubelet deletes all of its node's slices, even after our driver has registered.
        """
        async with contextlib.aclosing(watch):
            async for found, is_deleted in watch:
                known = self._known.get(found.metadata.name)
                if not is_deleted:
                    self._note(found)
                else:
                    self._deleted.add(found.metadata.uid)
                    if known and known.metadata.uid == found.metadata.uid:
                        del self._known[found.metadata.name]
                self._wake.set()

    def _note(self, found: Slice) -> None:
        """Remember a slice, unless it has been deleted or a later generation is known.

        A watch's event can come before or after the answer to our own write.
        """
        if found.metadata.uid in self._deleted:
            return
        known, latest = self._known.get(found.metadata.name), KnownSlice.of(found)
        if not (
            known
            and known.metadata.uid == found.metadata.uid
            and known.generation > latest.generation
        ):
            self._known[found.metadata.name] = latest

    async def _keep(self, node: Metadata) -> NoReturn:
        settled_at = asyncio.get_running_loop().time() + SETTLED_SECONDS
        while True:
            self._wake.clear()
            if self._consumable is None:
                self._consumable = await self._has_consumable_capacity(node)
            if (listings := await self._get_listings(self._consumable)) is not None:
                await self._write(listings, node)
            if (left := settled_at - asyncio.get_running_loop().time()) <= 0:
                self._back_off.reset()  # by now the watch has proved to work too
                self._report(None)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(left if left > 0 else LOOK_SECONDS):
                    await self._wake.wait()
            await asyncio.sleep(GATHER_SECONDS)

    async def _has_consumable_capacity(self, node: Metadata) -> bool:
        """Find out by a dry run whether the API server keeps a device's consumable capacity.

        Without the feature gate, the server drops those fields and reports no error.
        """
        trial = manifest(node, _TRIAL_KEY, Listing((SHARED_DEVICE,), {}, {SEAT_CAPACITY: 1}), None)
        kept = await self._client.call("POST", f"{PATH}?dryRun=All", Slice, trial)
        return bool(KnownSlice.of(kept).listing.capacity)

    async def _write(self, listings: Listings, node: Metadata) -> None:
        """Delete, update and create slices until they match the listings.

        Slices that shrink go first, so that a seat that changes pools is never offered twice.
        """
        keys = {slice_name(self._node, key): key for key in listings}
        for name in self._known.keys() - keys.keys():
            await self._client.call("DELETE", f"{PATH}/{escape(name)}", Raw)
            self._known.pop(name, None)

        def growth(name: str) -> list[int]:
            before = self._known[name].listing if name in self._known else Listing()
            return [
                new - old for new, old in zip(listings[keys[name]].size, before.size, strict=True)
            ]

        for name in sorted(keys, key=growth):
            known, listing = self._known.get(name), listings[keys[name]]
            if not known or known.listing != listing:
                method, path = ("PUT", f"{PATH}/{name}") if known else ("POST", PATH)
                body = manifest(node, keys[name], listing, known)
                self._note(kept := await self._client.call(method, path, Slice, body))
                if listing.capacity and not KnownSlice.of(kept).listing.capacity:
                    self._consumable = False
                    self._wake.set()
