"""Knows whether containers can be given a pool now, and why not.

Each `why_` method returns the reason against something, or None if there is none.

    Question           Who asks                      What follows from a reason
    why_no_pools       Intake, for each applicant    The container is refused.
    why_no_tickets     The device plugin; a move     No first offer of tickets; no cpuset changes.
    why_gate_closed    The kubelet's gate            The container waits; the kubelet tries again.
    why_no_seats       The DRA driver                Every pool is listed with no seats.
    why_no_cdi         Preparing a claim             The claim waits.
    why_unready        `status`, /readyz, metrics    The daemon is shown as not ready.
    why_rollout_waits  /standbyz, `systemd/install`  The old daemon keeps serving.

`why_no_tickets` includes `why_no_pools`, `why_gate_closed` includes both, and `why_unready`
includes all three.
"""

import os
from typing import Literal, NamedTuple

from nodeplugin import names, remedies
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.changes import (
    CdiChecked,
    Changes,
    ClaimsChanged,
    Connected,
    Disconnected,
    KubeletAnswered,
    LinkChanged,
    PoolsChanged,
    Registered,
    RunDirInDoubt,
)
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import Problems, Subject
from nodeplugin.host import threads
from nodeplugin.placement.eligibility import POLICY_NONE
from nodeplugin.pools import Layout
from nodeplugin.store.run_dir import RunDir

_NOT_CONNECTED = "not yet connected to the runtime's NRI socket"
_NOT_REGISTERED = "not yet registered with the kubelet"


class Runtime(NamedTuple):
    name: str = ""
    version: str = ""

    @property
    def is_crio(self) -> bool:
        return self.name == "cri-o"

    @property
    def is_containerd(self) -> bool:
        return self.name == "containerd"


class Readiness:
    """Each `why_` method gives None when all is well."""

    def __init__(
        self,
        settings: Settings,
        pools: Pools,
        run_dir: RunDir,
        problems: Problems,
        changes: Changes,
    ) -> None:
        self._settings, self._pools, self._run_dir = settings, pools, run_dir
        self._problems, self._changes = problems, changes
        self.runtime = Runtime()
        # "up" once NRI has synchronised; "lost" from the first failed try or hang-up until then.
        self.link: Literal["standby", "dialling", "up", "lost"] = "standby"
        self._link_fault = _NOT_CONNECTED
        self._unregistered: dict[str, str | None] = {}  # why, for each resource
        self._standby_fault: str | None = _NOT_CONNECTED
        self.hears_runtime = False  # also while standing by
        self.cdi: bool | None = None  # whether the runtime has it on, if we have asked
        self._cdi_fault = "not yet known whether the runtime has CDI on"
        self._dra_fault = _NOT_REGISTERED if settings.dra else None
        self._dra_is_refused = False  # by the kubelet, which otherwise just has yet to find us
        self._cluster_lacks_dra: tuple[str, bool] | None = None  # why, and whether that is certain
        self.claims_take_budgets = False  # the cluster has consumable capacity
        self._offered = False
        self._unwritable: str | None = None  # why the last trial write failed
        self.kubelet_asked = False
        self.kubelet_cpus: CpuSet | None = None  # what it can hand out, if it has said
        self._served_cpus: CpuSet | None = None  # the pools of the last good config, at the start
        self._pod_cgroups: str | None = None  # the directory in which a quota could not be lifted
        changes.follow(PoolsChanged, lambda _: self._report_pools())

    @property
    def connected(self) -> bool:
        return self.link == "up"

    @property
    def registered(self) -> dict[str, bool]:
        return {resource: why is None for resource, why in self._unregistered.items()}

    def stand_by(self, config_fault: str | None) -> None:
        self._standby_fault = config_fault
        self._link_fault = f"waiting for the daemon that holds {self._run_dir.path}/lock"
        self._problems.set("runtime", self._link_fault)

    def take_over(self) -> None:
        self.link, self._link_fault = "dialling", _NOT_CONNECTED
        self._problems.set("runtime", None)

    def meet(self, runtime: Runtime) -> None:
        self.runtime = runtime

    def set_hearing(self, hears: bool) -> None:
        if hears != self.hears_runtime:
            self.hears_runtime = hears
            self._changes.publish(LinkChanged())

    def connect(self) -> None:
        self.set_hearing(True)
        self.link = "up"
        self._problems.set("runtime", None)
        self._changes.publish(Connected(" ".join(self.runtime)))

    def disconnect(self, reason: str) -> None:
        self.set_hearing(False)
        if self.link != "lost":
            self._changes.publish(Disconnected())
        self.link, self._link_fault = "lost", f"{reason}; trying again. Is NRI enabled?"
        self._problems.set("runtime", self._link_fault)

    def expect_registration(self, resource: str) -> None:
        self._unregistered[resource] = _NOT_REGISTERED

    def forget_registration(self, resource: str) -> None:
        del self._unregistered[resource]
        self._problems.set("kubelet", None, Subject("node", resource))

    def set_registration(self, resource: str, why_not: str | None) -> None:
        fault = why_not and f"{resource} is not registered: {why_not}; trying again"
        self._unregistered[resource] = fault
        self._problems.set("kubelet", fault, Subject("node", resource))
        # A second daemon, which found no lock, would take our sockets.
        self._changes.publish(RunDirInDoubt() if fault else Registered(resource))

    @property
    def dra_registered(self) -> bool:
        return self._settings.dra and self._dra_fault is None

    @property
    def serves_claims(self) -> bool:
        return self.dra_registered and bool(self.cdi)

    def set_dra_registration(self, why_not: str | None, is_refused: bool) -> None:
        self._dra_is_refused = is_refused
        self._dra_fault = why_not and f"{names.DRIVER} is not registered: {why_not}"
        if self._settings.dra_required:
            self._problems.set("kubelet", self._dra_fault, Subject("node", names.DRIVER))
        self._changes.publish(ClaimsChanged() if why_not else Registered(names.DRIVER))

    def set_cluster_dra(self, why_not: str | None, is_certain: bool) -> None:
        if (lack := (why_not, is_certain) if why_not else None) != self._cluster_lacks_dra:
            self._cluster_lacks_dra = lack
            self._changes.publish(ClaimsChanged())

    def why_claims_are_ruled_out(self) -> str | None:
        """Say why this node cannot serve claims. A question with no answer yet is no reason."""
        if self._cluster_lacks_dra and self._cluster_lacks_dra[1]:
            return self._cluster_lacks_dra[0]
        if self._dra_is_refused:
            return self._dra_fault
        return self._cdi_fault if self.cdi is False else None

    def set_cdi(self, is_on: bool | None, fault: str = "") -> None:
        """Note whether the runtime has CDI on.

        None, for a failed question, keeps what was known.
        """
        if is_on is not None or self.cdi is None:
            self.cdi, self._cdi_fault = is_on, fault
        if self._settings.dra_required:
            self._problems.set("cdi", fault or None)
        self._changes.publish(CdiChecked())

    def why_no_cdi(self) -> str | None:
        return None if self.cdi else self._cdi_fault

    def tickets_offered(self) -> None:
        self._offered = True

    def kubelet_answered(self, allocatable: CpuSet | None) -> None:
        """Note the CPUs that the kubelet can hand out. None means that it gave no answer."""
        self.kubelet_asked = True
        if allocatable is not None:
            self.kubelet_cpus = allocatable
            self._problems.set("cpu_policy", None if allocatable else POLICY_NONE)
            self._report_pools()
        self._changes.publish(KubeletAnswered())

    def recall_served(self, cpus: CpuSet) -> None:
        """Note the pool CPUs of the last good config.

        Any others may be CPUs that the kubelet ruled out before we restarted.
        """
        self._served_cpus = cpus

    def failed_to_lift_a_quota(self, pod_cgroups: str) -> None:
        self._pod_cgroups = pod_cgroups

    @property
    def kubelet_reserved(self) -> CpuSet:
        """The CPUs that the kubelet never gives out. There are none until it has said so."""
        machine = self._pools.configured.machine
        return machine.online - self.kubelet_cpus if self.kubelet_cpus else NO_CPUS

    def system_cpus(self) -> CpuSet:
        """Return the CPUs that are meant for host daemons, as far as we know them."""
        configured = self._pools.configured
        reserved = self.kubelet_reserved & self._pools.online
        return (configured.config.reserved_cpus or reserved) - configured.cpus

    def exposed_cpus(self, layout: Layout) -> CpuSet:
        """Return the pool CPUs that the kubelet could give to a container."""
        return layout.cpus & (self.kubelet_cpus or NO_CPUS)

    def describe_exposure(self, layout: Layout) -> str | None:
        if not (exposed := self.exposed_cpus(layout)):
            return None
        reserved = layout.machine.online - (self.kubelet_cpus or NO_CPUS)
        return (
            f"the kubelet can give shared CPU {exposed} to a container exclusively; set "
            f'reservedSystemCPUs: "{reserved | layout.cpus | layout.config.reserved_cpus}", '
            "remove cpu_manager_state and restart the kubelet"
        )

    def why_no_pools(self) -> str | None:
        """Say why no container may be given any pool. Full or cordoned pools are no fault."""
        configured = self._pools.configured
        if not configured.has_pools:
            return "no SharedCpuPolicy is in force on this node yet"
        if configured.config.borrows:
            return self._why_no_loans()
        if not self._pools.usable.cpus:
            return (
                f"every shared CPU ({configured.named_cpus}) is offline or held exclusively; "
                "bring one online, or configure others"
            )
        served = None if self.kubelet_asked else self._served_cpus
        if served is not None and (new := configured.cpus - served):
            return f"shared CPU {new} is new, and the kubelet has yet to say that it is reserved"
        return self.describe_exposure(configured)

    def _why_no_loans(self) -> str | None:
        if self._pools.usable.cpus:
            return None
        if not threads.kernel_keeps_pinning():
            return remedies.too_old_to_borrow(os.uname().release)
        unknown = "the kubelet has yet to say which CPUs it gives out, so none can be borrowed"
        return self._why_no_exclusive_cpus() or unknown

    def why_no_seats(self) -> str | None:
        """Say why no seat may be listed.

        A pod would be bound to this node, and then wait for good.
        """
        return self.why_no_pools() or self._why_no_exclusive_cpus()

    def why_no_tickets(self) -> str | None:
        """Say why pods should not be sent to this node yet."""
        if not self.connected:
            return self._link_fault
        return self.why_no_pools()

    def why_gate_closed(self, try_writing: bool = True) -> str | None:
        """Say why the gate holds containers back.

        Without `try_writing`, the run directory gets a trial write only while it is in doubt.
        """
        if self.link == "standby":  # which writes nothing, not even to try
            return self._link_fault
        if try_writing or self._unwritable or not self._run_dir.seems_writable():
            self._unwritable = self._run_dir.why_unwritable()
            self._problems.set("run_dir", self._unwritable)
        if self._unwritable:
            self._changes.publish(RunDirInDoubt())
        return self.why_no_tickets() or self._unwritable

    def why_unready(self) -> str | None:
        """Say why the daemon is not ready, counting faults before and after the gate too."""
        cgroups = self._why_no_quota_lifts()
        unknown = None if self._offered else _NOT_REGISTERED
        unregistered = next(filter(None, self._unregistered.values()), unknown)
        closed = self.why_gate_closed(try_writing=False)
        return closed or unregistered or self._why_no_exclusive_cpus() or cgroups

    def why_rollout_waits(self) -> str | None:
        """Say why a rollout should not go on.

        A daemon that stands by need only be able to serve.
        """
        if self.link != "standby":
            # A node that no policy selects must not hold up the others.
            return self.why_unready() if self._pools.configured.has_pools else None
        unheard = None if self.hears_runtime else _NOT_CONNECTED
        return self._standby_fault or unheard or self._why_claims_would_wait()

    def _why_claims_would_wait(self) -> str | None:
        settings, cannot = (
            self._settings,
            self._cluster_lacks_dra or self.why_claims_are_ruled_out(),
        )
        if not settings.dra or (cannot and not settings.dra_required):
            return None
        return self._dra_fault or (self.why_no_cdi() if settings.dra_required else None)

    def _why_no_exclusive_cpus(self) -> str | None:
        return POLICY_NONE if self.kubelet_cpus == NO_CPUS else None

    def _why_no_quota_lifts(self) -> str | None:
        if self._pod_cgroups and os.access(self._pod_cgroups, os.W_OK):
            self._pod_cgroups = None  # the fault was one pod's, or is mended
        fault = self._pod_cgroups and (
            f"cannot lift pods' quotas, as {self._pod_cgroups} is missing or read-only; "
            "check --cgroup-root and its mount"
        )
        self._problems.set("cgroups", fault)
        return fault

    def _report_pools(self) -> None:
        self._problems.set("pool_not_reserved", self.describe_exposure(self._pools.configured))
