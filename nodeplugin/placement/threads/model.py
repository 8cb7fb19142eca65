"""A container's threads and processes, as the rules see them."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from nodeplugin.placement.threads.activity import Activity

Mask = frozenset[int]
POOL: Mask = frozenset()  # it stands for the container's pool, whichever CPUs that has just then


class Why(StrEnum):
    """Why the daemon gave a thread its mask. These words are stored, and `verify` shows them."""

    START = "start"
    QUIET = "quiet"
    DESCENDANT = "descendant"
    EXEC = "exec"
    HOUSEKEEPING = "housekeeping"
    RETURNED = "returned"
    GUARD = "guard"
    PIN = "pin"
    INHERITED = "inherited"


DISPLACED = frozenset({Why.QUIET, Why.DESCENDANT, Why.EXEC})  # these last as long as a poller does


class Wanted(NamedTuple):
    mask: Mask
    why: Why


class Given(NamedTuple):
    """A mask that the daemon gave to a thread, or to the thread that it was born from."""

    why: Why
    own: Mask  # what it would have without the daemon
    ours: Mask
    was: Mask | None = None  # what it had just before, until the change is seen to hold


@dataclass(slots=True, eq=False)
class KnownProcess:
    parent: int
    started: float  # in seconds after the boot, as are all times here
    threads: int = 0
    forked: bool = False  # it still runs its parent's program
    is_go: bool = False
    is_java: bool = False


@dataclass(slots=True, eq=False)
class KnownThread:
    id: int
    process: int
    started: float
    name: str
    mask: Mask
    real_time: bool = False
    inherited: bool = False  # it was born with an older relative's mask, and has not changed it
    given: Given | None = None
    held_until: float = 0.0  # it became busy after it was moved, so it is not moved again till then
    sampled: float = 0.0  # the time between looks, for each that found it young and runnable
    last_cpu: int = -1
    activity: Activity = field(default_factory=Activity)

    @property
    def why(self) -> Why | None:
        return self.given.why if self.given else None

    @property
    def birth(self) -> tuple[float, int]:
        """A key that sorts older threads first."""
        return self.started, self.id


class Cpus(NamedTuple):
    """A container's online CPUs."""

    exclusive: Mask
    pool: Mask
    moving: bool = False  # it is on its way to that pool, and has the old one too

    def is_whole(self, mask: Mask) -> bool:
        """Say whether a mask covers the whole cpuset, as an unpinned thread's does."""
        return bool(self.pool) and mask >= self.pool and mask >= self.exclusive

    def matches(self, mask: Mask, wanted: Mask | None) -> bool:
        if wanted == POOL:
            return mask.isdisjoint(self.exclusive) and (self.moving or mask >= self.pool)
        return mask == wanted

    def holds(self, mask: Mask, given: Given) -> bool:
        """Say whether a thread with this mask has not chosen another since we gave it one."""
        return self.matches(mask, given.ours) or self.matches(mask, given.was)

    def symbol(self, mask: Mask) -> Mask:
        return POOL if self.matches(mask, POOL) else mask

    def own(self, thread: KnownThread) -> Mask:
        """Return the mask that a thread would have in a container with no pool and no sweep."""
        if self.is_whole(thread.mask):
            return self.exclusive
        return thread.given.own if thread.given else thread.mask
