"""A flavour is a pair of a kubelet and a runtime that the tests run against."""

from dataclasses import dataclass

from testbed.crio import Crio
from testbed.runtime import Containerd, Runtime
from testbed.shell import ClusterError


@dataclass(frozen=True, slots=True)
class Flavour:
    kubernetes: str
    runtime: Runtime
    gates: tuple[str, ...] = ()  # These feature gates are switched on.
    # If this is set, the guest boots the older kernel of that Debian release.
    kernel_suite: str | None = None
    # If this is set, a system priority class needs a ResourceQuota, as it does on GKE.
    rations_priority: bool = False


# Kubernetes 1.36 has these on by default. They are the ones that touch devices and claims.
GATES_OF_1_36 = (
    "DRAConsumableCapacity",
    "DRADeviceBindingConditions",
    "DRADeviceTaints",
    "DRAExtendedResource",
    "DRAPartitionableDevices",
    "ResourceHealthStatus",
)
FLAVOURS = {
    # This imitates 1.36. It has containerd 2.x, and a kubelet that lifts CPU quotas itself.
    "1.34-gates": Flavour("1.34", Containerd("forky"), gates=GATES_OF_1_36),
    # This has containerd 1.7, and a kubelet that leaves CPU quotas finite.
    "1.32": Flavour("1.32", Containerd("trixie")),
    "crio": Flavour("1.34", Crio()),
    "1.34-1.7": Flavour("1.34", Containerd("trixie")),  # This tests claims on containerd 1.7.
    "1.34": Flavour("1.34", Containerd("forky")),
    "1.34-quota": Flavour("1.34", Containerd("forky"), rations_priority=True),
    "1.32-linux6.1": Flavour("1.32", Containerd("trixie"), kernel_suite="bookworm"),
}
USUAL_FLAVOURS = ("1.34-gates", "1.32", "crio")
HOST_FLAVOUR = "1.34-gates"
GUEST_FLAVOUR = "1.32"


def find(name: str) -> Flavour:
    if name not in FLAVOURS:
        raise ClusterError(f"unknown flavour {name!r}: use {' or '.join(FLAVOURS)}")
    return FLAVOURS[name]
