"""Decides which running containers move where. `steps.py` then takes them there.

A move waits only for another that has one of its own containers.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterable, Set
from functools import partial

from msgspec import structs

from nodeplugin.cpuset import CpuSet
from nodeplugin.daemon.background import in_slices
from nodeplugin.daemon.moves.steps import HELD_BY_GROUP, Batch, MoveOptions
from nodeplugin.daemon.state.containers import Containers
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.saved import SavedState
from nodeplugin.errors import BadInputError
from nodeplugin.host import threads
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.ledger import Ledger
from nodeplugin.placement.moves import PlannedMove, is_outdated, plan_in_units, unit_of
from nodeplugin.placement.rebalance import plan_rebalance
from nodeplugin.pools import Layout
from nodeplugin.text import quote

START_WAIT_SECONDS = 10.0
LOOK_SECONDS = 0.1
_ERASES_PINNING = "kernels before 6.2 unpin every thread in a move; use --force to accept that"
_PINNED = "its claim is pinned to this pool; evict its pod"
_Test = Callable[[Grant], bool]


class Mover:
    def __init__(
        self,
        containers: Containers,
        pools: Pools,
        saved: SavedState,
        new_batch: Callable[[MoveOptions], Batch],
    ) -> None:
        self._containers, self._pools, self._saved = containers, pools, saved
        self._new_batch = new_batch

    async def drain(self, pool: str, options: MoveOptions) -> list[PlannedMove]:
        if not options.dry_run:
            await self._saved.set_cordon(pool, True)
            options.progress(f"cordoned {pool}")
        return await self.empty(pool, options)

    async def empty(self, pool: str, options: MoveOptions) -> list[PlannedMove]:
        """Move every container off the pool's CPUs, whichever pool its grant names."""

        def has_its_cpus(cpus: CpuSet) -> bool:
            drained = self._pools.usable.by_name.get(pool)
            return bool(drained and cpus.overlaps(drained.cpus))

        def wanted(grant: Grant) -> bool:
            return pool in self._containers.ledger.pools_under(grant)

        return await self._command(wanted, lambda g: has_its_cpus(g.pool_cpus), options, pool)

    async def apply(self, options: MoveOptions) -> list[PlannedMove]:
        def outdated(grant: Grant) -> bool:
            return is_outdated(self._pools.usable, grant)

        def still_on_old_cpus(grant: Grant) -> bool:
            return all(pool.cpus != grant.leaving for pool in self._pools.usable.pools)

        return await self._command(outdated, still_on_old_cpus, options, None)

    async def rebalance(
        self, options: MoveOptions, pod: tuple[str, str] | None
    ) -> list[PlannedMove]:
        """Move containers to better pools.

        `pod`, a namespace and a name, limits that to one pod's groups.
        """
        ledger = self._containers.ledger
        named = await self._select(lambda g: pod in (None, (g.request.namespace, g.request.pod)))
        if pod and not named:
            raise BadInputError(f"pod {quote('/'.join(pod))} has no pool here; see status")
        units = set(map(unit_of, named))
        chosen, trial = await self._select(lambda grant: unit_of(grant) in units), ledger.copy()
        enter = partial(_enter, trial, finished=True)
        steps = await self._plan(trial, chosen, options, None, enter, rebalancing=True)
        if options.dry_run:
            return steps
        # Only now are any taken, so that no rescue waits for those that stay.
        away, made = {unit_of(step.before) for step in steps}, list[PlannedMove]()
        # A container keeps its place until its move ends, so whoever is to get it goes afterwards.
        while ids := [grant.id for grant in chosen if unit_of(grant) in away]:
            if not (steps := await self.move(ids, options, rebalancing=True)):
                break
            made += steps
            away -= {unit_of(step.before) for step in steps}
        return made

    async def _command(
        self, wanted: _Test, not_yet_away: _Test, options: MoveOptions, leave: str | None
    ) -> list[PlannedMove]:
        """Move the `wanted` containers, for a drain or an apply.

        `not_yet_away` picks the moves under way that must end before the command is done.
        """
        containers = self._containers
        if options.dry_run:
            chosen = await self._select(lambda grant: grant.leaving is None and wanted(grant))
            trial = containers.ledger.copy()
            return await self._plan(trial, chosen, options, leave, partial(_enter, trial))

        def concerned(grant: Grant) -> bool:
            return wanted(grant) or (grant.leaving is not None and not_yet_away(grant))

        await self._wait(
            lambda grant: not grant.bound and wanted(grant),
            "waiting for a container to start",
            options,
            START_WAIT_SECONDS,
        )
        await self._wait(
            lambda grant: containers.is_in_move(grant.id) and concerned(grant),
            "waiting for another move to end",
            options,
        )
        unfinished = await self._select(lambda grant: is_unfinished(grant) and concerned(grant))
        stuck = await self.resume([grant.id for grant in unfinished], options)
        chosen = await self._select(lambda grant: wanted(grant) and not is_unfinished(grant))
        return stuck + await self.move([grant.id for grant in chosen], options, leave)

    async def _select(self, test: _Test) -> list[Grant]:
        return [grant async for grant in in_slices(self._containers.ledger) if test(grant)]

    async def _wait(
        self, test: _Test, line: str, options: MoveOptions, seconds: float = float("inf")
    ) -> None:
        deadline = time.monotonic() + seconds
        if await self._select(test):
            options.progress(line)
            while time.monotonic() < deadline and await self._select(test):
                await asyncio.sleep(LOOK_SECONDS)

    async def resume(self, ids: Iterable[str], options: MoveOptions) -> list[PlannedMove]:
        """Finish moves that were interrupted, and return those that still cannot be finished."""
        with contextlib.closing(self._new_batch(options)) as batch:
            grants = [grant for grant in batch.take(ids) if is_unfinished(grant)]
            faults = await batch.resume(grants)
        return [
            PlannedMove(grant, None, faults[grant.id]) for grant in grants if grant.id in faults
        ]

    async def move(
        self,
        ids: Iterable[str],
        options: MoveOptions,
        leave: str | None = None,
        rebalancing: bool = False,
    ) -> list[PlannedMove]:
        """Move these containers. One that another move has taken meanwhile is left to that move."""
        ledger = self._containers.ledger
        with contextlib.closing(self._new_batch(options)) as batch:
            steps = await self._plan(
                ledger, batch.take(ids), options, leave, batch.begin, rebalancing
            )
            faults = await batch.carry_out()
        return [
            PlannedMove(step.before, None, faults[step.before.id])
            if step.before.id in faults
            else step
            for step in steps
            if ledger.get(step.before.id)  # one that ended meanwhile needs no move
        ]

    async def _plan(
        self,
        ledger: Ledger,
        grants: list[Grant],
        options: MoveOptions,
        leave: str | None,
        enter: Callable[[list[PlannedMove]], None],
        rebalancing: bool = False,
    ) -> list[PlannedMove]:
        """Plan the moves, and `enter` each unit at once so that no newcomer takes its place."""

        def pools_now() -> tuple[Layout, Set[str]]:
            cordoned = self._saved.cordoned
            return self._pools.usable, cordoned | {leave} if leave else cordoned

        steps: list[PlannedMove] = []
        if rebalancing:
            units = plan_rebalance(pools_now, ledger, grants)
        else:
            steps += [PlannedMove(g, None, "it has not started yet") for g in grants if not g.bound]
            started = [grant for grant in grants if grant.bound]
            units = plan_in_units(pools_now, ledger, started, leave)
        safe = options.force or threads.kernel_keeps_pinning()
        exec_cpus = self._new_batch(options).exec_cpus
        async for unit in in_slices(units):
            if not safe:
                unit = [
                    PlannedMove(s.before, None, _ERASES_PINNING) if _unpins(s) else s for s in unit
                ]
            if not options.force:
                unit = _sparing_execs(unit, exec_cpus)
            unit = [s._replace(reason=_PINNED) if _stays_pinned(s) and leave else s for s in unit]
            enter(unit)
            steps += unit
        return steps


def is_unfinished(grant: Grant) -> bool:
    """Say whether the container is in a move that can go on.

    If its new pool has no CPUs left, it is stranded instead, and needs another pool.
    """
    return grant.leaving is not None and bool(grant.shared)


def _stays_pinned(step: PlannedMove) -> bool:
    return step.before.request.pinned and not step.after


def _unpins(step: PlannedMove) -> bool:
    return bool(step.after and step.after.shared != step.before.shared)


def _sparing_execs(
    unit: list[PlannedMove], exec_cpus: Callable[[Grant], CpuSet]
) -> list[PlannedMove]:
    """Hold the whole unit back if one of its containers would lose the CPU of its execs."""
    reasons = {
        before.id: (
            f"CRI-O starts its execs on CPU {lost}, so execs and exec probes would fail after a "
            "move; evict its pod, or use --force to accept that"
        )
        for before, after, _ in unit
        if after and (lost := exec_cpus(before) & (before.cpuset - after.cpuset))
    }
    return [
        PlannedMove(step.before, None, reasons.get(step.before.id, HELD_BY_GROUP))
        if reasons and step.after
        else step
        for step in unit
    ]


def _enter(trial: Ledger, unit: list[PlannedMove], finished: bool = False) -> None:
    for before, after, _ in unit:
        if after:
            trial.put(after if finished else structs.replace(after, leaving=before.pool_cpus))
