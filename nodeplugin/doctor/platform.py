"""Checks that the runtime, the cgroups, the kernel and the daemon are fit to serve pools."""

from collections.abc import Iterator

from nodeplugin import remedies
from nodeplugin.config.kubelet.keys import (
    DRIVER,
    FAIL_CGROUP_V1,
    FAIL_CGROUP_V1_BY_DEFAULT_SINCE,
    FAIL_CGROUP_V1_SINCE,
    Version,
)
from nodeplugin.config.node_facts import (
    KERNEL_KEEPS_PINNING_SINCE,
    NRI_SINCE,
    RUNC_LISTS_THREADED_SINCE,
    RuntimeFacts,
)
from nodeplugin.doctor import runtime_advice
from nodeplugin.doctor.facts import KubeletFacts, NodeFacts
from nodeplugin.doctor.kubelet import kubelet_of, settings_with
from nodeplugin.finding import CannotCheckError, Finding, known
from nodeplugin.remedies import FIXED_RUNTIMES
from nodeplugin.text import dotted, shorten

# From these versions on, the kubelet takes its cgroup driver from the runtime.
_KUBELET_ASKS_SINCE = (1, 31)
_RUNTIME_TELLS_SINCE = {"containerd": (2, 0), "cri-o": (1, 28)}
_CONTAINERD_KEEPS_SHIMS_SINCE = (2, 3, 4)
_KUBELET_NEEDS_CONTAINERD_2_SINCE = (1, 36)


def _runtime_of(facts: NodeFacts) -> RuntimeFacts:
    return known(facts.runtime, "found no running containerd or CRI-O")


def _kernel_of(facts: NodeFacts) -> Version:
    return known(facts.kernel, "cannot read the kernel's version")


def nri(facts: NodeFacts) -> Iterator[Finding]:
    runtime = facts.runtime
    if runtime and runtime.version and runtime.version < NRI_SINCE[runtime.name]:
        yield Finding(
            "nri-too-old",
            "error",
            f"{runtime.name} {dotted(runtime.version)} has no NRI that we can connect to",
            f"upgrade to {runtime.name} {dotted(NRI_SINCE[runtime.name])} or later",
        )
    elif not known(facts.nri_listens, f"only root may open {facts.nri_socket}"):
        yield Finding(
            "nri-off",
            "error",
            f"nothing listens on {facts.nri_socket}, so no container can be given a pool",
            runtime_advice.for_nri(runtime, facts.nri_socket),
        )


def cri(facts: NodeFacts) -> Iterator[Finding]:
    if not (facts.runtime and facts.runtime.answered):
        yield Finding(
            "cri-unreachable",
            "error",
            f"neither containerd nor CRI-O answers at {facts.cri_socket}, so moves fail",
            "start the runtime; if its socket is elsewhere, give --cri-socket, also to the daemon",
        )


def old_containerd(facts: NodeFacts) -> Iterator[Finding]:
    """Check that containerd 1 still supports this kubelet."""
    kubelet = kubelet_of(facts)
    version = known(
        kubelet.version or kubelet.installed_version, "the kubelet's version is unknown"
    )
    if version >= _KUBELET_NEEDS_CONTAINERD_2_SINCE:
        yield Finding(
            "containerd-unsupported",
            "warning",
            f"containerd {dotted(_runtime_of(facts).version)} does not support kubelet "
            f"{dotted(version)}, and kubelet 1.38 is planned not to start with it",
            "upgrade to containerd 2.2 or later",
        )


def inherited_affinity(facts: NodeFacts) -> Iterator[Finding]:
    runtime = _runtime_of(facts)
    if _kernel_of(facts) < KERNEL_KEEPS_PINNING_SINCE:
        return
    if not known(runtime.resets_affinity, "the version of runc or crun is unknown"):
        yield Finding(
            "containers-inherit-affinity",
            "warning",
            f"{runtime.name} is bound to CPU {facts.runtime_affinity}, and hands that on: a pod "
            "whose cpuset has one of those runs only there",
            f"use {FIXED_RUNTIMES}; or, on cgroup v2, replace systemd's CPUAffinity with "
            "AllowedCPUs on the slices, and reboot",
        )


def cdi(facts: NodeFacts) -> Iterator[Finding]:
    """Check that the runtime has CDI on.

    The daemon has asked the runtime itself, so a fault that it reports comes first.
    """
    if fault := facts.daemon.cdi_fault:
        yield Finding("cdi-off", "error", fault, "do as the message says", "nodeplugin status")
    elif facts.needs_cdi:
        runtime = _runtime_of(facts)
        if runtime.name == "containerd" and not known(runtime.cdi, f"cannot read {runtime.config}"):
            message = "containerd has CDI off, so a container with a claim would start with no pool"
            yield Finding("cdi-off", "error", message, runtime_advice.for_cdi(runtime))


def cgroups(facts: NodeFacts) -> Iterator[Finding]:
    found = known(facts.cgroups, "found no cgroups; give --cgroup-root")
    if missing := " and ".join(found.missing_controllers):
        yield Finding(
            "cgroup-controller-missing",
            "error",
            f"the cgroup controller {missing} is not available",
            f"remove cgroup_disable from the kernel's arguments, or delegate {missing} here",
        )
    at_risk = facts.runtime if facts.daemon.has_budgets else None
    drops_shims = at_risk and (at_risk.version or ()) < _CONTAINERD_KEEPS_SHIMS_SINCE
    runc = at_risk.runc if at_risk else None
    if found.version == 2 and runc and runc < RUNC_LISTS_THREADED_SINCE:
        yield Finding(
            "runc-loses-budgeted",
            "warning",
            f"with runc {dotted(runc)}, a containerd that restarts while the daemon is down "
            "loses track of containers that have a budget",
            "use runc 1.2 or later; until then, restart containerd only while the daemon is up",
        )
    if found.version == 2 and at_risk and at_risk.crun and drops_shims:
        yield Finding(
            "crun-loses-budgeted",
            "warning",
            "with crun, a containerd that restarts while the daemon is down loses track of "
            "containers that have a budget",
            "use runc 1.2 or later, or containerd 2.3.4; until then, restart containerd only "
            "while the daemon is up",
        )
    if found.version == 1:
        yield _cgroup_v1(facts.kubelet)


def _cgroup_v1(kubelet: KubeletFacts | None) -> Finding:
    fix = "boot with systemd.unified_cgroup_hierarchy=1"
    if kubelet and (where := _refusal_of_cgroup_v1(kubelet)):
        return Finding(
            "kubelet-config-invalid",
            "error",
            f"the kubelet will not start on cgroup v1, as {FAIL_CGROUP_V1} is true, which is its "
            f"default from {dotted(FAIL_CGROUP_V1_BY_DEFAULT_SINCE)}",
            f"{fix}, or set {FAIL_CGROUP_V1}: false in {where}",
        )
    return Finding(
        "cgroup-v1",
        "warning",
        "the node uses cgroup v1; pools work there, but Kubernetes is retiring it, and from "
        f"{dotted(FAIL_CGROUP_V1_BY_DEFAULT_SINCE)} the kubelet needs {FAIL_CGROUP_V1}: false",
        fix,
    )


def _refusal_of_cgroup_v1(kubelet: KubeletFacts) -> str | None:
    """Name the file or flag to change, if the kubelet is known to refuse cgroup v1 as it starts."""
    settings = kubelet.next_start or kubelet.settings
    version = kubelet.version or kubelet.installed_version
    if FAIL_CGROUP_V1 in settings.unknown:
        return None
    if settings.fail_cgroup_v1 is None:
        refuses = bool(version and version >= FAIL_CGROUP_V1_BY_DEFAULT_SINCE)
    else:
        refuses = settings.fail_cgroup_v1 and not (version and version < FAIL_CGROUP_V1_SINCE)
    return settings.where(FAIL_CGROUP_V1) if refuses else None


def cgroup_driver(facts: NodeFacts) -> Iterator[Finding]:
    kubelet = kubelet_of(facts)
    runtime = _runtime_of(facts)
    theirs = known(runtime.cgroup_driver, f"cannot tell the driver from {runtime.config}")
    follows = _kubelet_follows(kubelet.version, runtime)
    ours = theirs if follows else shorten(settings_with(facts, DRIVER).cgroup_driver)

    def use(driver: str) -> str:
        where = kubelet.settings.where("cgroupDriver")
        return (
            f"set cgroupDriver: {driver} in {where} and "
            f"{runtime_advice.for_driver(runtime, driver)}, then drain the node and reboot"
        )

    if ours != theirs:
        known(follows, "a newer kubelet takes the runtime's driver, and a version is unknown")
        message = f"the kubelet's cgroup driver is {ours}, but that of {runtime.name} is {theirs}"
        wanted = "systemd" if facts.systemd else "cgroupfs"
        yield Finding("cgroup-driver-mismatch", "error", message, use(wanted))
    elif facts.systemd and theirs == "cgroupfs":
        message = "the cgroup driver is cgroupfs, so systemd and the kubelet both manage cgroups"
        yield Finding("cgroupfs-under-systemd", "warning", message, use("systemd"))


def _kubelet_follows(kubelet: Version | None, runtime: RuntimeFacts) -> bool | None:
    needed = ((kubelet, _KUBELET_ASKS_SINCE), (runtime.version, _RUNTIME_TELLS_SINCE[runtime.name]))
    if any(version and version < since for version, since in needed):
        return False
    return True if kubelet and runtime.version else None


def kernel(facts: NodeFacts) -> Iterator[Finding]:
    version = _kernel_of(facts)
    if version < KERNEL_KEEPS_PINNING_SINCE and facts.layout and facts.layout.config.borrows:
        message, _, fix = remedies.too_old_to_borrow(dotted(version)).partition("; ")
        yield Finding("kernel-cannot-borrow", "error", message, fix)
    elif version < KERNEL_KEEPS_PINNING_SINCE:
        yield Finding(
            "kernel-erases-pinning",
            "warning",
            f"Linux {dotted(version)} unpins every thread of a container when its cpuset "
            "changes, unless your vendor has backported the fix",
            "use Linux 6.2 or later; until then, recreate pods in place of drain and apply",
        )


def daemon(facts: NodeFacts) -> Iterator[Finding]:
    found = facts.daemon
    if found.silent and not found.has_run:
        raise CannotCheckError(found.silent)
    if found.silent:
        yield Finding(
            "daemon-down",
            "error",
            f"new mixed containers wait, as {found.silent}",
            "start its service or its pod and read its log; do not restart the kubelet before that",
        )
    if found.unready:
        yield Finding(
            "daemon-unready",
            "error",
            f"the daemon is not ready: {found.unready}",
            "clear the other errors here; it keeps trying by itself",
        )
    if found.config_fault:
        fix = "mend the daemon's config; it reads it again by itself"
        yield Finding("config-invalid", "error", found.config_fault, fix, "nodeplugin status")
    for problem in found.problems:
        fix = "do as the message says; the problem clears when its cause does"
        yield Finding("daemon-problem", "warning", problem, fix, "nodeplugin status")
