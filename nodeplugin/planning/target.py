"""What is known of the node that a plan is for."""

from dataclasses import dataclass

from nodeplugin import remedies
from nodeplugin.config.kubelet.keys import DRA_SINCE, Version
from nodeplugin.names import KUBELET_DIR
from nodeplugin.planning.distributions import Distribution

_RANCHER_DROP_INS_SINCE = (1, 32)


@dataclass(frozen=True, slots=True)
class Target:
    version: Version | None = None
    root: str = KUBELET_DIR
    service: str = "kubelet"
    drop_in_dir: str | None = None
    flags: tuple[str, ...] = ()  # the kubelet's flags that would override the plan's file
    dra: bool = False
    low_latency: bool = False
    no_balancing: bool = False
    distribution: Distribution | None = None
    reserved_cgroups: tuple[str, ...] = ()  # the kubelet's keys that the plan must blank
    enforced: tuple[str, ...] = ()  # the kubelet's enforceNodeAllocatable
    mixed_cpus: bool = False  # OpenShift has the gate MixedCPUsAllocation on
    cgroup_version: int | None = None
    resets_affinity: bool | None = None  # what RuntimeFacts says
    could_borrow: bool = False  # it is not prepared for the plan, but has what borrowing needs

    def is_on(self, *names: str) -> bool:
        return bool(self.distribution and self.distribution.name in names)

    @property
    def own_files(self) -> tuple[str, ...]:
        """The plan's files for a distribution that takes no drop-in, one for each of its forms."""
        if self.is_on("k3s", "rke2") and (self.version or (2,)) >= _RANCHER_DROP_INS_SINCE:
            return ()
        return self.distribution.files if self.distribution else ()

    @property
    def can_have_dra(self) -> bool:
        return (self.version or ()) >= DRA_SINCE

    @property
    def needs_chart(self) -> bool:
        """Whether only a DaemonSet's daemon would have credentials for claims."""
        return self.dra and self.is_on("eks")

    @property
    def host_units(self) -> tuple[str, ...]:
        return (*remedies.HOST_UNITS, *(self.distribution.slices if self.distribution else ()))
