"""The pairs of kubelet and runtime that are tested."""

from dataclasses import dataclass

from testbed.crio import Crio
from testbed.runtime import Containerd, Runtime
from testbed.shell import ClusterError


@dataclass(frozen=True, slots=True)
class Flavour:
    kubernetes: str
    runtime: Runtime
    old_runc: bool = False  # in the guest, Debian's 1.1, which trips over threaded cgroups
    gates: tuple[str, ...] = ()  # the feature gates to switch on
    kernel_suite: str | None = None  # in the guest, the Debian release of an older kernel
    rations_priority: bool = False  # as on GKE, system priority classes need a quota


_DRA_GATES = ("DRAConsumableCapacity", "DRAExtendedResource")
FLAVOURS = {
    "1.34": Flavour("1.34", Containerd("forky")),  # containerd 2.x; the kubelet lifts quotas itself
    "1.32": Flavour("1.32", Containerd("trixie"), old_runc=True),  # 1.7; quotas stay finite
    "crio": Flavour("1.34", Crio()),
    "1.34-1.7": Flavour("1.34", Containerd("trixie")),  # for claims on the older containerd
    "1.34-gates": Flavour("1.34", Containerd("forky"), gates=_DRA_GATES),
    "1.34-quota": Flavour("1.34", Containerd("forky"), rations_priority=True),
    "1.32-linux6.1": Flavour("1.32", Containerd("trixie"), old_runc=True, kernel_suite="bookworm"),
}
USUAL_FLAVOURS = ("1.34", "1.32", "crio")
HOST_FLAVOUR = "1.34"
GUEST_FLAVOUR = "1.32"


def find(name: str) -> Flavour:
    if name not in FLAVOURS:
        raise ClusterError(f"unknown flavour {name!r}: use {' or '.join(FLAVOURS)}")
    return FLAVOURS[name]
