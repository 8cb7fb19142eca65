"""Ends the wait of pods that have gone unannounced, as all do that are older than containerd."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from nodeplugin.daemon.background import wait_for_event
from nodeplugin.daemon.state.changes import Changes, Refused
from nodeplugin.daemon.state.refusals import Refusals
from nodeplugin.errors import OperationError
from nodeplugin.kubelet import pod_resources

LOOK_SECONDS = 30.0
# Twice the kubelet's longest back-off. Its list has no UIDs, so a successor hides a pod's end.
UNTRIED_SECONDS = 600.0


class Lapses:
    def __init__(self, kubelet_dir: Path, refusals: Refusals, changes: Changes) -> None:
        self._kubelet_dir, self._refusals = kubelet_dir, refusals
        self._refused = changes.watch(Refused)

    async def run(self) -> NoReturn:
        while True:
            if not any(self._refusals.creations()):
                await wait_for_event(self._refused, None)
            await asyncio.sleep(LOOK_SECONDS)
            with suppress(OperationError):  # a kubelet that is away tries nothing again
                await self._look()

    async def _look(self) -> None:
        now = time.monotonic()
        if quiet := [r for r in self._refusals.creations() if now - r.last_at >= LOOK_SECONDS]:
            pods = {(p.namespace, p.name) for p in await pod_resources.list_pods(self._kubelet_dir)}
            for refusal in quiet:
                is_listed = (refusal.request.namespace, refusal.request.pod) in pods
                if not is_listed or now - refusal.last_at >= UNTRIED_SECONDS:
                    self._refusals.lapse(refusal)
