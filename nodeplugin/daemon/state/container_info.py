"""A container as the runtime describes it, in plain values."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.host.devices import DeviceNode
from nodeplugin.placement.grant import Request, Site


class ContainerInfo(Struct, frozen=True):
    """What the runtime tells of any container, whether or not it asks for a pool."""

    request: Request  # its names alone
    site: Site
    cpus: str  # its cpuset, as the runtime wrote it
    shares: int
    quota: int  # in microseconds; not positive when it has none


class Proof(Struct, frozen=True):
    """A front end's evidence that a container asked for a pool.

    It rests on a mount, because a pod can set any variable or annotation.
    """

    ticket: str = ""
    budget: int = 0
    fault: str = ""  # why the proof is not valid, if it is not
    mounts: Mapping[str, str] = {}  # the sources that replace its blockers, by destination
    # Only a DRA claim has the fields below.
    seat_pool: str = ""  # the pool that must take it if no other can
    pinned: bool = False  # no other pool may take it
    budget_is_seated: bool = False  # the scheduler has counted it with the seat
    group: str = ""


class Hardware(Struct, frozen=True):
    """The places in which a container's `near` device is looked for."""

    netns: str | None = None  # None on the host's network
    environment: Mapping[str, str] = {}
    mounts: Mapping[str, str] = {}  # sources by destination
    devices: Sequence[DeviceNode] = ()


class Applicant(Struct, frozen=True):
    """A container that asks for a pool, with a ticket or with a claim."""

    info: ContainerInfo
    proof: Proof
    annotations: Mapping[str, str] = {}  # ours alone
    group: str = ""
    crio_features: tuple[str, ...] = ()  # those of CRI-O's that are on, and would reach the pool
    hardware: Hardware = Hardware()
    crio_aliases: Mapping[str, str] = {}  # on other runtimes, the values of CRI-O's annotations
    handler: str = ""  # the runtime that its RuntimeClass names
    is_restart: bool = False
    # The fields below are for a container that exists already.
    running: bool = False
    told_exclusive: CpuSet = NO_CPUS  # in the variables of an earlier answer
