"""Keeps each pool fair, by holding whoever crowds it to its share. The rule is in `placement/`."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from nodeplugin.daemon.background import in_slices
from nodeplugin.daemon.enforcement.sweep.container import SweepContext, SweptContainer
from nodeplugin.daemon.enforcement.sweep.neighbours import Neighbours
from nodeplugin.daemon.state.changes import Crowding
from nodeplugin.daemon.state.problems import of_container
from nodeplugin.host import threads
from nodeplugin.host.cpu_stats import idle_seconds
from nodeplugin.host.procfs import PROCFS
from nodeplugin.placement.fairness import FULL, Judgement, Party, judge, ordinary_pods
from nodeplugin.placement.grant import BUDGET_PER_CPU
from nodeplugin.placement.threads.activity import WINDOW_SECONDS
from nodeplugin.placement.threads.model import Mask

STALE_SECONDS = 5.0  # a container that was not measured for so long has not run
# These count windows in a row, so that a burst holds nobody back and a pause clears no report.
WINDOWS_TO_BEGIN = 2
WINDOWS_TO_CLEAR = 4
_KINDS = _HELD, _CROWDS = "held_back", "crowds_pool"


@dataclass(slots=True)
class _Contest:
    """What is known of a pool while its containers wait, or one of them is held back."""

    # For each party that is short, its windows in a row. None stands for the ordinary pods.
    short: dict[SweptContainer | None, int] = field(default_factory=dict)
    crowders: dict[SweptContainer, int] = field(default_factory=dict)  # windows since each crowded
    neighbours: Neighbours = field(default_factory=Neighbours)


class Fairness:
    def __init__(self, context: SweepContext) -> None:
        self._context = context
        self._contests: dict[Mask, _Contest] = {}
        self._at = 0.0
        self._idle: Mapping[int, float] = {}
        self._told: dict[SweptContainer, str] = {}

    async def step(
        self, awake: Sequence[SweptContainer], everyone: Collection[SweptContainer]
    ) -> None:
        """Once in each window, set the holds. The next look at a container applies its own."""
        if (seconds := (now := threads.clock()) - self._at) < WINDOW_SECONDS:
            return
        self._at = now
        pools = defaultdict[Mask, list[SweptContainer]](list)
        busy = {each.cpus().pool for each in awake if each.load.is_busy and each.load.waiting}
        busy |= {pool for pool, contest in self._contests.items() if contest.crowders}
        if busy and self._context.pools.configured.config.fairness:
            async for container in in_slices(list(everyone)):
                if (pool := container.cpus().pool) in busy:
                    pools[pool].append(container)
        self._contests = {
            pool: self._contests.get(pool) or _Contest()
            for pool, members in pools.items()
            if len(members) > 1 or self._is_borrowed(members)
        }
        before, self._idle = self._idle, idle_seconds(PROCFS) if self._contests else {}
        async for pool, contest in in_slices(self._contests.items() if before else ()):
            known = (cpu for cpu in pool if cpu in before and cpu in self._idle)
            idle = sum(self._idle[cpu] - before[cpu] for cpu in known) / seconds
            parties = [self._party(each) for each in pools[pool]]
            if self._is_borrowed(pools[pool]):
                wait = await self._neighbours_wait(contest, pool, idle, pools[pool])
                parties.append(ordinary_pods(len(pool), idle, parties, wait))
            self._judge(contest, judge(len(pool), idle, parties), pools[pool])
        crowders = {each for contest in self._contests.values() for each in contest.crowders}
        for container in self._told.keys() - crowders:
            container.hold = None
            self._tell(container, "", "")

    def _is_borrowed(self, members: Sequence[SweptContainer]) -> bool:
        return any(self._context.is_borrower(each.grant) for each in members)

    async def _neighbours_wait(
        self, contest: _Contest, pool: Mask, idle: float, members: Sequence[SweptContainer]
    ) -> bool:
        if idle >= FULL * len(pool) and not contest.crowders:
            contest.neighbours = Neighbours()
            return False
        cgroups, sites = self._context.cgroups, [each.grant.site for each in members]

        def borrowers() -> set[int]:
            return {thread for site in sites for thread in cgroups.threads_below(site.cgroup)}

        all_pods = sites[0].pod_cgroup.rpartition("/")[0]  # a Guaranteed pod's is directly in it
        look = partial(contest.neighbours.are_waiting, cgroups, all_pods, pool, borrowers)
        return bool(all_pods) and await self._context.workers.run(look)

    def _judge(
        self, contest: _Contest, judgement: Judgement, members: Sequence[SweptContainer]
    ) -> None:
        holds, parties = judgement.holds[: len(members)], [*members, None]
        contest.short = {parties[n]: contest.short.get(parties[n], 0) + 1 for n in judgement.short}
        may_begin = max(contest.short.values(), default=0) >= WINDOWS_TO_BEGIN
        before, contest.crowders = contest.crowders, {}
        for container, hold in zip(members, holds, strict=True):
            if hold is None or not (may_begin or container in before):
                calm = before.get(container, WINDOWS_TO_CLEAR) + 1
                if container.hold is None and calm < WINDOWS_TO_CLEAR:
                    contest.crowders[container] = calm
                continue
            contest.crowders[container] = 0
            crowds = f"crowds pool {container.grant.pool}"
            if why := container.why_no_hold():
                container.hold = None
                fix = "move its work off the pool, or make the pool larger"
                self._tell(
                    container, _CROWDS, f"it {crowds}, and cannot be held back: {why}; {fix}"
                )
            else:
                container.hold = hold
                fix = "give it a budget to raise its share, or make the pool larger"
                self._tell(container, _HELD, f"it {crowds}, and is held to its share; {fix}")

    def _party(self, container: SweptContainer) -> Party:
        load, budget = container.load, container.grant.request.budget / BUDGET_PER_CPU
        if self._at - load.at > STALE_SECONDS:
            return Party(budget=budget, hold=container.hold)
        return Party(load.used, load.wanted, load.is_busy, budget, container.hold)

    def _tell(self, container: SweptContainer, kind: str, message: str) -> None:
        """Report a crowder. The words have no figure, so that they change no report again."""
        context, grant = self._context, container.grant
        if self._told.pop(container, "") != message and context.ledger.get(grant.id):
            for each in _KINDS:
                text = f"{grant.request.name}: {message}" if each == kind else None
                context.problems.set(each, text, of_container(grant.id))
            if message:
                context.changes.publish(Crowding(grant, kind == _HELD, message))
        if message:
            self._told[container] = message
