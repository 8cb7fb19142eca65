"""The background pass: repairs drift, serves stragglers and rolls back unstarted grants."""

import asyncio
import logging
import time
from collections.abc import Iterable
from typing import NoReturn

from nodeplugin.daemon.background import wait_for_event
from nodeplugin.daemon.enforcement.enforce import Enforcer
from nodeplugin.daemon.granting.claims import Proof, find_proof, locate
from nodeplugin.daemon.granting.intake import Intake
from nodeplugin.daemon.node import Node
from nodeplugin.errors import OperationError
from nodeplugin.placement.grant import Site
from nodeplugin.stubs import nri_pb2 as nri

log = logging.getLogger(__name__)

DRIFT_SECONDS = 30.0
RETRY_SECONDS = 2.0
SLICE_CONTAINERS = 16  # about a millisecond, after which an NRI call may go first
# CRI-O sends no event for a failed creation. A container that starts later still is adopted.
START_SECONDS = 30.0


class Upkeep:
    def __init__(self, node: Node, enforcer: Enforcer, intake: Intake) -> None:
        self._node, self._enforcer, self._intake = node, enforcer, intake
        self._due: set[str] = set()
        self._wake = asyncio.Event()

    def check(self, container_ids: Iterable[str]) -> None:
        self._due.update(container_ids)
        self._wake.set()

    def check_all(self) -> None:
        self.check(grant.id for grant in self._node.ledger)

    async def run(self) -> NoReturn:
        node = self._node
        next_full_pass = time.monotonic() + DRIFT_SECONDS
        while True:
            pending = self._due or self._intake.unserved
            pause = RETRY_SECONDS if pending else next_full_pass - time.monotonic()
            await wait_for_event(self._wake, pause)
            if time.monotonic() >= next_full_pass:
                next_full_pass = time.monotonic() + DRIFT_SECONDS
                if node.connected:  # otherwise the next Synchronize tells
                    self._settle_unstarted()
                await self._look_for_drift()
            if node.connected:
                self._serve_stragglers()
            due, self._due = self._due, set()
            for container_id in due:
                await self._repair(container_id)
                await asyncio.sleep(0)  # lets an NRI call in

    async def _look_for_drift(self) -> None:
        """A few reads for each container, as this is most of what an idle daemon does."""
        for count, grant in enumerate(self._node.ledger, 1):
            if self._enforcer.has_drifted(grant) or self._node.grants.lacks_files(grant):
                self._due.add(grant.id)
            if not count % SLICE_CONTAINERS:
                await asyncio.sleep(0)

    def _settle_unstarted(self) -> None:
        """The kernel is asked, as the runtime drops the events just after its Synchronize."""
        node = self._node
        for grant in node.ledger:
            if not grant.bound and time.monotonic() - grant.granted_at > START_SECONDS:
                if self._has_process(grant.site):
                    self._intake.bind(grant)
                else:
                    node.grants.release(grant.id, "it never started")
        for event in list(self._intake.unstarted.values()):
            pod, container = event.pod, event.container
            proof = find_proof(container, node.run_dir)
            if not proof or node.grants.is_taken(proof.ticket):
                continue  # under CRI-O, even one that never runs has a process
            if self._has_process(locate(pod, container)):
                container.state = nri.Container.RUNNING
                self._adopt(event, proof)

    def _has_process(self, site: Site) -> bool:
        return bool(site.cgroup and self._node.cgroups.threads_below(site.cgroup))

    def _serve_stragglers(self) -> None:
        for event in list(self._intake.unserved.values()):
            if proof := find_proof(event.container, self._node.run_dir):
                self._adopt(event, proof)

    def _adopt(self, event: nri.Event, proof: Proof) -> None:
        if self._intake.adopt(event.pod, event.container, proof):
            self._due.add(event.container.id)

    async def _repair(self, container_id: str) -> None:
        node, enforcer = self._node, self._enforcer
        grant = node.ledger.get(container_id)
        if grant is None or container_id in node.moving:
            return
        repaired, faults = [], []
        if grant.leaving is None and not node.grants.repair_files(grant):
            self._due.add(container_id)
        for kind, repair in (
            ("pod_quota", enforcer.lift_pod_quota),
            ("container_quota", enforcer.lift_container_quota),
            ("cpuset", lambda _: self._repair_cpuset(container_id)),
        ):
            try:
                if await repair(grant.site):
                    repaired.append(kind)
            except OperationError as error:
                faults.append(str(error))
        if not node.ledger.get(container_id):
            return  # it ended meanwhile
        node.counters.repairs.update(repaired)
        if repaired:
            what = " and ".join(repaired).replace("_", " ")
            log.warning("%s: repaired its %s", grant.request.name, what)
        problem = f"{grant.request.name}: {'; '.join(faults)}; trying again" if faults else None
        node.problems.set("repair_pending", problem, container_id)
        if faults:
            self._due.add(container_id)

    async def _repair_cpuset(self, container_id: str) -> bool:
        grant = self._node.ledger.get(container_id)
        if grant is None or not grant.bound or self._enforcer.cpuset_holds(grant) is not False:
            return False
        await self._enforcer.push_cpuset(grant)
        return True
