"""Settles the containers and refusals that no event of the runtime will settle."""

import asyncio
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from msgspec import structs

from nodeplugin.daemon.background import in_slices, wait_for_event
from nodeplugin.daemon.granting.intake import Intake
from nodeplugin.daemon.state.changes import Changes, Refused, Waiting
from nodeplugin.daemon.state.containers import Containers, Entry, Phase
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.daemon.state.refusals import Refusals
from nodeplugin.errors import OperationError
from nodeplugin.host.cgroups import Cgroups
from nodeplugin.kubelet import pod_resources

RETRY_SECONDS = 1.0
# CRI-O sends no event for a failed creation. A container that starts later still is adopted.
START_SECONDS = 30.0
EXPIRY_LOOK_SECONDS = 30.0
# Twice the kubelet's longest back-off. Its list has no UIDs, so a successor hides a pod's end.
UNTRIED_SECONDS = 600.0


class PendingContainers:
    """Looks after containers that run without a pool, and those that have yet to start."""

    def __init__(
        self,
        cgroups: Cgroups,
        containers: Containers,
        readiness: Readiness,
        intake: Intake,
        changes: Changes,
    ) -> None:
        self._cgroups, self._containers = cgroups, containers
        self._readiness, self._intake = readiness, intake
        self._somebody_waits = changes.watch(Waiting)

    async def serve_waiting(self) -> NoReturn:
        while True:
            if not await self.try_waiting():
                await wait_for_event(self._somebody_waits, None)
            await asyncio.sleep(RETRY_SECONDS)

    async def try_waiting(self) -> bool:
        """Try again to give a pool to each container that runs without one.

        Say whether there was any.
        """
        waiting = [entry.id for entry in self._containers if entry.phase == Phase.WAITING]
        async for container_id in in_slices(waiting):
            entry = self._containers.get(container_id)
            if entry and entry.applicant and self._readiness.connected:
                self._intake.adopt(entry.applicant)
        return bool(waiting)

    async def watch_unstarted(self) -> NoReturn:
        while True:
            await asyncio.sleep(START_SECONDS)
            await self.settle_unstarted()

    async def settle_unstarted(self) -> None:
        """Ask the kernel whether containers that we have not seen start are running.

        The runtime drops the events that come just after its Synchronize.
        """
        phases = (Phase.ASSUMED, Phase.UNSTARTED)
        async for listed in in_slices([e for e in self._containers if e.phase in phases]):
            if self._containers.get(listed.id) is listed and self._readiness.connected:
                self._settle(listed)

    def _settle(self, entry: Entry) -> None:
        containers = self._containers
        if entry.grant and time.monotonic() - entry.grant.granted_at > START_SECONDS:
            if self._has_process(entry):
                containers.bind(entry.id)
            else:
                containers.lose(entry.id, "it never started")
        elif (applicant := entry.applicant) and self._runs_unheard(entry, applicant.proof.ticket):
            self._intake.adopt(structs.replace(applicant, running=True))

    def _runs_unheard(self, entry: Entry, ticket: str) -> bool:
        """Say whether the container has started without our hearing of it.

        Under CRI-O even a container that never runs has a process, but its ticket has gone to
        another.
        """
        return not self._containers.ticket_is_taken(ticket) and self._has_process(entry)

    def _has_process(self, entry: Entry) -> bool:
        return bool(entry.site.cgroup and self._cgroups.threads_below(entry.site.cgroup))


class RefusalExpiry:
    """Ends the refusals of pods that went away with no event.

    containerd sends none for a pod that is older than its own process.
    """

    def __init__(self, kubelet_dir: Path, refusals: Refusals, changes: Changes) -> None:
        self._kubelet_dir, self._refusals = kubelet_dir, refusals
        self._refused = changes.watch(Refused)

    async def run(self) -> NoReturn:
        while True:
            if not any(self._refusals.creations()):
                await wait_for_event(self._refused, None)
            await asyncio.sleep(EXPIRY_LOOK_SECONDS)
            with suppress(OperationError):  # a kubelet that is away tries nothing again
                await self._look()

    async def _look(self) -> None:
        now = time.monotonic()
        if quiet := [
            r for r in self._refusals.creations() if now - r.last_at >= EXPIRY_LOOK_SECONDS
        ]:
            pods = {(p.namespace, p.name) for p in await pod_resources.list_pods(self._kubelet_dir)}
            for refusal in quiet:
                is_listed = (refusal.request.namespace, refusal.request.pod) in pods
                if not is_listed or now - refusal.last_at >= UNTRIED_SECONDS:
                    self._refusals.lapse(refusal)
