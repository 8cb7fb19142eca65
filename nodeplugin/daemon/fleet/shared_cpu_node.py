"""Creates the node's SharedCpuNode, passes on the orders in its spec, and writes its status."""

import asyncio
import contextlib
import time
from http import HTTPStatus
from typing import NoReturn

from msgspec import Raw, field

from nodeplugin import names
from nodeplugin.apiserver import fleet
from nodeplugin.apiserver.client import ApiError, decode
from nodeplugin.apiserver.objects import Named, only_named
from nodeplugin.daemon.background import until_tick, wait_for_event
from nodeplugin.daemon.fleet.api import Api
from nodeplugin.daemon.fleet.measurements import Measurements
from nodeplugin.daemon.fleet.orders import Orders
from nodeplugin.daemon.fleet.status import Status, stopped
from nodeplugin.daemon.state import changes as change
from nodeplugin.daemon.state.problems import Problems
from nodeplugin.text import shorten

LOOK_SECONDS = 3.0
REREAD_SECONDS = 60.0  # for what no change announces
GATHER_SECONDS = 0.2
# While containers come and go, the pause between writes doubles from the first to the second.
PAUSE_SECONDS = 0.5, 15.0
_READING, _WRITING = "read its SharedCpuNode", "write its SharedCpuNode"
_AWAITED = (change.ReportChanged, change.PoolsChanged, change.TurnChanged, change.Reloaded)
_OTHERS = (
    *(change.Granted, change.Started, change.Released, change.Refused, change.PodsEnded),
    *(change.Moved, change.Corrected, change.Narrowed, change.Examined),
    *(change.Connected, change.Registered, change.KubeletAnswered, change.Lapsed),
)


class _OwnObject(Named, frozen=True):
    spec: fleet.SharedCpuNodeSpec = field(default_factory=fleet.SharedCpuNodeSpec)
    status: Raw = Raw(b"{}")  # it is kept between changes, and takes far less memory as text

    def read_status(self) -> fleet.SharedCpuNodeStatus:
        return decode(self.status, fleet.SharedCpuNodeStatus, fleet.NODES)


class OwnSharedCpuNode:
    def __init__(
        self,
        api: Api,
        status: Status,
        orders: Orders,
        measurements: Measurements,
        problems: Problems,
        changes: change.Changes,
    ) -> None:
        self._api, self._status, self._orders, self._problems = api, status, orders, problems
        self._measurements = measurements
        self._path = f"{fleet.NODES}/{api.node}"
        self._news, self._awaited = changes.watch(*_AWAITED, *_OTHERS), changes.watch(*_AWAITED)
        self._uid: str | None = None  # "" while there is no object
        self._written, self._revision = fleet.SharedCpuNodeStatus(), problems.revision
        # Hashes of the status as the API server last showed it, and as it stored our last write.
        self._seen = self._stored = 0
        self._is_behind = False  # a write has failed, and may have been stored all the same
        self._crash: str | None = None

    def why_stale(self) -> str | None:
        """Say why the API server may not have the current status."""
        unwritten = None if self._written.version else "its daemon has yet to write it"
        return self._api.fault(_WRITING) or self._api.fault(_READING) or self._crash or unwritten

    async def follow(self) -> NoReturn:
        path = only_named(fleet.NODES, self._api.node)
        await self._api.follow(_READING, path, _OwnObject, self._see)

    def _see(self, found: dict[str, _OwnObject]) -> None:
        own = found.get(self._api.node)
        status = own.read_status() if own else fleet.SharedCpuNodeStatus()
        if own:
            self._orders.take(own.spec, own.metadata.generation, status.rebalance)
            self._measurements.take(own.spec.measure)
        self._seen = hash(status)
        if (uid := own.metadata.uid if own else "") != self._uid:
            self._uid, self._written = uid, fleet.SharedCpuNodeStatus(conditions=status.conditions)
            self._awaited.set()
        if self._seen != self._stored or not self._written.version:
            self._news.set()

    async def keep_written(self) -> NoReturn:
        try:
            await self._keep_written()
        except Exception as error:
            self._crash = f"failed while writing it ({shorten(repr(error))})"
            self._news.set()
            raise

    async def _keep_written(self) -> NoReturn:
        shortest, longest = PAUSE_SECONDS
        pause, wrote_at = shortest, 0.0
        while True:
            await self._wait_for_news()
            await asyncio.sleep(GATHER_SECONDS)
            self._news.clear()
            self._awaited.clear()
            if await self._api.persist(_WRITING, self._write):
                is_busy = time.monotonic() - wrote_at < pause + 1 + GATHER_SECONDS
                pause, wrote_at = min(2 * pause, longest) if is_busy else shortest, time.monotonic()
                await wait_for_event(self._awaited, pause)

    async def _wait_for_news(self) -> None:
        deadline = time.monotonic() + REREAD_SECONDS
        while self._revision == self._problems.revision and time.monotonic() < deadline:
            if await wait_for_event(self._news, until_tick(LOOK_SECONDS)):
                return

    async def _write(self) -> bool:
        """Write the status if it has changed, here or there, and return whether it was written.

        If the SharedCpuNode is missing, create it instead.
        """
        self._revision, uid = self._problems.revision, self._uid
        if uid == "":  # the watch reports the new object, and its status is written then
            await self._create()
        if not uid:
            return False
        self._is_behind, was_behind = True, self._is_behind
        status = await self._status.now(self._written)
        if is_news := was_behind or status != self._written or self._seen != self._stored:
            stored = await self._patch(status)
            if uid != self._uid:
                return True
            # An older CRD drops fields, so later versions are held against what was stored.
            self._written, self._stored = status, hash(stored.read_status())
            self._seen = self._stored
        self._is_behind, self._crash = False, None
        return is_news

    async def _create(self) -> None:
        """Make the object, with the orders in force, so that deleting it lifts no cordon."""
        head = {"apiVersion": names.FLEET_API, "kind": "SharedCpuNode"}
        metadata = await self._api.owned_by_node(self._api.node)
        made = head | {"metadata": metadata, "spec": self._orders.standing()}
        await self._api.unless(HTTPStatus.CONFLICT, "POST", fleet.NODES, made)

    async def _patch(self, status: fleet.SharedCpuNodeStatus) -> _OwnObject:
        patch = [{"op": "add", "path": "/status", "value": status}]
        return await self._api.call("PATCH", f"{self._path}/status", _OwnObject, patch)

    async def report_stop(self) -> None:
        """Say in the status that the daemon has stopped. A next daemon would write over it."""
        if self._uid and self._written.version:
            with contextlib.suppress(ApiError):
                await self._patch(stopped(self._written))
