"""Containers that were refused and that the kubelet will try again."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from nodeplugin.errors import OperationError
from nodeplugin.placement.grant import Request, Verdict

log = logging.getLogger(__name__)

MAX_REFUSALS = 1024


class RefusalError(OperationError):
    def __init__(self, code: str, reason: str, verdicts: tuple[Verdict, ...] = ()) -> None:
        super().__init__(reason)
        self.code = code  # one of a few fixed words, for metrics
        self.verdicts = verdicts


@dataclass(frozen=True, slots=True)
class Refusal:
    request: Request  # only its names are sure to be filled in
    code: str
    reason: str
    verdicts: tuple[Verdict, ...]
    first_at: float


class Refusals:
    def __init__(self) -> None:
        self._by_slot: dict[tuple[str, str], Refusal] = {}

    def record(self, request: Request, error: RefusalError) -> None:
        now = time.monotonic()
        last = self._by_slot.pop(request.slot, None)
        if last is None or last.reason != str(error):
            log.warning("%s: refused: %s", request.name, error)
        first_at = last.first_at if last else now
        refusal = Refusal(request, error.code, str(error), error.verdicts, first_at)
        self._by_slot[request.slot] = refusal
        if len(self._by_slot) > MAX_REFUSALS:
            del self._by_slot[next(iter(self._by_slot))]

    def waited(self, request: Request) -> float:
        refusal = self._by_slot.get(request.slot)
        return time.monotonic() - refusal.first_at if refusal else 0.0

    def granted(self, request: Request) -> None:
        self._by_slot.pop(request.slot, None)

    def forget_pods(self, gone: Callable[[str], bool]) -> None:
        """`gone` takes a pod's UID."""
        self._by_slot = {slot: r for slot, r in self._by_slot.items() if not gone(slot[0])}

    def __iter__(self) -> Iterator[Refusal]:
        return iter(self._by_slot.values())
