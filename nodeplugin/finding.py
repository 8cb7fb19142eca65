"""A finding is a fault that `doctor` or `verify` reports, with its fix."""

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
    """A check lacks a fact that it needs. It is then reported as skipped, never as passed."""


def known(fact: _Fact | None, why_not: str) -> _Fact:
    if fact is None:
        raise CannotCheckError(why_not)
    return fact
