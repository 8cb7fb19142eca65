"""What is wrong just now. Each problem is logged when it appears, not on every pass."""

import logging
from collections.abc import Iterator
from typing import NamedTuple

log = logging.getLogger(__name__)


class Problem(NamedTuple):
    kind: str  # one of a few fixed words
    subject: str  # a container id, resource or file; "" for the node
    message: str


class Problems:
    def __init__(self) -> None:
        self._open: dict[str, dict[str, str]] = {}

    def set(self, kind: str, message: str | None, subject: str = "") -> None:
        """None clears it."""
        if message is None:
            if (kinds := self._open.get(subject)) and kinds.pop(kind, None) and not kinds:
                del self._open[subject]
        elif self.get(kind, subject) != message:
            self._open.setdefault(subject, {})[kind] = message
            log.warning("%s", message)

    def get(self, kind: str, subject: str = "") -> str | None:
        return self._open.get(subject, {}).get(kind)

    def forget(self, subject: str) -> None:
        if subject:
            self._open.pop(subject, None)

    def __iter__(self) -> Iterator[Problem]:
        for subject, kinds in self._open.items():
            yield from (Problem(kind, subject, message) for kind, message in kinds.items())
