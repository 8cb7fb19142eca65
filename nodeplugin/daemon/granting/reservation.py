"""Asks the kubelet, in the background, which CPUs it can hand out."""

import asyncio
from pathlib import Path
from typing import NoReturn

from nodeplugin.daemon.background import wait_for_event
from nodeplugin.daemon.state.changes import Changes, Registered
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import Problems
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.errors import OperationError
from nodeplugin.kubelet import pod_resources

QUICK_TRIES = 3  # before tickets are offered unchecked
QUICK_RETRY_SECONDS = 0.1
RETRY_SECONDS = 5.0


class Reservation:
    def __init__(
        self,
        kubelet_dir: Path,
        pools: Pools,
        readiness: Readiness,
        problems: Problems,
        changes: Changes,
    ) -> None:
        self._kubelet_dir, self._pools = kubelet_dir, pools
        self._readiness, self._problems = readiness, problems
        # Only by then has a new kubelet's CPU manager started, so ask no earlier.
        self._registered = changes.watch(Registered)

    async def run(self) -> NoReturn:
        readiness = self._readiness
        while True:
            sure = True
            if any(readiness.registered.values()):
                answered = await self._ask_insistently()
                sure = answered and not readiness.exposed_cpus(self._pools.configured)
            await wait_for_event(self._registered, None if sure else RETRY_SECONDS)

    async def _ask_insistently(self) -> bool:
        for _ in range(QUICK_TRIES):
            if await self.ask():
                return True
            await asyncio.sleep(QUICK_RETRY_SECONDS)
        self._readiness.kubelet_answered(None)
        return False

    async def ask(self) -> bool:
        try:
            allocatable = await pod_resources.allocatable_cpus(self._kubelet_dir)
        except OperationError as error:
            message = (
                f"{error}; cannot check that the pools are reserved or confirm exclusive CPUs. "
                "Is --kubelet-dir right?"
            )
            self._problems.set("pod_resources", message)
            return False
        self._problems.set("pod_resources", None)
        self._readiness.kubelet_answered(allocatable)
        return True
