"""Helpers for messages. They escape and shorten outside text, and put counts and lists in words."""

import re
from collections.abc import Iterable
from itertools import islice

from nodeplugin.errors import BadInputError

MAX_FAULTS = 10

_SECONDS_PER = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0}
_DURATION_PART = r"([0-9]{1,6}(?:\.[0-9]{1,6})?)(ms|s|m|h)"


def printable(text: str) -> str:
    """Escape whatever could end a log line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def shorten(value: object, limit: int = 120) -> str:
    """Return the start of a value, escaped. Escapes count towards the limit."""
    text = printable(str(value)[: limit + 1])
    return text if len(text) <= limit else f"{text[:limit]}..."


def quote(value: object, limit: int = 120) -> str:
    return f'"{shorten(value, limit)}"'


def first_faults(faults: Iterable[str]) -> list[str]:
    """Return the first few faults, then a count of the rest. Cutting twice changes nothing."""
    remaining = iter(faults)
    first = list(islice(remaining, MAX_FAULTS + 1))
    if more := sum(1 for _ in remaining):
        first[-1] = f"and {more + 1} more faults"
    return first


def suggest(word: str, known: Iterable[str]) -> str:
    """End a message about an unknown word with the nearest known word, or with all of them."""
    import difflib  # only errors pay for it

    by_lower = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word[:100].lower(), by_lower, n=1)
    if close:
        return f"did you mean {quote(by_lower[close[0]])}?"
    return f"use one of {', '.join(by_lower.values())}"


def parse_duration(text: str) -> float:
    """Return the seconds in a Kubernetes-style duration such as `30s` or `1m30s`."""
    if text != "0" and not re.fullmatch(f"(?:{_DURATION_PART}){{1,4}}", text):
        raise BadInputError(f"{quote(text)} is not a duration; use one such as 500ms, 30s or 1m30s")
    return sum(float(n) * _SECONDS_PER[unit] for n, unit in re.findall(_DURATION_PART, text))


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if abs(count) == 1 else 's'}"


def some(names: Iterable[object], limit: int = 5) -> str:
    """List the first few distinct names, and say how many more there are."""
    distinct = list(dict.fromkeys(map(str, names)))
    more = f" and {len(distinct) - limit} more" if len(distinct) > limit else ""
    return ", ".join(distinct[:limit]) + more


def dotted(version: tuple[int, ...] | None) -> str:
    return ".".join(map(str, version)) if version else "unknown"
