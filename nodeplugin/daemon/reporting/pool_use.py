"""Adds up each pool's busy time and throttling, from the kernel's counters."""

import asyncio
import contextlib
from collections import defaultdict

from nodeplugin.daemon.background import in_slices
from nodeplugin.daemon.state.changes import Changes, Granted, Released
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.host.cgroups import Cgroups, cap_of
from nodeplugin.host.cpu_stats import busy_seconds, throttled_periods
from nodeplugin.host.procfs import PROCFS
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.ledger import Ledger
from nodeplugin.store.records import Counted
from nodeplugin.store.versioned import Folder, OnUnreadable


class PoolUse:
    """Totals for each pool, which only grow although containers and CPUs come and go.

    Each total gains what its counters have gained since this daemon or the last one read them.
    Throttling from before a grant does not count, as a pod's sandbox runs under the kubelet's
    quota.
    """

    def __init__(
        self,
        cgroups: Cgroups,
        folder: Folder[Counted],
        ledger: Ledger,
        pools: Pools,
        changes: Changes,
    ) -> None:
        self._cgroups, self._folder, self._ledger, self._pools = cgroups, folder, ledger, pools
        self.busy_seconds = defaultdict[str, float](float)
        self.stalled = defaultdict[str, float](float)
        self.capped = defaultdict[str, float](float)
        self._cpus = busy_seconds(PROCFS)
        self._counted: dict[str, Counted] = {}  # by container id
        self._of_pods: dict[str, int] = {}  # by UID, as a pod's containers share its counter
        self._of_caps: dict[str, int] = {}  # by container id
        self._lock = asyncio.Lock()
        changes.follow(Granted, self._begin)
        changes.follow(Released, self._end)

    def load(self, on_unreadable: OnUnreadable) -> None:
        for counted in self._folder.load(on_unreadable):
            if grant := self._ledger.get(counted.container_id):
                self._counted[grant.id], uid = counted, grant.request.pod_uid
                self._of_pods[uid] = max(self._of_pods.get(uid, 0), counted.pod)
            else:
                self._forget(counted.container_id)

    def _begin(self, granted: Granted) -> None:
        grant = granted.grant
        pod = self._of_pods.setdefault(grant.request.pod_uid, self._periods(grant.site.pod_cgroup))
        own, self._of_caps[grant.id] = self._own_periods(grant) if granted.adopted else (0, 0)
        self._note(Counted(1, grant.id, own, pod))

    def _end(self, released: Released) -> None:
        pod_uid = released.grant.request.pod_uid
        self._forget(released.grant.id)
        if not self._ledger.pools_of_pod(pod_uid):
            self._of_pods.pop(pod_uid, None)

    def _note(self, counted: Counted) -> None:
        if counted != self._counted.get(counted.container_id):
            self._counted[counted.container_id] = counted
            with contextlib.suppress(OSError):  # the next daemon counts from its first look
                self._folder.save(counted.container_id, counted)

    def _forget(self, container_id: str) -> None:
        self._counted.pop(container_id, None)
        self._of_caps.pop(container_id, None)
        with contextlib.suppress(OSError):
            self._folder.remove(container_id)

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
        uid, last = grant.request.pod_uid, self._counted.get(grant.id)
        pod, (own, capped) = self._periods(grant.site.pod_cgroup), self._own_periods(grant)
        pod_before, own_before = self._of_pods.get(uid, pod), last.own if last else own
        pod, own = max(pod, pod_before), max(own, own_before)  # a removed cgroup shows 0
        self.stalled[grant.pool] += pod - pod_before + own - own_before
        self.capped[grant.pool] += max(capped - self._of_caps.get(grant.id, capped), 0)
        self._of_pods[uid], self._of_caps[grant.id] = pod, capped
        self._note(Counted(1, grant.id, own, pod))

    def _own_periods(self, grant: Grant) -> tuple[int, int]:
        leaf = self._cgroups.leaf(grant.site.cgroup)
        capped = self._periods(cap_of(leaf)) if grant.request.budget and leaf else 0
        return sum(map(self._periods, {grant.site.cgroup, leaf})), capped

    def _periods(self, path: str) -> int:
        return throttled_periods(self._cgroups, path) if path else 0
