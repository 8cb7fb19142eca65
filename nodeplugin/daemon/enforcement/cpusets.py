"""Makes a container's cpuset agree with its grant, through CRI."""

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.daemon.state.kubelet_view import KubeletView
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.errors import OperationError
from nodeplugin.host.cgroups import Cgroups
from nodeplugin.kubelet import cri
from nodeplugin.kubelet.rpc import NoAnswerError
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.ledger import Ledger


class Cpusets:
    def __init__(
        self,
        cgroups: Cgroups,
        kubelet: KubeletView,
        ledger: Ledger,
        pools: Pools,
        readiness: Readiness,
    ) -> None:
        self._cgroups, self._kubelet = cgroups, kubelet
        self._ledger, self._pools, self._readiness = ledger, pools, readiness

    def cpuset_holds(self, grant: Grant, leaf: str | None = None) -> bool | None:
        """Say whether the kernel has the grant's cpuset, or return None if it cannot be asked."""
        wanted = grant.cpuset
        actual = self._cgroups.cpuset(leaf or self._cgroups.leaf(grant.site.cgroup))
        # cgroup v1 drops an offline CPU from every cpuset, and refuses to take it back.
        return None if actual is None else actual == wanted or actual == wanted & self._pools.online

    def out_of_reach(self, cpus: CpuSet, effective: CpuSet | None) -> CpuSet:
        return NO_CPUS if effective is None else (cpus & self._pools.online) - effective

    async def push_cpuset(self, grant: Grant) -> None:
        """Have the runtime set the grant's cpuset, unless it is set. Raises OperationError."""
        if not self.cpuset_holds(grant):
            await self.set_cpuset(grant.id, grant.cpuset)
            current = self._ledger.get(grant.id)
            if current and current.cpuset == grant.cpuset and self.cpuset_holds(grant) is False:
                raise OperationError(f"the runtime accepted {grant.cpuset} but did not apply it")

    async def set_cpuset(self, container_id: str, cpus: CpuSet, quota: int = -1) -> None:
        readiness = self._readiness
        if not readiness.connected:
            raise OperationError(readiness.why_no_tickets())
        socket = await self._kubelet.cri_socket(readiness.runtime)
        try:
            await cri.set_cpuset(socket, container_id, cpus, quota)
        except NoAnswerError:
            raise NoAnswerError(
                f"the runtime ({readiness.runtime.name}) at {socket} did not answer in "
                f"{cri.TIMEOUT_SECONDS:g}s"
            ) from None
