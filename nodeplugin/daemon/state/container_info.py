"""A container as the runtime describes it, in plain values."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.host.devices import DeviceNode
from nodeplugin.placement.grant import Request, Site


class ContainerInfo(Struct, frozen=True):
    request: Request  # its names alone
    site: Site
    cpus: str  # its cpuset, as the runtime wrote it
    shares: int
    quota: int  # in microseconds; not positive when it has none


class Proof(Struct, frozen=True):
    """What a front end vouches for. A pod can set any variable or annotation, but not this."""

    ticket: str = ""
    budget: int = 0
    fault: str = ""  # why it is no good, if it is not
    mount: str = ""  # the source that our answer puts in place of a blocker
    # Only DRA claims have the rest.
    seat_pool: str = ""  # the pool that must take it if no other can
    pinned: bool = False  # no other may
    budget_is_seated: bool = False  # the scheduler has counted it with the seat
    group: str = ""


class Hardware(Struct, frozen=True):
    """What a `near` device is looked for in."""

    netns: str | None = None  # None on the host's network
    environment: Mapping[str, str] = {}
    mounts: Mapping[str, str] = {}  # sources by destination
    devices: Sequence[DeviceNode] = ()


class Applicant(Struct, frozen=True):
    """A container that asks for a pool."""

    info: ContainerInfo
    proof: Proof
    annotations: Mapping[str, str] = {}  # ours alone
    group: str = ""
    crio_features: tuple[str, ...] = ()  # those of CRI-O's that are on, and would reach the pool
    hardware: Hardware = Hardware()
    crio_aliases: Mapping[str, str] = {}  # on other runtimes, the values of CRI-O's annotations
    # The rest is about one that exists already.
    running: bool = False
    told_exclusive: CpuSet = NO_CPUS  # in the variables of an earlier answer
