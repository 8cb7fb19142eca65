"""Takes running containers to their new pools, in four steps.

A move must not leave a thread without a CPU, or undo a poller's pinning. So the container has both
pools for a while:

    1. Widen    Its cpuset gains the new pool.
    2. Tell     Its files name the new pool, and it gets a grace time to move its own threads.
    3. Re-pin   Threads that are still bound to the old pool are bound to the new one.
    4. Narrow   Its cpuset loses the old pool.

The record is written before each change of the cpuset, so a daemon that is killed at any step
leaves a move that the next daemon finishes.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from msgspec import structs

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.daemon.background import Workers, in_slices
from nodeplugin.daemon.enforcement.cpusets import Cpusets
from nodeplugin.daemon.state.changes import Changes, Moved
from nodeplugin.daemon.state.containers import Containers
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.errors import OperationError
from nodeplugin.host.cgroups import Cgroups
from nodeplugin.host.repin import repin
from nodeplugin.kubelet.rpc import NoAnswerError
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.moves import PlannedMove
from nodeplugin.store.records import Grace
from nodeplugin.text import plural

DEFAULT_GRACE_SECONDS = 5.0
LOOK_SECONDS = 0.5
MAX_UNANSWERED_CALLS = 2  # one can be a container's own fault; more in a row are the runtime's
HELD_BY_GROUP = "another member of its group cannot move"


class MoveOptions(NamedTuple):
    grace: float = DEFAULT_GRACE_SECONDS
    dry_run: bool = False
    force: bool = False
    progress: Callable[[str], None] = lambda line: None


class Batch:
    """Containers that move together. Its methods return their faults by container id."""

    def __init__(
        self,
        cgroups: Cgroups,
        containers: Containers,
        cpusets: Cpusets,
        readiness: Readiness,
        changes: Changes,
        options: MoveOptions,
    ) -> None:
        self._cgroups, self._containers, self._ledger = cgroups, containers, containers.ledger
        self._cpusets, self._readiness, self._changes = cpusets, readiness, changes
        self._options, self._worker = options, Workers(1)
        self._in_move: set[str] = set()
        self._origins: list[Grant] = []  # of those that have begun
        self._faults: dict[str, str] = {}
        self._unanswered: list[NoAnswerError] = []

    def take(self, ids: Iterable[str]) -> list[Grant]:
        """Take the containers that no other batch has, and return their grants."""
        free = (each for each in ids if not self._containers.is_in_move(each))
        grants = [grant for each in free if (grant := self._ledger.get(each))]
        for grant in grants:
            self._containers.begin_move(grant.id)
            self._in_move.add(grant.id)
        return grants

    def close(self) -> None:
        for container_id in list(self._in_move):
            self._end_move(container_id)

    def _end_move(self, container_id: str) -> None:
        self._in_move.remove(container_id)
        self._containers.end_move(container_id)

    def exec_cpus(self, grant: Grant) -> CpuSet:
        """Return the CPUs without which each exec in the container fails.

        With `exec_cpu_affinity`, CRI-O picks one as it creates the container, and never another.
        """
        if not self._readiness.runtime.is_crio:
            return NO_CPUS
        return self._cgroups.exec_cpuset(grant.site.cgroup) or NO_CPUS

    def begin(self, unit: list[PlannedMove]) -> None:
        for before, after, _ in unit:
            if after and not self._readiness.connected:
                self._faults[before.id] = str(self._readiness.why_no_tickets())
            elif after:
                moving = structs.replace(after, leaving=before.pool_cpus)
                self._containers.amend(moving, Grace(1, before.id, self._options.grace))
                self._origins.append(before)

    async def carry_out(self) -> dict[str, str]:
        origins = self._origins
        failed = await self._widen(origins)
        broken = {g.request.tenant for g in origins if g.id in failed and g.request.wishes.group}
        async for before in in_slices(origins):
            if before.id in failed or before.request.tenant in broken:
                failed.setdefault(before.id, HELD_BY_GROUP)
                self._turn_back(before)
        return self._faults | await self._finish(origins, failed) | failed

    async def resume(self, grants: list[Grant]) -> dict[str, str]:
        failed = await self._widen(grants)
        return failed | await self._finish([g for g in grants if g.id not in failed], {})

    async def _widen(self, grants: list[Grant]) -> dict[str, str]:
        moving, faults = {grant.id for grant in grants}, {}
        for container_id in self._in_move - moving:  # they stay, and a rescue may need them
            self._end_move(container_id)
        if grants:
            runtime = self._readiness.runtime.name or "the runtime"
            self._options.progress(f"asking {runtime} to widen {plural(len(grants), 'cpuset')}")
        async for listed in in_slices(grants):
            if grant := self._ledger.get(listed.id):
                try:
                    if not self._containers.is_recorded(grant) and (
                        error := self._containers.repair_files(grant.id)
                    ):
                        raise OperationError(f"cannot record the move: {error.strerror}")
                    await self._push(grant)
                    self._options.progress(f"{grant.request.name}: widened to {grant.cpuset}")
                except OperationError as fault:
                    faults[grant.id] = str(fault)
        return faults

    async def _push(self, grant: Grant) -> None:
        if len(self._unanswered) >= MAX_UNANSWERED_CALLS:
            raise OperationError(str(self._unanswered[-1]))
        try:
            await self._cpusets.push_cpuset(grant)
        except NoAnswerError as error:
            self._unanswered.append(error)
            raise
        self._unanswered.clear()

    def _turn_back(self, before: Grant) -> None:
        """Undo a move by moving the other way, as threads may have reached the new CPUs."""
        if (grant := self._ledger.get(before.id)) and grant.leaving is not None:
            back = {"pool": before.pool, "reason": before.reason, "verdicts": before.verdicts}
            turned = structs.replace(grant, shared=grant.leaving, leaving=grant.shared, **back)
            self._containers.amend(turned, Grace(1, grant.id, 0))

    async def _finish(self, grants: list[Grant], undone: dict[str, str]) -> dict[str, str]:
        """Tell, re-pin and narrow. `undone` says why some of the containers are going back."""
        graces = [grace async for g in in_slices(grants) if (grace := self._tell(g.id))]
        graces.sort(key=lambda grace: grace.ends_at or 0)
        if graces and (left := round((graces[-1].ends_at or 0) - time.monotonic(), 1)) > 0:
            self._options.progress(f"files rewritten; waiting {left:g}s for threads to move")
        faults = {}
        async for grace in in_slices(graces):
            container_id = grace.container_id
            await self._sit_out(grace)
            if container_id not in self._in_move:
                faults[container_id] = "its new pool lost its CPUs during the move"
                continue
            try:
                await self._narrow(grace, undone.get(container_id))
            except (OSError, OperationError) as error:
                faults[container_id] = f"the move is not finished and will be tried again: {error}"
                if grant := self._ledger.get(container_id):
                    line = f"{grant.request.name}: {faults[container_id]}"
                    self._changes.publish(Moved(grant, "unfinished", line))
            self._end_move(container_id)
        return faults

    def _tell(self, container_id: str) -> Grace | None:
        """Rewrite the container's files.

        The grace time runs from the first time that any daemon did so.
        """
        if not ((entry := self._containers.get(container_id)) and (grant := entry.grant)):
            return None
        grace = entry.grace or Grace(1, container_id, self._options.grace)
        if grace.ends_at is None:
            seconds = grace.seconds if grant.pool_cpus != grant.shared else 0
            grace = structs.replace(grace, ends_at=time.monotonic() + seconds)
        self._containers.amend(grant, grace)
        return grace

    async def _sit_out(self, grace: Grace) -> None:
        """Wait until the grace time is over.

        A container whose new pool loses its CPUs meanwhile leaves the batch, so that an automatic
        move can rescue it.
        """

        def release_if_stranded(container_id: str) -> None:
            grant = self._ledger.get(container_id)
            if grant and grant.leaving and not grant.shared and container_id in self._in_move:
                self._end_move(container_id)

        own = grace.container_id
        while (left := (grace.ends_at or 0) - time.monotonic()) > 0 and self._ledger.get(own):
            await asyncio.sleep(min(left, LOOK_SECONDS))
            if left > LOOK_SECONDS:
                async for container_id in in_slices(list(self._in_move)):
                    release_if_stranded(container_id)
            if own not in self._in_move:
                return
        release_if_stranded(own)

    async def _narrow(self, grace: Grace, undone: str | None) -> None:
        containers, container_id = self._containers, grace.container_id
        if not (wide := self._ledger.get(container_id)):
            return
        if not containers.has_files(wide) and (error := containers.repair_files(container_id)):
            raise error
        repinned = await self._worker.run(partial(repin, self._cgroups, wide))
        if not (current := self._ledger.get(container_id)):
            return
        containers.amend(grant := structs.replace(current, leaving=None))
        try:
            if not undone or self._cpusets.cpuset_holds(grant) is False:
                await self._push(grant)
        except OperationError:
            if left := self._ledger.get(container_id):  # it still has the old CPUs
                containers.amend(structs.replace(left, leaving=current.leaving), grace)
            raise
        line = f"{grant.request.name}: {'back' if undone else 'now'} on pool {grant.pool}"
        line += f" ({grant.shared}); threads re-pinned: {repinned}"
        if lost := self.exec_cpus(grant) - grant.cpuset:
            line += f"; its execs will fail until it restarts, as CRI-O starts them on CPU {lost}"
        self._options.progress(line)
        if undone:
            self._changes.publish(Moved(grant, "undone", f"{line}; the move was undone: {undone}"))
        else:
            self._changes.publish(Moved(grant, "done", line))
