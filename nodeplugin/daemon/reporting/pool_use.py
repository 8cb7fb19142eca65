"""Totals for each pool, from kernel counters whose containers and CPUs come and go."""

import asyncio
from collections import defaultdict

from nodeplugin.daemon.node import Node
from nodeplugin.host.cgroups import CAP_NAME
from nodeplugin.host.cpu_stats import busy_seconds, throttled_periods
from nodeplugin.host.procfs import PROCFS


class PoolUse:
    """Each total only grows: it gains what its counters gained since the last look."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self.busy_seconds = defaultdict[str, float](float)
        self.stalled = defaultdict[str, float](float)
        self.capped = defaultdict[str, float](float)
        self._cpus = busy_seconds(PROCFS)
        self._periods: dict[str, int] = {}
        self._lock = asyncio.Lock()

    async def refresh(self) -> None:
        async with self._lock:
            self._add_cpu_time()
            await self._add_throttling()

    def _add_cpu_time(self) -> None:
        before, self._cpus = self._cpus, busy_seconds(PROCFS)
        for pool in self._node.layout.pools:
            known = (cpu for cpu in pool.cpus if cpu in before and cpu in self._cpus)
            self.busy_seconds[pool.name] += sum(max(self._cpus[c] - before[c], 0) for c in known)

    async def _add_throttling(self) -> None:
        cgroups, read = self._node.cgroups, set()
        for grant in self._node.ledger:
            if not grant.site.cgroup:
                continue
            leaf = cgroups.leaf(grant.site.cgroup)
            totals = dict.fromkeys([grant.site.pod_cgroup, grant.site.cgroup, leaf], self.stalled)
            if grant.request.budget:
                totals[f"{leaf}/{CAP_NAME}"] = self.capped
            for path in filter(None, totals):
                before, now = self._periods.get(path, 0), throttled_periods(cgroups, path)
                totals[path][grant.pool] += max(now - before, 0)
                self._periods[path] = max(now, before)
                read.add(path)
            await asyncio.sleep(0)  # lets an NRI call in
        self._periods = {path: self._periods[path] for path in read}
