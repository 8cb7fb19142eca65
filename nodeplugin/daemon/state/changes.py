"""Changes: typed news that an owner of state publishes, and that other parts follow.

They keep the owners from knowing who is interested. The log, the metrics, the pods' Events and the
node's status in the API follow most of them. This table has the followers that act.

    Change           Published by   Followed by
    Granted          Containers     Confirmation, DriftRepair, Tuner, PoolUse, Orders, the seats
    Started          Containers     Sweep, AutomaticMoves, SavedState, Turns
    Waiting          Containers     PendingContainers
    Narrowed         Containers     DriftRepair, AutomaticMoves
    Lent             Containers     DriftRepair, HandBack
    Freed            Containers     HandBack
    Unattended       Containers     DriftRepair, AutomaticMoves
    Released         Containers     Quotas, Tuner, PoolUse, Claims, Turns, the seats
    Refused          Refusals       RefusalExpiry
    Corrected        Confirmation   DriftRepair, Tuner
    Moved            Batch          SavedState, Turns, the seats
    PodsEnded        Hooks          Quotas, SystemdQuotas
    PoolsChanged     Pools and      Readiness, Tickets, AutomaticMoves, Tuner, OwnThreads, Orders,
                     SavedState     Turns, HandBack, the seats
    Reloaded         Reloader       Health
    TurnChanged      Turn           AutomaticMoves, Turns
    Connected        Readiness      Tickets, FailClosed, Confirmation, DriftRepair, AutomaticMoves,
                                    Tuner, Health, Turns, HandBack, the seats
    Disconnected     Readiness      Sweep
    LinkChanged      Readiness      FailClosed
    Registered       Readiness      Reservation, KubeletView, the seats
    CdiChecked       Readiness      Tickets, the seats
    KubeletAnswered  Readiness and  Reloader, Tickets, AutomaticMoves, OwnThreads, HandBack,
                     KubeletView    the seats
    ClaimsChanged    Readiness and  The seats
                     Preparer
    RunDirInDoubt    Readiness      RunDirLock
    RunDirRemade     RunDirLock     Control, Tickets, Claims, FailClosed, Quotas, Tuner, Sweep,
                                    HandBack

"The seats" are the ResourceSlices that the DRA driver publishes. The remaining changes are only
reported.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Set
from typing import Any, Literal, TypeVar

from msgspec import Struct

from nodeplugin.cpuset import CpuSet
from nodeplugin.placement.grant import Grant, Request

log = logging.getLogger(__name__)

_SLICE_CHANGES = 16


class Change(Struct, frozen=True):
    pass


class Granted(Change, frozen=True):
    """A container has been given a pool."""

    grant: Grant
    code: str  # one of a few fixed words
    adopted: bool  # the container existed already


class Refused(Change, frozen=True):
    """A creation has been refused, and the kubelet will try it again."""

    request: Request
    code: str
    reason: str
    repeated: bool


class Waiting(Change, frozen=True):
    """A container that exists already has been refused, and runs without a pool."""

    request: Request
    reason: str


class Started(Change, frozen=True):
    """A container with a grant has started."""

    grant: Grant


class Narrowed(Change, frozen=True):
    """A container has lost shared CPUs, which went offline or to another container."""

    grant: Grant
    lost: CpuSet


class Lent(Change, frozen=True):
    """A container has other borrowed CPUs now, as its pool has given some back or come home."""

    grant: Grant


class Freed(Change, frozen=True):
    """A container has given up exclusive CPUs, on a node whose pools borrow."""


class Corrected(Change, frozen=True):
    """The kubelet gave a container other exclusive CPUs, or another budget, than we had read."""

    grant: Grant


class Repaired(Change, frozen=True):
    grant: Grant
    kinds: tuple[str, ...]


class Harmed(Change, frozen=True):
    """A container's threads work on its pool while one of its exclusive CPUs is idle."""

    grant: Grant
    message: str  # with the remedy


class Crowding(Change, frozen=True):
    """A container has begun to take more than its share of its pool, while others wait."""

    grant: Grant
    is_held: bool  # to its share
    message: str  # with the remedy


class Moved(Change, frozen=True):
    grant: Grant
    result: Literal["done", "undone", "unfinished"]
    detail: str


class Unattended(Change, frozen=True):
    """No move is working on the container any more, and it may need a repair."""

    container_id: str


class Released(Change, frozen=True):
    """A container's grant has ended."""

    grant: Grant
    why: str
    for_good: bool  # the container cannot run again


class Lapsed(Change, frozen=True):
    """The kubelet no longer tries a refused creation again."""


class PodsEnded(Change, frozen=True):
    uids: Set[str]


class PoolsChanged(Change, frozen=True):
    """The pools' CPUs or their cordons have changed."""


class Reloaded(Change, frozen=True):
    result: Literal["applied", "refused"]


class TurnChanged(Change, frozen=True):
    """The node's turn to move has begun or ended, or a move has begun or ceased to fail."""


class ReportChanged(Change, frozen=True):
    """Something has changed that only the node's status in the API shows."""


class Examined(Change, frozen=True):
    """`doctor` and `verify` have run."""

    severities: tuple[str, ...]  # of each finding


class Connected(Change, frozen=True):
    runtime: str


class Disconnected(Change, frozen=True):
    pass


class Registered(Change, frozen=True):
    resource: str


class LinkChanged(Change, frozen=True):
    """The runtime's events have begun or ceased to reach us, with the lock or without."""


class CdiChecked(Change, frozen=True):
    pass


class WayChanged(Change, frozen=True):
    """A resource name has begun or ceased to be served as tickets, or through DRA."""


class ClaimsChanged(Change, frozen=True):
    """A claim was prepared or unprepared, or what the DRA driver can serve has changed."""


class KubeletAnswered(Change, frozen=True):
    """The kubelet has told which CPUs it hands out, or we have given up waiting for that."""


class RunDirInDoubt(Change, frozen=True):
    """Something has failed in a way that the run directory's removal would explain."""


class RunDirRemade(Change, frozen=True):
    """The run directory has been made again, so each part must write its files anew."""


_Change = TypeVar("_Change", bound=Change)


class Changes:
    """Carries each change to its followers.

    They hear of it in a later turn of the loop: after the NRI reply, and never in the middle of a
    change.
    """

    def __init__(self) -> None:
        self._followers: dict[type, list[Callable[[Any], object]]] = {}
        self._untold: deque[Change] = deque()

    def follow(self, kind: type[_Change], follower: Callable[[_Change], object]) -> None:
        self._followers.setdefault(kind, []).append(follower)

    def watch(self, *kinds: type[Change]) -> asyncio.Event:
        """Return an event that is set at each change of these kinds."""
        event = asyncio.Event()
        for kind in kinds:
            self.follow(kind, lambda _: event.set())
        return event

    def publish(self, change: Change) -> None:
        if type(change) in self._followers:
            if not self._untold:
                asyncio.get_running_loop().call_soon(self._tell)
            self._untold.append(change)

    def _tell(self) -> None:
        for _ in range(min(len(self._untold), _SLICE_CHANGES)):
            change = self._untold[0]  # it stays for now, so that `publish` starts no second round
            for follower in self._followers[type(change)]:
                try:
                    follower(change)
                except Exception:
                    log.exception("failed to follow %s", type(change).__name__)
            self._untold.popleft()
        if self._untold:
            asyncio.get_running_loop().call_soon(self._tell)
