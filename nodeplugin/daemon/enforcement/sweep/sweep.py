"""Decides which containers to look at in each sweep, and gives a new container its first mask."""

import asyncio
import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NoReturn

from nodeplugin.daemon.background import Workers, in_slices, until_tick, wait_for_event
from nodeplugin.daemon.enforcement.sweep.caps import Caps
from nodeplugin.daemon.enforcement.sweep.container import SweepContext, SweptContainer
from nodeplugin.daemon.enforcement.sweep.fairness import Fairness
from nodeplugin.daemon.enforcement.sweep.forks import Forks
from nodeplugin.daemon.state.changes import Changes, Disconnected, RunDirRemade, Started
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import Problems, of_container
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.host import threads
from nodeplugin.host.cgroups import Cgroups
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.ledger import Ledger
from nodeplugin.placement.threads.pollers import FORK_START_SECONDS
from nodeplugin.store.thread_records import Masks
from nodeplugin.store.versioned import Folder

PERIOD_SECONDS = 0.75
# Programs pin a thread just after they start it. A second look keeps us from overwriting that.
SECOND_LOOK_SECONDS = 0.05
# Containers that do little take turns once there are more than this many, of up to four sweeps.
RESTING_PER_SWEEP = 64
MAX_TURNS = 4


class Sweep:
    def __init__(
        self,
        cgroups: Cgroups,
        records: Folder[Masks],
        ledger: Ledger,
        pools: Pools,
        readiness: Readiness,
        problems: Problems,
        changes: Changes,
        why_unfit_for_caps: Callable[[], str | None],
        is_borrower: Callable[[Grant], bool],
    ) -> None:
        self._cgroups, self._ledger = cgroups, ledger
        self._readiness, self._problems = readiness, problems
        self._news = changes.watch(Disconnected)  # on which the caps must go at once
        self._is_dozing = True
        changes.follow(Started, self._wake)
        changes.follow(RunDirRemade, self._record_again)
        workers = Workers(4)
        self._caps = caps = Caps(cgroups, readiness, workers, why_unfit_for_caps)
        self.waited = defaultdict[str, float](float)  # seconds, by pool
        self._context = SweepContext(
            cgroups, ledger, pools, problems, changes, records, caps, workers, self.waited,
            is_borrower,
        )  # fmt: skip
        self._fairness = Fairness(self._context)
        self._forks, self._looking = Forks(), asyncio.Lock()
        self._containers: dict[str, SweptContainer] = {}
        self._sweeps = 0

    def before_start(self, grant: Grant) -> None:
        """Give the exclusive CPUs to the runtime's process, which then becomes the program."""
        if grant.request.auto:
            with contextlib.suppress(OSError):  # the sweep narrows it, or reports why it cannot
                for thread in self._cgroups.threads(self._cgroups.leaf(grant.site.cgroup)):
                    with contextlib.suppress(OSError):  # the others still get theirs
                        threads.pin(thread, grant.request.exclusive)

    def _wake(self, _: Started) -> None:
        if self._is_dozing:
            self._news.set()

    def _record_again(self, _: RunDirRemade) -> None:
        for container in self._containers.values():
            container.record.is_stale = container.record.exists

    async def run(self) -> NoReturn:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._follow_forks())
                while True:
                    async with self._looking:
                        period = await self.sweep()
                    await wait_for_event(self._news, period and until_tick(period))
        finally:
            self._caps.end_holds()
            self._forks.watch([])

    async def _follow_forks(self) -> NoReturn:
        while True:
            container, forked_at = await self._forks.next()
            await asyncio.sleep(forked_at + FORK_START_SECONDS - threads.clock())
            async with self._looking:
                if self._containers.get(container.grant.id) is container:
                    with self._reporting(container):
                        await container.move_children()

    async def sweep(self) -> float | None:
        """Pass over the threads once, and return the time to the next sweep, if one is needed."""
        self._sweeps += 1
        awake, resting = self._sort()
        turns = min(math.ceil(len(resting) / RESTING_PER_SWEEP), MAX_TURNS)
        # If all of them rest, one long sweep wakes the daemon less often than several short ones.
        self._is_dozing = not awake and turns != 1
        await self._caps.remove_others(self._containers.keys())
        pending = []
        async for container, must_look in in_slices(
            self._turns(awake, resting, turns if awake else 1)
        ):
            if must_look or container.has_run():
                with self._reporting(container):
                    if changes := await container.look():
                        pending.append((container, changes))
                    else:
                        self._problems.set("sweep", None, of_container(container.grant.id))
        if pending:
            await asyncio.sleep(SECOND_LOOK_SECONDS)
        async for container, changes in in_slices(pending):
            with self._reporting(container):
                await container.change(changes)
        await self._fairness.step(awake, self._containers.values())
        self._forks.watch(awake)
        if self._is_dozing and all(container.is_resting for container in resting):
            return turns * PERIOD_SECONDS or None
        return PERIOD_SECONDS

    def _sort(self) -> tuple[list[SweptContainer], list[SweptContainer]]:
        """Follow the ledger, and return the containers that are awake and those that rest."""
        known, self._containers = self._containers, {}
        awake: list[SweptContainer] = []
        resting: list[SweptContainer] = []
        for grant in self._ledger:
            if grant.started_at is not None:
                container_id = grant.request.container_id
                container = known.get(container_id) or SweptContainer(self._context, grant)
                if container.grant is not grant:
                    container.grant, container.is_resting = grant, False
                self._containers[container_id] = container
                (resting if container.is_resting else awake).append(container)
        return awake, resting

    def _turns(
        self, awake: list[SweptContainer], resting: list[SweptContainer], turns: int
    ) -> Iterator[tuple[SweptContainer, bool]]:
        """Yield the containers of this sweep, each with whether to look even if it has not run."""
        yield from ((container, True) for container in awake)
        if resting:
            # A mask can be changed from outside, so each gets a full look sooner or later.
            yield (chosen := resting[self._sweeps % len(resting)]), True
            theirs = resting[self._sweeps % turns :: turns]
            yield from ((container, False) for container in theirs if container is not chosen)

    @contextlib.contextmanager
    def _reporting(self, container: SweptContainer) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            container.forget_cgroup()
            grant = container.grant
            if self._ledger.get(grant.id) and not self._is_ending(grant):
                message = f"{grant.request.name}: cannot place or cap its threads ({error})"
                self._problems.set("sweep", f"{message}; trying again", of_container(grant.id))

    def _is_ending(self, grant: Grant) -> bool:
        # Its cgroup goes before we hear that it stopped, and its pod's too if we were down.
        pod, own = map(self._cgroups.has_quota, (grant.site.pod_cgroup, grant.site.cgroup))
        return own is None and (pod is not None or not self._readiness.connected)
