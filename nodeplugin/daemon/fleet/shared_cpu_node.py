"""Creates the node's SharedCpuNode, passes its spec to `Orders`, and writes its status."""

import asyncio
import time
from http import HTTPStatus
from typing import NoReturn

from msgspec import Struct, field

from nodeplugin import names
from nodeplugin.apiserver import fleet
from nodeplugin.apiserver.objects import Named, only_named
from nodeplugin.daemon.background import until_tick, wait_for_event
from nodeplugin.daemon.fleet.api import Api
from nodeplugin.daemon.fleet.orders import Orders
from nodeplugin.daemon.fleet.status import Status
from nodeplugin.daemon.state import changes as change
from nodeplugin.daemon.state.problems import Problems

LOOK_SECONDS = 3.0
REREAD_SECONDS = 60.0  # for what no change announces
GATHER_SECONDS = 0.2
# While containers come and go, the pause between writes doubles from the first to the second.
PAUSE_SECONDS = 0.5, 15.0
_AWAITED = (change.ReportChanged, change.PoolsChanged, change.TurnChanged, change.Reloaded)
_OTHERS = (
    *(change.Granted, change.Started, change.Released, change.Refused, change.PodsEnded),
    *(change.Moved, change.Corrected, change.Narrowed, change.Examined),
    *(change.Connected, change.Registered, change.KubeletAnswered, change.Lapsed),
)


class _InheritedStatus(Struct, frozen=True):
    """What a daemon needs of the status that its predecessor wrote."""

    conditions: tuple[fleet.Condition, ...] = ()
    rebalance: fleet.Rebalanced = field(default_factory=fleet.Rebalanced)


class _OwnObject(Named, frozen=True):
    spec: fleet.SharedCpuNodeSpec = field(default_factory=fleet.SharedCpuNodeSpec)
    status: _InheritedStatus = field(default_factory=_InheritedStatus)


class OwnSharedCpuNode:
    def __init__(
        self, api: Api, status: Status, orders: Orders, problems: Problems, changes: change.Changes
    ) -> None:
        self._api, self._status, self._orders, self._problems = api, status, orders, problems
        self._path = f"{fleet.NODES}/{api.node}"
        self._news, self._awaited = changes.watch(*_AWAITED, *_OTHERS), changes.watch(*_AWAITED)
        self._uid: str | None = None  # "" while there is no object
        self._written, self._revision = fleet.SharedCpuNodeStatus(), problems.revision

    async def follow(self) -> NoReturn:
        path = only_named(fleet.NODES, self._api.node)
        await self._api.follow("read its SharedCpuNode", path, _OwnObject, self._see)

    def _see(self, found: dict[str, _OwnObject]) -> None:
        own = found.get(self._api.node)
        if own:
            self._orders.take(own.spec, own.metadata.generation, own.status.rebalance)
        if (uid := own.metadata.uid if own else "") != self._uid:
            conditions = own.status.conditions if own else ()
            self._uid, self._written = uid, fleet.SharedCpuNodeStatus(conditions=conditions)
            self._news.set()
            self._awaited.set()

    async def keep_written(self) -> NoReturn:
        shortest, longest = PAUSE_SECONDS
        pause, wrote_at = shortest, 0.0
        while True:
            await self._wait_for_news()
            await asyncio.sleep(GATHER_SECONDS)
            self._news.clear()
            self._awaited.clear()
            if await self._api.persist("write its SharedCpuNode", self._write):
                is_busy = time.monotonic() - wrote_at < pause + 1 + GATHER_SECONDS
                pause, wrote_at = min(2 * pause, longest) if is_busy else shortest, time.monotonic()
                await wait_for_event(self._awaited, pause)

    async def _wait_for_news(self) -> None:
        deadline = time.monotonic() + REREAD_SECONDS
        while self._revision == self._problems.revision and time.monotonic() < deadline:
            if await wait_for_event(self._news, until_tick(LOOK_SECONDS)):
                return

    async def _write(self) -> bool:
        """Write the status if it has changed, and return whether it was written.

        If the SharedCpuNode is missing, create it instead.
        """
        self._revision, uid = self._problems.revision, self._uid
        if uid == "":  # the watch reports the new object, and its status is written then
            head = {"apiVersion": names.FLEET_API, "kind": "SharedCpuNode"}
            made = head | {"metadata": await self._api.owned_by_node(self._api.node)}
            await self._api.unless(HTTPStatus.CONFLICT, "POST", fleet.NODES, made)
        if not uid or (status := await self._status.now(self._written)) == self._written:
            return False
        patch = [{"op": "add", "path": "/status", "value": status}]
        await self._api.call("PATCH", f"{self._path}/status", Named, patch)
        if uid == self._uid:
            self._written = status
        return True
