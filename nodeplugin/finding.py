"""What a check says."""

from dataclasses import dataclass
from typing import Literal, TypeVar

_Fact = TypeVar("_Fact")


@dataclass(frozen=True, slots=True)
class Finding:
    code: str
    severity: Literal["error", "warning"]
    message: str
    fix: str
    command: str | None = None


class CannotCheckError(Exception):
    """A fact is missing. The check is then reported as skipped, never as passed."""


def known(fact: _Fact | None, why_not: str) -> _Fact:
    if fact is None:
        raise CannotCheckError(why_not)
    return fact
