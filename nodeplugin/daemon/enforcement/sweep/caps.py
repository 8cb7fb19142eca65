"""Enforces budgets and fair shares with a cap: a child cgroup that has a CPU quota.

At times a container must be without its cap. runc before 1.2 cannot list the processes of a
container that has a threaded cgroup. containerd needs that list as it starts, or it takes the
container for dead and leaks it. It needs the list again after the container's exit, or it takes the
container for running, and the kubelet never restarts it. New pods get no budget there, but those
that ran before the runtime was known to be unfit keep theirs. Nobody is held to a share there.
"""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Set
from functools import partial
from typing import NamedTuple

from nodeplugin.daemon.background import Workers, in_slices
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.host import threads
from nodeplugin.host.cgroups import CAP_PERIOD_US, HOLD_PERIOD_US, Cgroups, cap_of
from nodeplugin.placement.grant import BUDGET_PER_CPU, Grant
from nodeplugin.placement.threads.model import Cpus, KnownThread


class _Limit(NamedTuple):
    percent: int = 0  # 0 is no cap
    period_us: int = CAP_PERIOD_US


_NO_CAP = _Limit()


class Caps:
    def __init__(
        self,
        cgroups: Cgroups,
        readiness: Readiness,
        writers: Workers,
        why_unfit: Callable[[], str | None],
    ) -> None:
        self._cgroups, self._readiness, self._writers = cgroups, readiness, writers
        self._why_unfit = why_unfit  # the runtime, for a container with a cap
        self._limits: dict[str, _Limit] = {}  # what each cap was made for, if that is known
        self._made: dict[str, tuple[str, int]] = {}  # the parent and budget of each that may exist
        self._refused: dict[str, str] = {}  # why the kernel would not hold a container back

    def threads(self, grant: Grant, leaf: str) -> list[int]:
        # An earlier daemon may have left a cap on a container with no budget.
        if grant.request.budget or self._limits.get(grant.id) is not _NO_CAP:
            try:
                return self._cgroups.threads(cap_of(leaf))
            except FileNotFoundError:
                self._limits[grant.id] = _NO_CAP
        return []

    def why_no_hold(self, grant: Grant, leaf: str) -> str | None:
        if grant.request.budget:  # it has a cap anyway
            return None
        if self._cgroups.v2 and self._cgroups.has_own_cgroups(leaf):
            return "it has cgroups of its own, which a cap would make unusable"
        return self._refused.get(grant.id) or self._why_unfit()

    async def keep(self, grant: Grant, leaf: str, hold: float | None, alive: bool) -> bool:
        """Make, change or remove the container's cap, and say whether it has one."""
        budget, limit = grant.request.budget, _NO_CAP
        if (budget or hold) and alive and not self._containerd_may_start():
            if hold and grant.id not in self._refused:
                limit = _Limit(round(hold * BUDGET_PER_CPU), HOLD_PERIOD_US)
            elif budget:
                limit = _Limit(budget)
        if self._limits.get(grant.id) != limit:
            self._limits.pop(grant.id, None)  # should a write fail, the next sweep does them all
            self._made[grant.id] = leaf, budget
            try:
                await self._writers.run(
                    partial(self._cgroups.make_cap, leaf, *limit)
                    if limit.percent
                    else partial(self._cgroups.remove_cap, leaf)
                )
            except OSError as error:
                if budget or not limit.percent:
                    raise
                self._refused[grant.id] = f"the kernel refuses a cap ({error.strerror})"
                return await self.keep(grant, leaf, None, alive)
            self._limits[grant.id] = limit
        return bool(limit.percent)

    def end_holds(self) -> None:
        """Let everyone use the pool freely again, as no daemon may follow to do that."""
        for container_id, (leaf, budget) in self._made.items():
            if self._limits.get(container_id, _NO_CAP).period_us == HOLD_PERIOD_US:
                del self._limits[container_id]
                with contextlib.suppress(OSError):  # the container has ended
                    if budget:
                        self._cgroups.make_cap(leaf, budget)
                    else:
                        self._cgroups.lift_quota(cap_of(leaf))

    async def sort(
        self,
        grant: Grant,
        leaf: str,
        known: Mapping[int, KnownThread],
        free: Iterable[int],
        capped: Iterable[int],
        cpus: Cpus,
    ) -> None:
        """Put the threads that belong there into the cap, and take all others out of it.

        Raises OSError, but only once it has moved all the threads that it can.
        """
        own, has_budget = cpus.exclusive, bool(grant.request.budget)

        def belongs(mask: Set[int]) -> bool:
            """A budget is for all who can use the pool, and a share for those who keep to it."""
            return not mask <= own if has_budget else own.isdisjoint(mask)

        leaving = [each for each in capped if each in known and not belongs(known[each].mask)]
        entering = [
            each
            async for each in in_slices(free)
            if each in known and belongs(known[each].mask) and not threads.is_real_time(each)
        ]
        if leaving or entering:
            await self._writers.run(partial(self._transfer, leaf, leaving, entering, belongs))

    def _transfer(
        self,
        leaf: str,
        leaving: list[int],
        entering: list[int],
        belongs: Callable[[set[int]], bool],
    ) -> None:
        failure = None
        for listed, cgroup in ((leaving, leaf), (entering, cap_of(leaf))):
            for thread in listed:
                try:
                    # One that enters may have pinned itself meanwhile.
                    if cgroup == leaf or belongs(threads.affinity(thread)):
                        self._cgroups.move_thread(thread, cgroup)
                except OSError as error:
                    failure = error
        if failure:
            raise failure

    async def remove_others(self, container_ids: Set[str]) -> None:
        """Remove the caps of all containers but these.

        A cap that was made just as its container ended would keep systemd from removing the cgroup.
        """
        for container_id in self._limits.keys() - container_ids:
            del self._limits[container_id]
        for container_id in self._made.keys() - container_ids:
            leaf, _ = self._made.pop(container_id)
            self._refused.pop(container_id, None)
            with contextlib.suppress(OSError):  # the runtime is removing it too
                await self._writers.run(partial(self._cgroups.remove_cap, leaf))

    def _containerd_may_start(self) -> bool:
        readiness = self._readiness
        return readiness.link == "lost" and self._cgroups.v2 and not readiness.runtime.is_crio
