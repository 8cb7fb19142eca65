"""Writes Kubernetes Events on a pod about its containers' pools.

Events are queued and may be dropped, so that they never hold up other work.
"""

import asyncio
import logging
import time
from collections import deque
from functools import partial
from http import HTTPStatus
from typing import NamedTuple, NoReturn
from urllib.parse import quote as escape

from nodeplugin.apiserver.client import ApiError
from nodeplugin.apiserver.objects import Named, timestamp
from nodeplugin.daemon.background import wait_for_event
from nodeplugin.daemon.fleet.api import Api
from nodeplugin.daemon.recent import put_last
from nodeplugin.daemon.state import changes as change
from nodeplugin.placement.grant import Request
from nodeplugin.text import shorten

log = logging.getLogger(__name__)

MAX_UNSENT = 512  # beyond this, the oldest Events are dropped
MAX_WARNED = 10_000  # the largest maxContainers
MAX_WARNINGS_EACH = 8
GATHER_SECONDS = 0.5  # so that the first does not compete with its container's start
PAUSE_SECONDS = 0.05
MAX_MESSAGE_LENGTH = 1000
_MAY_PASS = (0, HTTPStatus.UNAUTHORIZED, HTTPStatus.TOO_MANY_REQUESTS)


class _Event(NamedTuple):
    request: Request
    reason: str
    message: str
    is_warning: bool
    nanoseconds: int


class PodEvents:
    def __init__(self, api: Api, changes: change.Changes) -> None:
        self._api, self._news = api, asyncio.Event()
        self._unsent = deque[_Event](maxlen=MAX_UNSENT)
        # For each container, hashes of its warnings since its last good news, to skip repeats.
        self._warned: dict[tuple[str, str], tuple[int, ...]] = {}
        changes.follow(change.PodsEnded, self._forget)
        changes.follow(change.Granted, self._granted)
        changes.follow(change.Moved, self._moved)
        changes.follow(change.Refused, lambda it: self._warn(it.request, "Waiting", it.reason))
        changes.follow(change.Waiting, self._runs_without)
        changes.follow(change.Narrowed, self._narrowed)
        changes.follow(change.Repaired, self._repaired)
        changes.follow(change.Harmed, self._harmed)
        changes.follow(change.Crowding, self._crowding)

    def _granted(self, granted: change.Granted) -> None:
        grant = granted.grant
        has = f"pool {grant.pool} ({grant.shared}) beside exclusive CPUs {grant.request.exclusive}"
        self._tell(grant.request, "Granted", f"{has}: {grant.reason}")

    def _moved(self, moved: change.Moved) -> None:
        request = moved.grant.request
        say = self._tell if moved.result == "done" else self._warn
        say(request, "Moved", moved.detail.removeprefix(f"{request.name}: "))

    def _runs_without(self, waiting: change.Waiting) -> None:
        self._warn(waiting.request, "Lost", f"it runs without a pool: {waiting.reason}")

    def _narrowed(self, narrowed: change.Narrowed) -> None:
        lost = f"shared CPU {narrowed.lost} has gone offline, or to a container as its own"
        self._warn(narrowed.grant.request, "Lost", lost)

    def _repaired(self, repaired: change.Repaired) -> None:
        if "cpuset" in repaired.kinds:
            back = f"its cpuset had been changed, and has pool {repaired.grant.pool} again"
            self._warn(repaired.grant.request, "Lost", back)

    def _harmed(self, harmed: change.Harmed) -> None:
        self._warn(harmed.grant.request, "WorkOnPool", harmed.message)

    def _crowding(self, crowding: change.Crowding) -> None:
        word = "HeldBack" if crowding.is_held else "Crowding"
        self._warn(crowding.grant.request, word, crowding.message)

    def _tell(self, request: Request, word: str, message: str) -> None:
        self._warned.pop(request.slot, None)
        self._queue(_Event(request, word, message, False, time.time_ns()))

    def _warn(self, request: Request, word: str, message: str) -> None:
        told = self._warned.get(request.slot, ())
        if hash(message) not in told:
            self._queue(_Event(request, word, message, True, time.time_ns()))
            told = (*told, hash(message))[-MAX_WARNINGS_EACH:]
        put_last(self._warned, request.slot, told, MAX_WARNED)

    def _forget(self, ended: change.PodsEnded) -> None:
        for slot in [slot for slot in self._warned if slot[0] in ended.uids]:
            del self._warned[slot]

    def _queue(self, event: _Event) -> None:
        if len(self._unsent) == MAX_UNSENT:  # a warning that is dropped is told at the next try
            dropped = self._unsent[0]
            if told := self._warned.get(slot := dropped.request.slot):
                self._warned[slot] = tuple(set(told) - {hash(dropped.message)})
        self._unsent.append(event)
        self._news.set()

    async def run(self) -> NoReturn:
        while True:
            await wait_for_event(self._news, None)
            await asyncio.sleep(GATHER_SECONDS)
            while self._unsent:
                await self._api.persist("write Events", partial(self._send, self._unsent.popleft()))
                await asyncio.sleep(PAUSE_SECONDS)

    async def _send(self, event: _Event) -> None:
        request, node = event.request, self._api.node
        when = timestamp(event.nanoseconds / 1e9)
        pod = {"namespace": request.namespace, "name": request.pod, "uid": request.pod_uid}
        body = {
            "metadata": {"name": f"{request.pod[:200].rstrip('.-')}.{event.nanoseconds:x}"},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", **pod},
            "type": "Warning" if event.is_warning else "Normal",
            "reason": f"SharedCpus{event.reason}",
            "message": shorten(f"{request.container}: {event.message}", MAX_MESSAGE_LENGTH),
            "source": {"component": "nodeplugin", "host": node},
            "firstTimestamp": when,
            "lastTimestamp": when,
            "count": 1,
        }
        path = f"/api/v1/namespaces/{escape(request.namespace, safe='')}/events"
        try:
            await self._api.call("POST", path, Named, body)
        except ApiError as error:  # a refused Event, as in a dying namespace, must not block others
            if error.status in _MAY_PASS or error.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                raise
            log.warning("%s: dropped an Event: %s", request.name, error)
