"""Tells whether a container has exclusive CPUs, and holds the messages for one that has none."""

from nodeplugin import names
from nodeplugin.cpuset import NO_CPUS, CpuSet

SHARES_PER_CPU = 1024
MAX_SHARES = 262144

# The webhook sees these faults in the pod's spec, the daemon in what the kubelet made of it.
NOT_GUARANTEED = (
    "the pod is not Guaranteed; give every container CPU and memory limits equal to its requests"
)
FRACTIONAL_CPU = "its CPU request is fractional; request a whole number of CPUs"
POD_LEVEL_RESOURCES = "pod-level resources rule out exclusive CPUs; remove spec.resources"
BUDGET_WITHOUT_TICKET = "it has a budget but no shared pool; also request openshift.io/shared-cpus"
TWO_BUDGETS = f"it asks for a budget in its claim and with {names.BUDGET_RESOURCE}; keep one"
INIT_CONTAINER = (
    "a kubelet restart can kill a pod whose ordinary init container holds shared CPUs; "
    "remove the request or make it a sidecar"
)
POLICY_NONE = "the kubelet's CPU manager policy is none; set cpuManagerPolicy: static"


def split_core(cpus: int, multiple: int) -> str:
    return (
        f"under full-pcpus-only the kubelet rejects its {cpus} CPUs, as a core has {multiple}; "
        f"request {cpus + -cpus % multiple}"
    )


def shares_match(shares: int, cpus: CpuSet) -> bool:
    return bool(cpus) and shares == min(SHARES_PER_CPU * len(cpus), MAX_SHARES)


def named_anew(cpus: CpuSet, shares: int, own: CpuSet, added: CpuSet) -> CpuSet:
    """Return what may be a mixed container's new exclusive CPUs, in an update by the kubelet.

    CRI-O has `added` CPUs to the update, and the kubelet may have named some of those too.
    """
    named = cpus - added
    if not named or (named <= own and shares_match(shares, own)):
        return NO_CPUS
    if shares_match(shares, named):
        return named
    return cpus if len(named) < shares // SHARES_PER_CPU <= len(cpus) else NO_CPUS


def why_not_whole(cgroup_parent: str, shares: int) -> str | None:
    """Say why the container is not a Guaranteed one with whole CPUs, or return None if it is."""
    if "burstable" in cgroup_parent or "besteffort" in cgroup_parent:
        return NOT_GUARANTEED
    return FRACTIONAL_CPU if shares % SHARES_PER_CPU else None


def why_not_exclusive(cgroup_parent: str, shares: int, cpus: CpuSet) -> str | None:
    """Say why `cpus` are not the container's alone, or return None if they are.

    Having a cpuset proves nothing, as the kubelet gives every other container its default cpuset.
    """
    if why := why_not_whole(cgroup_parent, shares):
        return why
    if not cpus:
        return POLICY_NONE
    if not shares_match(shares, cpus):
        return (
            f"its cpuset {cpus} does not match its request of {shares // SHARES_PER_CPU} CPUs; "
            "check that the CPU manager policy is static and the pod has no pod-level resources"
        )
    return None
