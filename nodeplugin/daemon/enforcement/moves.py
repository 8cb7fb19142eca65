"""Moves running containers between shared CPUs: widen, tell, re-pin, narrow.

The record is written before each cpuset change, so a daemon that is killed at any step leaves
a move that the next one finishes.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec import structs

from nodeplugin.daemon.background import Workers
from nodeplugin.daemon.enforcement.enforce import Enforcer
from nodeplugin.daemon.node import Node
from nodeplugin.errors import OperationError
from nodeplugin.host import threads
from nodeplugin.host.repin import repin
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.moves import Step, is_outdated, plan_moves

log = logging.getLogger(__name__)

DEFAULT_GRACE_SECONDS = 5.0
START_WAIT_SECONDS = 10.0
_ERASES_PINNING = "kernels before 6.2 unpin every thread in a move; use --force to accept that"


class MoveOptions(NamedTuple):
    grace: float = DEFAULT_GRACE_SECONDS
    dry_run: bool = False
    force: bool = False
    progress: Callable[[str], None] = lambda line: None


class Mover:
    def __init__(
        self, node: Node, enforcer: Enforcer, recheck: Callable[[list[str]], None]
    ) -> None:
        self._node, self._enforcer, self._recheck = node, enforcer, recheck
        self._lock = asyncio.Lock()
        self._workers = Workers(1)

    async def drain(self, pool: str, options: MoveOptions) -> list[Step]:
        if not options.dry_run:
            await self._node.memory.set_cordon(pool, True)
            options.progress(f"cordoned {pool}")
        return await self.move(lambda grant: grant.pool == pool, options, leave=pool)

    async def apply(self, options: MoveOptions) -> list[Step]:
        return await self.move(lambda grant: is_outdated(self._node.layout, grant), options)

    async def move(
        self, wanted: Callable[[Grant], bool], options: MoveOptions, leave: str | None = None
    ) -> list[Step]:
        node = self._node
        if options.dry_run:
            return self._plan(wanted, options, leave)
        if self._lock.locked():
            options.progress("waiting for another move to end")
        async with self._lock:
            try:
                unfinished = [grant for grant in node.ledger if grant.leaving is not None]
                stuck = await self._resume(unfinished, options) if unfinished else []
                deadline = time.monotonic() + START_WAIT_SECONDS
                while time.monotonic() < deadline and any(
                    wanted(grant) and not grant.bound for grant in node.ledger
                ):
                    await asyncio.sleep(0.1)
                return stuck + await self._carry_out(self._plan(wanted, options, leave), options)
            finally:
                self._recheck(list(node.moving))
                node.moving.clear()
                node.changed()  # what is left unfinished is now for the unprompted moves

    def _plan(
        self, wanted: Callable[[Grant], bool], options: MoveOptions, leave: str | None
    ) -> list[Step]:
        node = self._node
        chosen = [grant for grant in node.ledger if wanted(grant) and grant.leaving is None]
        steps = [Step(g, None, "it has not started yet") for g in chosen if not g.bound]
        cordoned = node.memory.cordoned | ({leave} if leave else set())
        started = [grant for grant in chosen if grant.bound]
        safe = options.force or threads.kernel_keeps_pinning()
        for step in plan_moves(node.layout, cordoned, node.ledger, started, leave is not None):
            unpins = step.after and step.after.shared != step.before.shared and not safe
            steps.append(Step(step.before, None, _ERASES_PINNING) if unpins else step)
        return steps

    async def _carry_out(self, steps: list[Step], options: MoveOptions) -> list[Step]:
        node = self._node
        if not node.connected:
            return [Step(step.before, None, str(node.why_closed())) for step in steps]
        moves = [(before, after) for before, after, _ in steps if after]
        faults: dict[str, str] = {}
        # All are entered before the first await, so that no new container takes their places.
        for before, after in moves:
            node.moving.add(before.id)
            if not node.grants.put(structs.replace(after, leaving=before.shared), publish=False):
                faults[before.id] = f"cannot record the move in {node.run_dir.path}"
        for before, _ in moves:
            if before.id not in faults and (fault := await self._widen(before.id, options)):
                faults[before.id] = fault
        broken = {b.request.tenant for b, _ in moves if b.id in faults and b.request.wishes.group}
        for before, _ in moves:
            if before.id in faults or before.request.tenant in broken:
                faults.setdefault(before.id, "another member of its group cannot move")
                self._turn_back(before)
        unfinished = await self._finish([before.id for before, _ in moves], options, faults)
        for before, _ in moves:
            failed = "undone" if before.id in faults else "unfinished"
            node.counters.moves[failed if before.id in faults | unfinished else "done"] += 1
        faults = unfinished | faults
        return [
            Step(step.before, None, faults[step.before.id]) if step.before.id in faults else step
            for step in steps
            if node.ledger.get(step.before.id)  # one that ended meanwhile needs no move
        ]

    async def _resume(self, grants: list[Grant], options: MoveOptions) -> list[Step]:
        self._node.moving.update(grant.id for grant in grants)
        faults = {g.id: fault for g in grants if (fault := await self._widen(g.id, options))}
        faults |= await self._finish([g.id for g in grants if g.id not in faults], options, {})
        self._node.counters.moves["done"] += len(grants) - len(faults)
        return [Step(grant, None, faults[grant.id]) for grant in grants if grant.id in faults]

    def _turn_back(self, before: Grant) -> None:
        """Undoing is a move the other way, as threads may have reached the new CPUs."""
        if (grant := self._node.ledger.get(before.id)) and grant.leaving is not None:
            back = {"pool": before.pool, "reason": before.reason, "verdicts": before.verdicts}
            turned = structs.replace(grant, shared=grant.leaving, leaving=grant.shared, **back)
            self._node.grants.put(turned, publish=False)

    async def _widen(self, container_id: str, options: MoveOptions) -> str | None:
        if grant := self._node.ledger.get(container_id):
            try:
                await self._enforcer.push_cpuset(grant)
            except OperationError as error:
                return str(error)
            options.progress(f"{grant.request.name}: widened to {grant.cpuset}")
        return None

    async def _finish(
        self, ids: list[str], options: MoveOptions, undone: dict[str, str]
    ) -> dict[str, str]:
        """Return what went wrong, by container id."""
        node = self._node
        grants = [grant for each in ids if (grant := node.ledger.get(each))]
        for grant in grants:
            node.grants.repair_files(grant)
        if any(g.id not in undone and g.pool_cpus != g.shared for g in grants) and options.grace:
            options.progress(f"files rewritten; waiting {options.grace:g}s for threads to move")
            await asyncio.sleep(options.grace)
        faults = {}
        for grant in grants:
            try:
                await self._narrow(grant.id, options, undone.get(grant.id))
            except (OSError, OperationError) as error:
                faults[grant.id] = f"the move is not finished and will be tried again: {error}"
        return faults

    async def _narrow(self, container_id: str, options: MoveOptions, undone: str | None) -> None:
        """`undone` is why the container is going back, if it is."""
        node = self._node
        if not (wide := node.ledger.get(container_id)):
            return
        node.grants.publish(wide)
        repinned = await self._workers.run(lambda: repin(node.cgroups, wide))
        if not (current := node.ledger.get(container_id)):
            return
        grant = structs.replace(current, leaving=None)
        node.grants.put(grant)
        try:
            if not undone or self._enforcer.cpuset_holds(grant) is False:
                await self._enforcer.push_cpuset(grant)
        except OperationError:
            if left := node.ledger.get(container_id):  # it still has the old CPUs
                node.grants.put(structs.replace(left, leaving=current.leaving))
                node.withdraw_unusable_cpus()
            raise
        node.memory.remember(grant.request.sticky_key, grant.pool)
        line = f"{grant.request.name}: {'back' if undone else 'now'} on pool {grant.pool}"
        line += f" ({grant.shared}); threads re-pinned: {repinned}"
        options.progress(line)
        if not undone:
            node.problems.set("move_pending", None, container_id)
            log.info("%s", line)
        elif not node.problems.get("move_pending", container_id):
            log.warning("%s; the move was undone: %s", line, undone)
