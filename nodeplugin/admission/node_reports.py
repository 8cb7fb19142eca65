"""Caches what the nodes report, so that a slow or failed read never fails a review."""

import asyncio
import logging
import time

from nodeplugin.admission.lookups import Lookups
from nodeplugin.admission.steering import NodeReport
from nodeplugin.apiserver import fleet
from nodeplugin.errors import OperationError

log = logging.getLogger(__name__)

FRESH_SECONDS = 2.0
WAIT_SECONDS = 1.0
STALE_SECONDS = 30.0


class NodeReports:
    def __init__(self, lookups: Lookups) -> None:
        self._lookups = lookups
        self._reports: list[NodeReport] = []
        self._read_at = self._tried_at = -STALE_SECONDS
        self._reading: asyncio.Task[None] | None = None

    async def now(self) -> list[NodeReport]:
        """Return the nodes' reports, waiting up to WAIT_SECONDS for fresh ones.

        The list is empty if no read has worked for STALE_SECONDS.
        """
        if not self._reading and time.monotonic() - self._tried_at > FRESH_SECONDS:
            self._reading = asyncio.create_task(self._read())
        if self._reading:
            await asyncio.wait([self._reading], timeout=WAIT_SECONDS)
        return self._reports if time.monotonic() - self._read_at < STALE_SECONDS else []

    async def _read(self) -> None:
        try:
            nodes, heartbeats = await self._lookups.fleet()
            living = fleet.living(nodes, heartbeats)
            self._reports = [_report(each, each.metadata.name in living) for each in nodes]
            self._read_at = time.monotonic()
        except OperationError as error:
            log.warning("%s", error)
        finally:
            self._tried_at, self._reading = time.monotonic(), None


def _report(node: fleet.SharedCpuNode, is_alive: bool) -> NodeReport:
    status = node.status
    serves = is_alive and status.condition("Ready").status == "True"
    exclusive, knobs = (
        status.config.allow_exclusive_pools,
        {k.name: k.missing for k in status.knobs},
    )
    return NodeReport(
        node.metadata.name,
        serves,
        status.pools,
        exclusive,
        knobs,
        status.runtime,
        status.cpu_multiple,
    )
