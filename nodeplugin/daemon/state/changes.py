"""What has happened, told by the owners of the state to the logs, the metrics and the jobs."""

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
    grant: Grant
    code: str  # one of a few fixed words
    adopted: bool  # the container existed already


class Refused(Change, frozen=True):
    """A creation, which the kubelet will try again."""

    request: Request
    code: str
    reason: str
    repeated: bool


class Waiting(Change, frozen=True):
    """A container that exists has been refused."""

    request: Request
    reason: str


class Started(Change, frozen=True):
    grant: Grant


class Narrowed(Change, frozen=True):
    grant: Grant
    lost: CpuSet


class Corrected(Change, frozen=True):
    """The kubelet gave it other exclusive CPUs, or another budget, than we had read."""

    grant: Grant


class Repaired(Change, frozen=True):
    grant: Grant
    kinds: tuple[str, ...]


class Moved(Change, frozen=True):
    grant: Grant
    result: Literal["done", "undone", "unfinished"]
    detail: str


class Unattended(Change, frozen=True):
    """No move is working on the container any more, and it may need a repair."""

    container_id: str


class Released(Change, frozen=True):
    grant: Grant
    why: str
    for_good: bool  # the container cannot run again


class Lapsed(Change, frozen=True):
    """A refusal that is no longer tried again."""


class PodsEnded(Change, frozen=True):
    uids: Set[str]


class PoolsChanged(Change, frozen=True):
    """Their CPUs or their cordons."""


class Reloaded(Change, frozen=True):
    result: Literal["applied", "refused"]


class TurnChanged(Change, frozen=True):
    """The node's turn to move has begun or ended, or a move has begun or ceased to fail."""


class ReportChanged(Change, frozen=True):
    """Something that only the node's status in the API shows."""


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


class ClaimsChanged(Change, frozen=True):
    """One was prepared or unprepared, or the kubelet has met our DRA driver."""


class KubeletAnswered(Change, frozen=True):
    """Or it has been asked in vain."""


class RunDirInDoubt(Change, frozen=True):
    """Something has happened that its removal would explain."""


class RunDirRemade(Change, frozen=True):
    """Whatever was in it has to be put there again."""


_Change = TypeVar("_Change", bound=Change)


class Changes:
    """Followers hear in a later turn of the loop: after the NRI reply, and never in mid-change."""

    def __init__(self) -> None:
        self._followers: dict[type, list[Callable[[Any], object]]] = {}
        self._untold: deque[Change] = deque()

    def follow(self, kind: type[_Change], follower: Callable[[_Change], object]) -> None:
        self._followers.setdefault(kind, []).append(follower)

    def watch(self, *kinds: type[Change]) -> asyncio.Event:
        """An event that is set at each change of these kinds."""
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
