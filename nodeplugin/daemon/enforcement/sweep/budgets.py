"""Enforces each budget with a cap: a child cgroup that has a CPU quota.

At times a container must be without its cap. runc before 1.2 cannot list the processes of a
container that has a threaded cgroup. containerd needs that list as it starts, or it takes the
container for dead and leaks it. It needs the list again after the container's exit, or it takes the
container for running, and the kubelet never restarts it. New pods get no budget there, but those
that ran before the runtime was known to be unfit keep theirs.
"""

import contextlib
from collections.abc import Iterable, Mapping, Set
from functools import partial

from nodeplugin.daemon.background import Workers, in_slices
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.host import threads
from nodeplugin.host.cgroups import Cgroups, cap_of
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.threads.model import Cpus, KnownThread, Mask


class Caps:
    def __init__(self, cgroups: Cgroups, readiness: Readiness, writers: Workers) -> None:
        self._cgroups, self._readiness, self._writers = cgroups, readiness, writers
        self._budgets: dict[str, int] = {}  # what each cap was made for; 0 if it is absent
        self._parents: dict[str, str] = {}  # of each cap that may exist

    def threads(self, grant: Grant, leaf: str) -> list[int]:
        if grant.request.budget:
            try:
                return self._cgroups.threads(cap_of(leaf))
            except FileNotFoundError:
                self._budgets[grant.id] = 0
        return []

    async def keep(self, grant: Grant, leaf: str, alive: bool) -> bool:
        """Make, change or remove the container's cap, and say whether it has one."""
        if not grant.request.budget:
            return False
        budget = grant.request.budget if alive and not self._containerd_may_start() else 0
        if self._budgets.get(grant.id) != budget:
            self._budgets.pop(grant.id, None)  # should a write fail, the next sweep does them all
            self._parents[grant.id] = leaf
            await self._writers.run(
                partial(self._cgroups.make_cap, leaf, budget)
                if budget
                else partial(self._cgroups.remove_cap, leaf)
            )
            self._budgets[grant.id] = budget
        return bool(budget)

    async def sort(
        self,
        leaf: str,
        known: Mapping[int, KnownThread],
        free: Iterable[int],
        capped: Iterable[int],
        cpus: Cpus,
    ) -> None:
        """Put the threads that can use the pool into the cap, and take all others out of it.

        Raises OSError, but only once it has moved all the threads that it can.
        """
        own = cpus.exclusive
        leaving = [each for each in capped if each in known and known[each].mask <= own]
        entering = [
            each
            async for each in in_slices(free)
            if each in known and not known[each].mask <= own and not threads.is_real_time(each)
        ]
        if leaving or entering:
            await self._writers.run(partial(self._transfer, leaf, leaving, entering, own))

    def _transfer(self, leaf: str, leaving: list[int], entering: list[int], own: Mask) -> None:
        failure = None
        for listed, cgroup in ((leaving, leaf), (entering, cap_of(leaf))):
            for thread in listed:
                try:
                    # One that enters may have pinned itself meanwhile.
                    if cgroup == leaf or not threads.affinity(thread) <= own:
                        self._cgroups.move_thread(thread, cgroup)
                except OSError as error:
                    failure = error
        if failure:
            raise failure

    async def remove_others(self, container_ids: Set[str]) -> None:
        """Remove the caps of all containers but these.

        A cap that was made just as its container ended would keep systemd from removing the cgroup.
        """
        self._budgets = {key: self._budgets[key] for key in self._budgets.keys() & container_ids}
        for container_id in self._parents.keys() - container_ids:
            leaf = self._parents.pop(container_id)
            with contextlib.suppress(OSError):  # the runtime is removing it too
                await self._writers.run(partial(self._cgroups.remove_cap, leaf))

    def _containerd_may_start(self) -> bool:
        readiness = self._readiness
        return readiness.link == "lost" and self._cgroups.v2 and not readiness.runtime.is_crio
