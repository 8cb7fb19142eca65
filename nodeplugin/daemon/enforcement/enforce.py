"""Makes the kernel agree with a grant: its cpuset through CRI, and its quotas directly."""

import asyncio
from functools import partial
from typing import NoReturn

from nodeplugin.cpuset import CpuSet
from nodeplugin.daemon.background import Workers
from nodeplugin.daemon.node import Node
from nodeplugin.errors import OperationError
from nodeplugin.host import systemd
from nodeplugin.host.cgroups import is_pod_cgroup, systemd_unit
from nodeplugin.kubelet import cri
from nodeplugin.placement.grant import Grant, Site


class Enforcer:
    def __init__(self, node: Node) -> None:
        self._node, self._cgroups = node, node.cgroups
        self._writers, self._bus = Workers(8), Workers(1)
        self._units: asyncio.Queue[str] = asyncio.Queue()
        self._queued: set[str] = set()

    def cpuset_holds(self, grant: Grant) -> bool | None:
        """None when the kernel cannot be asked."""
        return self._cpuset_holds(grant, self._cgroups.leaf(grant.site.cgroup))

    def has_drifted(self, grant: Grant) -> bool:
        site, leaf = grant.site, self._cgroups.leaf(grant.site.cgroup)
        limited = self.pod_has_quota(site) or self._limited_levels(site, leaf)
        return bool(limited) or self._cpuset_holds(grant, leaf) is False

    def _cpuset_holds(self, grant: Grant, leaf: str) -> bool | None:
        wanted, actual = grant.cpuset, self._cgroups.cpuset(leaf)
        # cgroup v1 drops an offline CPU from every cpuset, and refuses to take it back.
        return None if actual is None else actual in (wanted, wanted & self._node.online)

    async def push_cpuset(self, grant: Grant) -> None:
        """Raises OperationError."""
        if not self.cpuset_holds(grant):
            await self.set_cpuset(grant.id, grant.cpuset)
            current = self._node.ledger.get(grant.id)
            if current and current.cpuset == grant.cpuset and self.cpuset_holds(grant) is False:
                raise OperationError(f"the runtime accepted {grant.cpuset} but did not apply it")

    async def set_cpuset(self, container_id: str, cpus: CpuSet) -> None:
        node = self._node
        if not node.connected:
            raise OperationError(node.why_closed())
        socket = node.settings.cri_socket or cri.find_socket(*node.runtime)
        await cri.set_cpuset(socket, container_id, cpus)

    def pod_has_quota(self, site: Site) -> bool:
        """A pod cgroup that cannot be found is taken to be like its container."""
        finite = (
            self._cgroups.has_quota(site.pod_cgroup) if is_pod_cgroup(site.pod_cgroup) else None
        )
        return site.had_quota if finite is None else finite

    async def lift_pod_quota(self, site: Site) -> bool:
        """Say whether there was one. Raises OperationError when a finite quota stays."""
        if not self.pod_has_quota(site):
            return False
        if not is_pod_cgroup(site.pod_cgroup):
            raise OperationError(f'cannot lift the quota: "{site.pod_cgroup}" is no pod cgroup')
        await self._lift(site.pod_cgroup)
        return True

    async def lift_container_quota(self, site: Site) -> bool:
        """Directly, as crun passes no unlimited quota on to systemd."""
        finite = self._limited_levels(site, self._cgroups.leaf(site.cgroup))
        for path in finite:
            await self._lift(path)
        return bool(finite)

    def _limited_levels(self, site: Site, leaf: str) -> list[str]:
        return list(filter(self._cgroups.has_quota, dict.fromkeys([site.cgroup, leaf])))

    async def _lift(self, path: str) -> None:
        try:
            await self._writers.run(partial(self._cgroups.lift_quota, path))
        except OSError as error:
            file = self._cgroups.quota_file(path)
            raise OperationError(f"cannot lift the quota in {file}: {error.strerror}") from None
        self.tell_systemd(path)

    def tell_systemd(self, path: str) -> None:
        if (unit := systemd_unit(path)) and unit not in self._queued:
            self._queued.add(unit)
            self._units.put_nowait(unit)

    async def keep_telling_systemd(self) -> NoReturn:
        while True:
            unit = await self._units.get()
            self._queued.discard(unit)
            problem = None
            try:
                await self._bus.run(partial(systemd.lift_unit_quota, unit))
            except OperationError as error:
                if any(grant.site.pod_cgroup.endswith(unit) for grant in self._node.ledger):
                    problem = f"{error}; a daemon-reload restores quotas until the next drift check"
            self._node.problems.set("systemd", problem)
