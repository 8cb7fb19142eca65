"""Carries out a SharedCpuNode's spec: its cordons, its drains and a rebalance."""

import asyncio
from typing import NoReturn

from nodeplugin.apiserver.fleet import Move, Rebalanced, RebalanceOrder, SharedCpuNodeSpec
from nodeplugin.daemon.background import wait_for_event
from nodeplugin.daemon.moves.mover import Mover
from nodeplugin.daemon.moves.steps import MoveOptions
from nodeplugin.daemon.reporting import reports
from nodeplugin.daemon.state.changes import Changes, Granted, PoolsChanged, ReportChanged
from nodeplugin.daemon.state.problems import Problems, Subject
from nodeplugin.daemon.state.saved import SavedState
from nodeplugin.errors import BadInputError
from nodeplugin.placement.ledger import Ledger
from nodeplugin.status import MovedContainer, StuckContainer
from nodeplugin.text import plural

RETRY_SECONDS = 5.0
MAX_MOVES_TOLD = 250


class Orders:
    def __init__(
        self, mover: Mover, ledger: Ledger, saved: SavedState, problems: Problems, changes: Changes
    ) -> None:
        self._mover, self._ledger, self._saved = mover, ledger, saved
        self._problems, self._changes = problems, changes
        self._given: tuple[SharedCpuNodeSpec, int] | None = None  # with its generation
        self._spec = SharedCpuNodeSpec()  # the spec whose cordons are in force
        self._new_spec, self._new_order = asyncio.Event(), changes.watch(Granted, PoolsChanged)
        self._stuck: set[str] = set()  # pools that could not be drained
        self.generation = 0  # of `_spec`
        self.rebalanced = Rebalanced()

    def take(self, spec: SharedCpuNodeSpec, generation: int, last: Rebalanced) -> None:
        if self._given is None:  # an earlier daemon may have carried out the rebalance
            self.rebalanced = last
        if (given := (spec, generation)) != self._given:
            self._given = given
            self._new_spec.set()

    def standing(self) -> dict[str, list[str]]:
        """Return the cordons and drains as a spec. After a restart, only the cordons are known."""
        if not self._given:
            return {"cordon": sorted(self._saved.cordoned_by["api"]), "drain": []}
        return {"cordon": [*self._given[0].cordon], "drain": [*self._given[0].drain]}

    async def keep_cordons(self) -> NoReturn:
        """Apply the spec's cordons. This is a job of its own, so that they wait for no move."""
        while True:
            if self._given:
                spec, generation = self._given
                await self._saved.set_api_cordons({*spec.cordon, *spec.drain})
                self._spec, self.generation = spec, generation
                self._forget_stuck()  # whoever changed the spec waits for a fresh try
                self._new_order.set()
                self._changes.publish(ReportChanged())
            await wait_for_event(self._new_spec, None)

    async def move(self) -> NoReturn:
        while True:
            await wait_for_event(self._new_order, RETRY_SECONDS if self._stuck else None)
            # A claim's seat is honoured in a cordoned pool too, so a drain is never over for good.
            for pool in self._spec.drain:
                if pool in self._spec.drain and (
                    self._ledger.containers(pool) or pool in self._stuck
                ):
                    await self._drain(pool)
            if (order := self._spec.rebalance) and order.id != self.rebalanced.id:
                self.rebalanced = await self._rebalance(order)
                self._changes.publish(ReportChanged())

    async def _drain(self, pool: str) -> None:
        planned = await self._mover.empty(pool, MoveOptions())
        stuck = [move for move in planned if not move.after]
        message = None
        self._stuck.discard(pool)
        if stuck and pool in self._spec.drain:
            self._stuck.add(pool)
            first, others = stuck[0], plural(len(stuck) - 1, "more container")
            message = f"cannot drain pool {pool} of {first.before.request.name}: {first.reason}"
            message += f"; {others} cannot move either" * (len(stuck) > 1) + "; trying again"
        self._problems.set("drain_stuck", message, _of_drain(pool))

    def _forget_stuck(self) -> None:
        while self._stuck:
            self._problems.forget(_of_drain(self._stuck.pop()))

    async def _rebalance(self, order: RebalanceOrder) -> Rebalanced:
        pod = (order.namespace, order.pod) if order.pod else None
        try:
            planned = await self._mover.rebalance(MoveOptions(dry_run=order.dry_run), pod)
        except BadInputError as error:
            return Rebalanced(order.id, error=str(error))
        planned.sort(key=lambda move: move.after is not None)  # the limit must cut no stuck one
        report = await reports.moves(planned[:MAX_MOVES_TOLD], order.dry_run)
        moved, stuck = tuple(map(_move, report.moved)), tuple(map(_move, report.stuck))
        return Rebalanced(order.id, moved, stuck, unlisted=len(planned[MAX_MOVES_TOLD:]))


def _move(report: MovedContainer | StuckContainer) -> Move:
    to_pool = report.to_pool if isinstance(report, MovedContainer) else ""
    return Move(
        report.namespace, report.pod, report.container, report.reason, report.from_pool, to_pool
    )


def _of_drain(pool: str) -> Subject:
    return Subject("node", f"drain of {pool}")
