"""The moves that the daemon makes by itself.

It rescues containers whose pool has no CPUs left, finishes interrupted moves, and follows the
config under `onChange: move`.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NoReturn

from nodeplugin.daemon.background import in_slices, wait_for_event
from nodeplugin.daemon.moves.mover import Mover, is_unfinished
from nodeplugin.daemon.moves.steps import MoveOptions
from nodeplugin.daemon.state.changes import (
    Changes,
    Connected,
    KubeletAnswered,
    Lent,
    Narrowed,
    PoolsChanged,
    Started,
    TurnChanged,
    Unattended,
)
from nodeplugin.daemon.state.containers import Containers
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import Problems, of_container
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.daemon.state.turn import Turn
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.moves import PlannedMove, is_outdated

RETRY_SECONDS = 5.0
_Move = Callable[[list[str]], Awaitable[list[PlannedMove]]]


class AutomaticMoves:
    def __init__(
        self,
        containers: Containers,
        pools: Pools,
        readiness: Readiness,
        mover: Mover,
        turn: Turn,
        problems: Problems,
        changes: Changes,
    ) -> None:
        self._containers, self._pools, self._readiness = containers, pools, readiness
        self._mover, self._turn, self._problems = mover, turn, problems
        self._retry_at: dict[str, float] = {}  # for each container that is stuck
        self._wake = changes.watch(Connected, KubeletAnswered, Narrowed, PoolsChanged, TurnChanged)
        changes.follow(PoolsChanged, lambda _: self._retry_now())
        changes.follow(Lent, lambda change: self._wake_for(change.grant.id))
        changes.follow(Started, lambda change: self._wake_for(change.grant.id))
        changes.follow(Unattended, lambda change: self._wake_for(change.container_id))

    def _retry_now(self) -> None:
        self._retry_at = dict.fromkeys(self._retry_at, 0.0)

    def _wake_for(self, container_id: str) -> None:
        grant = self._containers.ledger.get(container_id)
        if container_id in self._retry_at or (grant and self._needed_by(grant)):
            self._wake.set()

    async def run(self) -> NoReturn:
        """Start each batch as its own task, so that no rescue waits for another's grace time."""
        async with asyncio.TaskGroup() as batches:
            while True:
                if self._readiness.connected:
                    for move, ids in (await self._due()).items():
                        batches.create_task(self._try(move, ids))
                    await asyncio.sleep(0)  # they take their containers
                now = time.monotonic()
                waits = [at - now for at in self._retry_at.values() if at > now]
                idle = RETRY_SECONDS if self._retry_at else None
                await wait_for_event(self._wake, min(waits, default=idle))

    async def _due(self) -> dict[_Move, list[str]]:
        due: dict[_Move, list[str]] = {}
        containers, was_stuck = self._containers, set(self._retry_at)
        async for listed in in_slices(containers.ledger):
            if containers.is_in_move(listed.id):
                was_stuck.discard(listed.id)
            elif (grant := containers.ledger.get(listed.id)) and (move := self._needed_by(grant)):
                was_stuck.discard(grant.id)
                if self._retry_at.get(grant.id, 0) <= time.monotonic():
                    due.setdefault(move, []).append(grant.id)
        for container_id in was_stuck:  # it has moved, has ended, or no longer needs to
            self._report(container_id, None)
        return due

    def _needed_by(self, grant: Grant) -> _Move | None:
        if not grant.bound:
            return None
        if not grant.shared or self._containers.loans.is_stranded(grant):
            return self._rescue
        if is_unfinished(grant):
            return self._resume
        configured, readiness = self._pools.configured, self._readiness
        if configured.config.on_change == "move" and is_outdated(self._pools.usable, grant):
            # A config that was changed while we were down has not been held against the kubelet.
            safe = readiness.kubelet_asked and not readiness.exposed_cpus(configured)
            policy = configured.config.policy if self._turn.paced else None
            has_turn = policy is None or policy.name == self._turn.policy
            return self._follow_config if safe and has_turn else None
        return None

    async def _rescue(self, ids: list[str]) -> list[PlannedMove]:
        """Move stranded containers on any kernel.

        Their cpusets have changed, so they have no pins to lose.
        """
        return await self._mover.move(ids, MoveOptions(force=True))

    async def _resume(self, ids: list[str]) -> list[PlannedMove]:
        return await self._mover.resume(ids, MoveOptions())

    async def _follow_config(self, ids: list[str]) -> list[PlannedMove]:
        return await self._mover.move(ids, MoveOptions())

    async def _try(self, move: _Move, ids: list[str]) -> None:
        ledger = self._containers.ledger
        ids = [each for each in ids if (g := ledger.get(each)) and self._needed_by(g) == move]
        # Until the batch is over, one that it has put down again counts as stuck.
        self._retry_at |= dict.fromkeys(ids, time.monotonic() + RETRY_SECONDS)
        steps = await move(ids)
        stuck = {step.before.id: step.reason for step in steps if not step.after}
        if self._readiness.connected:  # losing the runtime is a problem of its own
            async for container_id in in_slices(ids):
                self._report(container_id, stuck.get(container_id))
        self._wake.set()

    def _report(self, container_id: str, why_stuck: str | None) -> None:
        message = None
        if why_stuck and (grant := self._containers.ledger.get(container_id)):
            message = f"{grant.request.name} cannot move: {why_stuck}; trying again"
            self._retry_at[container_id] = time.monotonic() + RETRY_SECONDS
        else:
            self._retry_at.pop(container_id, None)
        self._turn.set_stuck(container_id, message)
        self._problems.set("move_pending", message, of_container(container_id))
