"""What a container asks for, and what it was given."""

from msgspec import Struct

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.placement.annotations import Wishes

BUDGET_PER_CPU = 100
CLAIM = "claim:"


def claim_group(claim_name: str) -> str:
    """Return the group of the containers that share a named claim. No label has a colon."""
    return CLAIM + claim_name


class Request(Struct, frozen=True):
    """A container's names, its exclusive CPUs and what it asks for."""

    container_id: str
    namespace: str
    pod: str
    pod_uid: str
    container: str
    exclusive: CpuSet
    wishes: Wishes = Wishes()
    budget: int = 0  # hundredths of a CPU; 0 is uncapped
    device_cpus: CpuSet = NO_CPUS  # local to the `near` device; empty when that is unknown
    pinned: bool = False  # its claim's seat names the one pool in its wishes
    auto: bool = False  # it starts on its exclusive CPUs, and its pollers get theirs to themselves

    @property
    def name(self) -> str:
        return f"{self.namespace}/{self.pod}/{self.container}"

    @property
    def slot(self) -> tuple[str, str]:
        """The pod's UID and the container's name, which outlast a restart of the container."""
        return self.pod_uid, self.container

    @property
    def tenant(self) -> str:
        """The container's group, or else its pod.

        A tenant's containers can share an exclusive pool.
        """
        group = self.wishes.group
        return f"group {self.namespace}/{group}" if group else f"pod {self.pod_uid}"

    @property
    def guarded(self) -> bool:
        return not self.auto and self.wishes.imply_guard(self.budget)

    @property
    def sticky_key(self) -> str:
        key = self.wishes.sticky_key
        return f"{self.namespace}:{key}" if key else self.name


class Site(Struct, frozen=True):
    """Where the container lives on the node, in the runtime's words."""

    sandbox_id: str = ""
    pod_cgroup: str = ""
    cgroup: str = ""
    ticket: str = ""  # RESOURCE/ID, or for a DRA claim, claim:SEAT/CONTAINER
    had_quota: bool = False  # the kubelet gave it a finite one

    @property
    def seat(self) -> str:
        """The claim's UID, with `_N` for any seat after the claim's first.

        It is "" for a ticket.
        """
        is_claim = self.ticket.startswith(CLAIM)
        return self.ticket.removeprefix(CLAIM).partition("/")[0] if is_claim else ""


class Verdict(Struct, frozen=True):
    """Whether one pool could take a container, with the reason that `explain` shows."""

    pool: str
    usable: bool
    reason: str


class Grant(Struct, frozen=True):
    """The record that a container has a pool."""

    request: Request
    pool: str
    shared: CpuSet
    site: Site = Site()
    reason: str = ""
    verdicts: tuple[Verdict, ...] = ()
    granted_at: float = 0.0  # on the monotonic clock, which lasts as long as the record
    started_at: float | None = None  # None while the grant is only assumed
    leaving: CpuSet | None = None  # during a move, the shared CPUs it had before
    notes: tuple[tuple[str, str], ...] = ()  # kind and text of problems that last as long as it

    @property
    def id(self) -> str:
        return self.request.container_id

    @property
    def bound(self) -> bool:
        return self.started_at is not None

    @property
    def pool_cpus(self) -> CpuSet:
        return self.shared if self.leaving is None else self.shared | self.leaving

    @property
    def cpuset(self) -> CpuSet:
        return self.request.exclusive | self.pool_cpus

    def guard_is_due(self, now: float) -> bool:
        """Say whether the guard's delay is over. `now` is on the monotonic clock."""
        if self.started_at is None or not self.request.guarded:
            return False
        return now - self.started_at >= (self.request.wishes.guard_after or 0)
