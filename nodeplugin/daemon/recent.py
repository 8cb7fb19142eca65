"""Dicts that keep only their newest entries."""

from typing import TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


def put_last(kept: dict[_Key, _Value], key: _Key, value: _Value, limit: int) -> _Key | None:
    """Store the value as the newest entry. Return the oldest key if it had to go to make room."""
    kept.pop(key, None)
    kept[key] = value
    if len(kept) <= limit:
        return None
    del kept[oldest := next(iter(kept))]
    return oldest
