"""Reads each kind of value in our config, and reports all the faults of a map together."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from nodeplugin.config.documents import Value
from nodeplugin.cpuset import CpuSet
from nodeplugin.errors import BadInputError
from nodeplugin.text import quote, suggest

# For each key in the file: the field it fills and its reader.
Keys = Mapping[str, tuple[str, Callable[[Value], object]]]


def read_fields(document: Value, keys: Keys) -> dict[str, Any]:
    if not isinstance(document, dict):
        example = next(iter(keys))
        raise BadInputError(f'expected keys such as "{example}: ...", found {quote(document)}')
    fields: dict[str, Any] = {}
    faults = []
    for key, value in document.items():
        if key not in keys:
            faults.append(f"unknown key {quote(key)}; {suggest(key, keys)}")
            continue
        field, read = keys[key]
        try:
            fields[field] = read(value)
        except BadInputError as error:
            faults += [f"{key}: {line}" for line in str(error).splitlines()]
    if faults:
        raise BadInputError("\n".join(faults))
    return fields


def one_text(value: Value) -> str:
    if value is None:
        raise BadInputError("the value is missing; give one or remove the key")
    if not isinstance(value, str):
        raise BadInputError(f"expected a single value, found {quote(value)}")
    return value.strip()


def one_of(*choices: str) -> Callable[[Value], str]:
    def read(value: Value) -> str:
        word = one_text(value).lower()
        if word not in choices:
            raise BadInputError(f"unknown value {quote(value)}; use one of {', '.join(choices)}")
        return word

    return read


def flag(value: Value) -> bool:
    return one_of("true", "false", "yes", "no", "on", "off")(value) in ("true", "yes", "on")


def whole_number(most: int, unit: str = "") -> Callable[[Value], int]:
    def read(value: Value) -> int:
        text = one_text(value)
        digits = text.removesuffix(unit).rstrip()
        if not re.fullmatch(r"[0-9]{1,9}", digits) or not 1 <= int(digits) <= most:
            raise BadInputError(f"{quote(text)} must be a whole number from 1 to {most}")
        return int(digits)

    return read


def words(value: Value) -> tuple[str, ...]:
    """Read a YAML list, or text with commas, as distinct words."""
    items = value if isinstance(value, list) else one_text(value).removesuffix(",").split(",")
    return tuple(dict.fromkeys(one_text(item) for item in items))


def parse_cpus(value: Value) -> CpuSet:
    """Read a CPU list, or a YAML list of CPU lists."""
    if isinstance(value, list):
        return CpuSet.union(CpuSet.parse(one_text(item)) for item in value)
    return CpuSet.parse("" if value is None else one_text(value))
