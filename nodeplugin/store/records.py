"""The format of each file that we store. A field here is a promise to every later release.

Version 1 of `grants/`, `offer.json`, `cordons.json` and `history.json` never gains a field: a
daemon that is rolled back would drop it. New facts go in new files.
"""

import re
from sys import intern
from typing import Literal

from msgspec import UNSET, Struct, UnsetType, field, structs

from nodeplugin import names
from nodeplugin.config import Config, Pool
from nodeplugin.config.settings import FromPolicy
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.placement.annotations import Near, Wishes
from nodeplugin.placement.grant import CLAIM, Grant, Request, Site, Verdict
from nodeplugin.pools import Layout

VERSION = 1  # the newest that this release reads, of any file
TICKET = re.compile(rf"{names.RESOURCE_NAME}/[0-9]{{1,7}}")
UID = r"[A-Za-z0-9-]{1,64}"
CLAIM_TICKET = re.compile(rf"{CLAIM}{UID}(?:_[0-9]{{1,2}})?/[A-Za-z0-9_-]{{1,128}}")
_NO_WAIT = 0.0  # msgspec leaves out a default only if it is this very object
_Level = Literal["l3", "numa", "socket"]


class Offer(Struct, frozen=True):
    """What the kubelet has been offered in this boot."""

    version: Literal[1]
    tickets: int
    cpus: CpuSet


class Cordons(Struct):
    version: Literal[1]
    pools: list[str]


class ServedThroughDra(Struct):
    version: Literal[1]
    resource: str  # empty once the node has gone back to tickets


class History(Struct):
    version: Literal[1]
    pools: dict[str, str]  # by sticky key, oldest first


class Grace(Struct, frozen=True):
    """How long a container in a move keeps both pools."""

    version: Literal[1]
    container_id: str
    seconds: float
    ends_at: float | None = None  # on the monotonic clock; None until its files have told it


class Disowning(Struct, frozen=True):
    """A note that the kubelet gave no exclusive CPUs to a container that had a pool from us."""

    version: Literal[1]
    pod_uid: str
    container: str
    container_id: str
    owed: CpuSet | None  # its own cpuset, until it has that and its quotas back


class Borrowed(Struct, frozen=True):
    """The CPUs that pools have borrowed. The keeper reads this too."""

    version: Literal[1]
    reserved: CpuSet  # by the kubelet
    refuge: CpuSet  # those of them for a pool that has nothing else
    pools: dict[str, CpuSet]
    cores: list[CpuSet]  # each that a pool or a container may have
    returning: dict[str, CpuSet]  # by container, what its cgroup may have beyond its grant
    stay: list[str]  # the containers that keep the reserved pool of an earlier config
    no_owners: list[str]  # those that only seemed to have exclusive CPUs


class Counted(Struct, frozen=True):
    """How many throttled periods of a container and of its pod the metrics have counted so far."""

    version: Literal[1]
    container_id: str
    own: int
    pod: int


class Overwritten(Struct, frozen=True):
    """A setting of the node that we changed."""

    version: Literal[1]
    setting: str
    target: str
    original: str
    ours: str
    users: tuple[str, ...]  # the UIDs of the pods that need our value


class Tuned(Struct, frozen=True):
    """A setting that we tuned. It holds `ours` or `next`, unless somebody else has set it."""

    version: Literal[1]
    setting: str
    number: int  # of the interrupt, the CPU or irqbalance's process
    original: str
    ours: str
    next: str
    identity: tuple[str, ...] = ()  # of an interrupt, whose number can pass to another device


class Quieting(Struct, frozen=True):
    """A container's wishes for `pin` and for tuning, for which a grant's record has no fields."""

    version: Literal[1]
    container_id: str
    pin: tuple[str, ...]
    avoid_interrupts: bool
    wake_latency: int | None
    governor: str

    @classmethod
    def of(cls, grant: Grant) -> "Quieting":
        w = grant.request.wishes
        return cls(1, grant.id, w.pin, w.avoid_interrupts, w.wake_latency, w.governor)

    def added_to(self, grant: Grant) -> Grant:
        added = {name: getattr(self, name) for name in self.__struct_fields__[2:]}
        wishes = structs.replace(grant.request.wishes, **added)
        return structs.replace(grant, request=structs.replace(grant.request, wishes=wishes))


class _Near(Struct):
    kind: str
    target: str


class _Wishes(Struct, omit_defaults=True):
    pools: tuple[str, ...] = ()
    fallback_after: float = _NO_WAIT
    preferred: _Level = "numa"
    required: _Level | None = None
    near: _Near | None = None
    sticky_key: str = ""
    group: str = ""
    exclusive_pool: bool = False
    coschedule: Literal["preferred", "required", "isolate"] = "preferred"
    guard_after: float | None = None

    @classmethod
    def of(cls, w: Wishes) -> "_Wishes":
        near = _Near(w.near.kind, w.near.target) if w.near else None
        return cls(
            w.pools, w.fallback_after or _NO_WAIT, w.preferred, w.required, near, w.sticky_key,
            w.group, w.exclusive_pool, w.coschedule, w.guard_after,
        )  # fmt: skip

    def value(self) -> Wishes:
        near = Near(self.near.kind, self.near.target) if self.near else None
        return Wishes(
            self.pools, self.fallback_after, self.preferred, self.required, near, self.sticky_key,
            self.group, self.exclusive_pool, self.coschedule, self.guard_after,
        )  # fmt: skip


class _Request(Struct):
    container_id: str
    namespace: str
    pod: str
    pod_uid: str
    container: str
    exclusive: CpuSet
    wishes: _Wishes = field(default_factory=_Wishes)
    budget: int = 0
    device_cpus: CpuSet = NO_CPUS

    @classmethod
    def of(cls, r: Request) -> "_Request":
        return cls(
            r.container_id, r.namespace, r.pod, r.pod_uid, r.container, r.exclusive,
            _Wishes.of(r.wishes), r.budget, r.device_cpus,
        )  # fmt: skip

    def value(self, pinned: bool) -> Request:
        return Request(
            self.container_id, self.namespace, self.pod, self.pod_uid, self.container,
            self.exclusive, self.wishes.value(), self.budget, self.device_cpus, pinned,
        )  # fmt: skip


class _Site(Struct):
    sandbox_id: str = ""
    pod_cgroup: str = ""
    cgroup: str = ""
    ticket: str = ""
    had_quota: bool = False

    @classmethod
    def of(cls, site: Site) -> "_Site":
        return cls(site.sandbox_id, site.pod_cgroup, site.cgroup, site.ticket, site.had_quota)

    def value(self) -> Site:
        return Site(self.sandbox_id, self.pod_cgroup, self.cgroup, self.ticket, self.had_quota)


class _Verdict(Struct):
    pool: str
    usable: bool
    reason: str


class _Grant(Struct):
    request: _Request
    pool: str
    shared: CpuSet
    site: _Site = field(default_factory=_Site)
    reason: str = ""
    verdicts: tuple[_Verdict, ...] = ()
    granted_at: float = 0.0
    started_at: float | None = None
    leaving: CpuSet | None = None
    notes: tuple[tuple[str, str], ...] = ()

    @classmethod
    def of(cls, g: Grant) -> "_Grant":
        verdicts = tuple([_Verdict(v.pool, v.usable, v.reason) for v in g.verdicts])
        return cls(
            _Request.of(g.request), g.pool, g.shared, _Site.of(g.site), g.reason, verdicts,
            g.granted_at, g.started_at, g.leaving, g.notes,
        )  # fmt: skip

    def value(self, pinned: bool = False) -> Grant:
        verdicts = tuple(Verdict(intern(v.pool), v.usable, intern(v.reason)) for v in self.verdicts)
        return Grant(
            self.request.value(pinned), self.pool, self.shared, self.site.value(), self.reason,
            verdicts, self.granted_at, self.started_at, self.leaving, self.notes,
        )  # fmt: skip


class GrantRecord(Struct):
    version: Literal[1]
    grant: _Grant

    def __post_init__(self) -> None:
        if not TICKET.fullmatch(self.grant.site.ticket):  # it becomes part of a path
            raise ValueError("its ticket is not RESOURCE/ID")

    @classmethod
    def of(cls, grant: Grant) -> "GrantRecord":
        return cls(1, _Grant.of(grant))

    def value(self) -> Grant:
        return self.grant.value()


class ClaimGrantRecord(Struct):
    version: Literal[1]
    grant: _Grant
    pinned: bool

    def __post_init__(self) -> None:
        if not CLAIM_TICKET.fullmatch(self.grant.site.ticket):
            raise ValueError("its ticket is not claim:SEAT/CONTAINER")

    @classmethod
    def of(cls, grant: Grant) -> "ClaimGrantRecord":
        return cls(1, _Grant.of(grant), grant.request.pinned)

    def value(self) -> Grant:
        return self.grant.value(self.pinned)


class Seat(Struct, frozen=True):
    """One place in a pool that the scheduler gave to a DRA claim."""

    request: str
    dra_pool: str  # NODE/KEY
    device: str
    pinned: bool
    share_id: str = ""  # where the device takes many claims
    budget: int = 0


class Prepared(Struct, frozen=True):
    """A DRA claim that the kubelet has had us prepare."""

    version: Literal[1]
    uid: str
    name: str
    shared: bool  # any number of pods may use it
    seats: tuple[Seat, ...]
    resource: str = ""  # the name that its pod asked for, if the scheduler made it for one


class _Pool(Struct):
    name: str
    cpus: CpuSet
    max_containers: int | None
    namespaces: tuple[str, ...] = ()


class GoodConfig(Struct):
    """A config that has served, with the parts of the machine that its pools are named after."""

    shared_cpus: CpuSet
    split_by: _Level | Literal["none"]
    pools: tuple[_Pool, ...]
    reserved_cpus: CpuSet
    resources: tuple[str, ...]
    max_containers: int
    on_change: Literal["keep", "move"]
    allow_exclusive_pools: bool
    auto: bool
    domains: dict[str, CpuSet]
    system_cores: int = 0
    default_budget: int = 0
    max_budget: int = 0
    policy: tuple[str, int, int] | None = None  # its name, generation and maxUnavailable
    allow_tuning: tuple[str, ...] = ()
    allow_governors: tuple[str, ...] = ()
    threads: Literal["manual"] | UnsetType = UNSET  # these are left out for the default
    fairness: bool | UnsetType = UNSET
    cores_per_pool: int | UnsetType = UNSET

    @classmethod
    def of(cls, layout: Layout) -> "GoodConfig":
        c = layout.config
        policy = (
            (c.policy.name, c.policy.generation, c.policy.max_unavailable) if c.policy else None
        )
        pools = tuple(_Pool(p.name, p.cpus, p.max_containers, p.namespaces) for p in c.pools)
        return cls(
            c.shared_cpus, c.split_by, pools, c.reserved_cpus, c.resources, c.max_containers,
            c.on_change, c.allow_exclusive_pools, c.auto, dict(layout.domains),
            c.system_cores, c.default_budget, c.max_budget, policy,
            c.allow_tuning, c.allow_governors, "manual" if c.threads == "manual" else UNSET,
            UNSET if c.fairness else False, c.cores_per_pool or UNSET,
        )  # fmt: skip

    def value(self) -> Config:
        pools = tuple(Pool(p.name, p.cpus, p.max_containers, p.namespaces) for p in self.pools)
        return Config(
            self.shared_cpus, self.split_by, pools, self.reserved_cpus, self.resources,
            self.max_containers, self.on_change, self.allow_exclusive_pools, self.auto,
            self.system_cores, self.default_budget, self.max_budget,
            FromPolicy(*self.policy) if self.policy else None,
            self.allow_tuning, self.allow_governors, "auto" if self.threads is UNSET else "manual",
            self.fairness is not False, 0 if self.cores_per_pool is UNSET else self.cores_per_pool,
        )  # fmt: skip


class GoodConfigs(Struct):
    version: Literal[1]
    sources: dict[str, GoodConfig]  # by the file or the flag, oldest first
