"""Remembers which containers were refused, and since when.

A refusal is kept under the pod's UID and the container's name, as each try has a new id. It ends
with a grant or with its pod, so the node's own containers bound their number.
"""

import time
from collections.abc import Iterator, Set

from msgspec import Struct

from nodeplugin.daemon.state.changes import Changes, Lapsed, Refused
from nodeplugin.daemon.state.problems import MAX_MESSAGE_LENGTH
from nodeplugin.errors import OperationError
from nodeplugin.placement.grant import Request, Verdict
from nodeplugin.text import shorten


class RefusalError(OperationError):
    def __init__(
        self,
        code: str,
        reason: str,
        verdicts: tuple[Verdict, ...] = (),
        judged: Request | None = None,
    ) -> None:
        super().__init__(shorten(reason, MAX_MESSAGE_LENGTH))
        self.code = code  # one of a few fixed words, for metrics
        self.verdicts, self.judged = verdicts, judged


class Refusal(Struct, frozen=True):
    request: Request  # only its names are sure to be filled in
    code: str
    reason: str
    verdicts: tuple[Verdict, ...]
    first_at: float
    of_creation: bool  # otherwise the container exists, and runs without a pool
    last_at: float


class Refusals:
    def __init__(self, changes: Changes) -> None:
        self._changes = changes
        self._by_slot: dict[tuple[str, str], Refusal] = {}

    def record(self, request: Request, error: RefusalError, of_creation: bool) -> None:
        request = error.judged or request
        last, reason = self._by_slot.get(request.slot), str(error)
        now = time.monotonic()
        first_at = last.first_at if last else now
        refusal = Refusal(request, error.code, reason, error.verdicts, first_at, of_creation, now)
        self._by_slot[request.slot] = refusal
        if of_creation:
            repeated = bool(last and last.of_creation and last.reason == reason)
            self._changes.publish(Refused(request, error.code, reason, repeated))

    def waited(self, request: Request) -> float:
        refusal = self._by_slot.get(request.slot)
        return time.monotonic() - refusal.first_at if refusal else 0.0

    def granted(self, request: Request) -> None:
        self._by_slot.pop(request.slot, None)

    def lapse(self, refusal: Refusal) -> None:
        """Forget a refusal, unless the creation has been tried again since."""
        if self._by_slot.get(refusal.request.slot) is refusal:
            del self._by_slot[refusal.request.slot]
            self._changes.publish(Lapsed())

    def pod_uids(self) -> set[str]:
        return {uid for uid, _ in self._by_slot}

    def forget_pods(self, uids: Set[str]) -> None:
        self._by_slot = {slot: r for slot, r in self._by_slot.items() if slot[0] not in uids}

    def creations(self) -> Iterator[Refusal]:
        """Iterate over the refusals of creations, which the kubelet will try again."""
        return iter([refusal for refusal in self._by_slot.values() if refusal.of_creation])
