"""Totals for each pool, from kernel counters whose containers and CPUs come and go."""

import asyncio
from collections import defaultdict

from nodeplugin.daemon.background import in_slices
from nodeplugin.daemon.state.changes import Changes, Granted, Released
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.host.cgroups import CAP_NAME, Cgroups
from nodeplugin.host.cpu_stats import busy_seconds, throttled_periods
from nodeplugin.host.procfs import PROCFS
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.ledger import Ledger


class PoolUse:
    """Each total gains what its counters gained since the last look, and not what they began at.

    A pod's sandbox runs under its quota before we hear of it, and an earlier daemon has counted
    the containers that it served.
    """

    def __init__(self, cgroups: Cgroups, ledger: Ledger, pools: Pools, changes: Changes) -> None:
        self._cgroups, self._ledger, self._pools = cgroups, ledger, pools
        self.busy_seconds = defaultdict[str, float](float)
        self.stalled = defaultdict[str, float](float)
        self.capped = defaultdict[str, float](float)
        self._cpus = busy_seconds(PROCFS)
        self._of_pods: dict[str, int] = {}  # the last counts, by pod UID
        self._of_containers: dict[str, tuple[int, int]] = {}  # stalled and capped, by id
        self._lock = asyncio.Lock()
        changes.follow(Granted, self._begin)
        changes.follow(Released, self._end)

    def _begin(self, granted: Granted) -> None:
        grant = granted.grant
        if grant.request.pod_uid not in self._of_pods:
            self._of_pods[grant.request.pod_uid] = self._periods(grant.site.pod_cgroup)
        self._of_containers[grant.id] = self._own_periods(grant) if granted.adopted else (0, 0)

    def _end(self, released: Released) -> None:
        pod_uid = released.grant.request.pod_uid
        self._of_containers.pop(released.grant.id, None)
        if not self._ledger.pools_of_pod(pod_uid):
            self._of_pods.pop(pod_uid, None)

    async def refresh(self) -> None:
        async with self._lock:
            self._add_cpu_time()
            async for listed in in_slices(self._ledger):
                if (grant := self._ledger.get(listed.id)) and grant.site.cgroup:
                    self._add_throttling(grant)

    def _add_cpu_time(self) -> None:
        before, self._cpus = self._cpus, busy_seconds(PROCFS)
        for pool in self._pools.usable.pools:
            known = (cpu for cpu in pool.cpus if cpu in before and cpu in self._cpus)
            self.busy_seconds[pool.name] += sum(max(self._cpus[c] - before[c], 0) for c in known)

    def _add_throttling(self, grant: Grant) -> None:
        pod, (stalled, capped) = self._periods(grant.site.pod_cgroup), self._own_periods(grant)
        pod_before = self._of_pods.get(grant.request.pod_uid, pod)
        stalled_before, capped_before = self._of_containers.get(grant.id, (stalled, capped))
        self.stalled[grant.pool] += max(pod - pod_before, 0) + max(stalled - stalled_before, 0)
        self.capped[grant.pool] += max(capped - capped_before, 0)
        # A cgroup that cannot be read shows 0. A cap does start again when it is made anew.
        self._of_pods[grant.request.pod_uid] = max(pod, pod_before)
        self._of_containers[grant.id] = max(stalled, stalled_before), capped

    def _own_periods(self, grant: Grant) -> tuple[int, int]:
        leaf = self._cgroups.leaf(grant.site.cgroup)
        capped = self._periods(f"{leaf}/{CAP_NAME}") if grant.request.budget and leaf else 0
        return sum(map(self._periods, {grant.site.cgroup, leaf})), capped

    def _periods(self, path: str) -> int:
        return throttled_periods(self._cgroups, path) if path else 0
