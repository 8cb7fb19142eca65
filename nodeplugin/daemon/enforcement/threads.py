"""The sweep: a regular pass over containers' threads that applies the guard, `pin` and budgets."""

import asyncio
import time
from functools import partial
from typing import NamedTuple, NoReturn

from nodeplugin.daemon.background import Workers, in_slices, wait_for_event
from nodeplugin.daemon.enforcement.budgets import Caps
from nodeplugin.daemon.enforcement.pins import Pins
from nodeplugin.daemon.state.changes import Changes, Corrected, Disconnected, Started
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import Problems, of_container
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.host import threads
from nodeplugin.host.cgroups import Cgroups, cap_of
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.ledger import Ledger

PERIOD_SECONDS = 0.75
# Programs pin a thread just after they start it. A second look keeps us from overwriting that.
SECOND_LOOK_SECONDS = 0.05
SLICE_THREADS = 200  # well under a millisecond, after which an NRI call may go first


class _Due(NamedTuple):
    strays: list[int]  # unpinned threads that the guard is to move
    unpinned: dict[int, int]  # matching threads, each with the CPU that it is to get


class Sweep:
    def __init__(
        self,
        cgroups: Cgroups,
        ledger: Ledger,
        pools: Pools,
        readiness: Readiness,
        problems: Problems,
        changes: Changes,
    ) -> None:
        self._cgroups, self._ledger, self._pools = cgroups, ledger, pools
        self._readiness, self._problems = readiness, problems
        self._link_lost, self._wanted = changes.watch(Disconnected), asyncio.Event()
        changes.follow(Started, self._wake_if_guarded)
        changes.follow(Corrected, self._wake_if_guarded)
        self._writers = Workers(4)
        self._caps = Caps(cgroups, readiness, self._writers)
        self._pins = Pins(pools, problems)
        self._leaves: dict[str, str] = {}
        self._since_pause = 0

    def _wake_if_guarded(self, change: Started | Corrected) -> None:
        if change.grant.request.guarded:
            self._wanted.set()

    async def run(self) -> NoReturn:
        while True:
            began = time.monotonic()
            if await self.sweep():
                pause = began + PERIOD_SECONDS - time.monotonic()
                await wait_for_event(self._link_lost, pause)
            else:
                await wait_for_event(self._wanted, None)

    async def sweep(self) -> bool:
        """Pass over the threads once, and say whether any container needs the sweep."""
        grants = [grant for grant in self._ledger if grant.bound and grant.request.guarded]
        self._leaves = {
            grant.id: self._leaves.get(grant.id) or self._cgroups.leaf(grant.site.cgroup)
            async for grant in in_slices(grants)
        }
        await self._caps.remove_others(self._leaves.keys())
        self._pins.keep_only(self._leaves.keys())
        strays = []
        async for grant in in_slices(grants):
            try:
                if any(found := await self._visit(grant)):
                    strays.append((grant, found))
                else:
                    self._problems.set("sweep", None, of_container(grant.id))
            except OSError as error:
                self._report(grant, error)
        if strays:
            await asyncio.sleep(SECOND_LOOK_SECONDS)
        for grant, found in strays:
            try:
                await self._pin(grant, found.unpinned)
                await self._guard(grant.id, found.strays)
            except OSError as error:
                self._report(grant, error)
        return bool(grants)

    def _report(self, grant: Grant, error: OSError) -> None:
        self._leaves.pop(grant.id, None)
        # Its cgroup goes before we hear that it stopped, and its pod's too if we were down.
        pod, own = map(self._cgroups.has_quota, (grant.site.pod_cgroup, grant.site.cgroup))
        ending = own is None and (pod is not None or not self._readiness.connected)
        if self._ledger.get(grant.id) and not ending:
            message = f"{grant.request.name}: cannot apply its guard or budget ({error})"
            self._problems.set("sweep", f"{message}; trying again", of_container(grant.id))

    async def _visit(self, grant: Grant) -> _Due:
        """Apply the container's budget, and return the threads to move after a second look."""
        request, leaf = grant.request, self._leaves[grant.id]
        cap = cap_of(leaf)
        members = {leaf: self._cgroups.threads(leaf), cap: self._caps.threads(grant, leaf)}
        capped = await self._caps.keep(grant, leaf, alive=any(members.values()))
        exclusive, whole = set(request.exclusive), self._unpinned_mask(grant)
        strays, transfers, real_time, masks = [], [], [], {}
        for group, listed in members.items():
            for thread in listed:
                mask = masks[thread] = threads.affinity(thread)
                self._since_pause += 1
                if self._since_pause >= SLICE_THREADS:
                    await self._pause()
                if mask <= exclusive:
                    if group is cap:
                        transfers.append((thread, leaf))
                    continue
                unpinned, uncapped = mask >= whole, capped and group is leaf
                if (unpinned or uncapped) and threads.is_real_time(thread):
                    real_time.append(thread)
                    continue
                if unpinned:
                    strays.append(thread)
                if uncapped:
                    transfers.append((thread, cap))
        unpinned_matches = await self._match(grant, masks) if request.wishes.pin else {}
        if transfers := [each for each in transfers if each[0] not in unpinned_matches]:
            await self._writers.run(partial(self._transfer, transfers, exclusive, cap))
        if not self._ledger.get(grant.id):
            return _Due([], {})
        real_time = [thread for thread in real_time if thread not in unpinned_matches]
        note = real_time and f"{request.name}: real-time thread {real_time[0]} can use the pool"
        advice = f"{note}, and is never moved or capped; pin it" if note else None
        self._problems.set("real_time_thread", advice, of_container(grant.id))
        # The delay holds back the guard alone, or a pod could put off its own budget.
        return _Due(strays if grant.guard_is_due(time.monotonic()) else [], unpinned_matches)

    async def _match(self, grant: Grant, masks: dict[int, set[int]]) -> dict[int, int]:
        async for thread in in_slices(self._pins.to_read(grant, masks.keys())):
            self._pins.read(grant, thread)
        return self._pins.due(grant, masks) if self._ledger.get(grant.id) else {}

    async def _pin(self, grant: Grant, due: dict[int, int]) -> None:
        if not due:
            return
        # Since the first look, a thread may have named itself or taken one of those CPUs.
        listed = self._cgroups.threads_below(grant.site.cgroup)
        masks = {thread: threads.affinity(thread) async for thread in in_slices(listed)}
        async for thread in in_slices(due):
            self._pins.read(grant, thread)
        pins = self._pins.due(grant, masks) if self._ledger.get(grant.id) else {}
        for thread, cpu in pins.items():
            threads.pin(thread, [cpu])
        if grant.request.budget:  # it may have been born in the cap
            leaf = self._leaves[grant.id]
            await self._writers.run(partial(self._transfer, [(t, leaf) for t in pins], set(), ""))

    def _transfer(self, transfers: list[tuple[int, str]], exclusive: set[int], cap: str) -> None:
        for thread, group in transfers:
            if group != cap or not threads.affinity(thread) <= exclusive:  # it may have pinned now
                self._cgroups.move_thread(thread, group)

    async def _guard(self, container_id: str, strays: list[int]) -> None:
        for thread in strays:
            grant = self._ledger.get(container_id)
            if not (grant and grant.shared):
                return
            whole = self._unpinned_mask(grant)
            if not threads.is_real_time(thread) and threads.affinity(thread) >= whole:
                threads.pin(thread, grant.shared)
            await self._pause()

    def _unpinned_mask(self, grant: Grant) -> set[int]:
        return set((grant.request.exclusive | grant.shared) & self._pools.online)

    async def _pause(self) -> None:
        self._since_pause = 0
        await asyncio.sleep(0)
