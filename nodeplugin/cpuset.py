"""An immutable set of CPU ids that reads and prints the kernel's list syntax."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from nodeplugin.errors import BadInputError
from nodeplugin.text import quote

MAX_CPU = 8191  # the kernel's own ceiling
MAX_LIST_LENGTH = 65536  # every CPU spelt out takes 40,000 characters


class CpuSet:
    __slots__ = ("_bits",)

    def __init__(self, bits: int = 0) -> None:
        self._bits = bits

    @classmethod
    def of(cls, cpus: Iterable[int]) -> CpuSet:
        bits = 0
        for cpu in cpus:
            bits |= 1 << cpu
        return cls(bits)

    @classmethod
    def union(cls, sets: Iterable[CpuSet]) -> CpuSet:
        bits = 0
        for each in sets:
            bits |= each._bits
        return cls(bits)

    @classmethod
    def parse(cls, text: str) -> CpuSet:
        """Read a CPU list such as `0-3,8`. Spaces, leading zeros and a trailing comma are fine."""
        if len(text) > MAX_LIST_LENGTH:
            raise BadInputError(f"CPU list {quote(text)} is over {MAX_LIST_LENGTH} characters")
        body = text.strip(" \t\r\n\0")  # some kernels end a sysfs list with a NUL
        bits = 0
        for part in body.removesuffix(",").split(",") if body else ():
            first, dash, last = part.partition("-")
            low, high = _number(first), _number(last if dash else first)
            if low is None or high is None:
                raise _bad(part, text, "use N or LOW-HIGH with commas between, such as 2-3,34")
            if low > MAX_CPU or high > MAX_CPU:
                raise _bad(part, text, f"CPU ids end at {MAX_CPU}")
            if low > high:
                raise _bad(part, text, f"the range is reversed; write {high}-{low}")
            bits |= (2 << high) - (1 << low)
        return cls(bits)

    @classmethod
    def parse_mask(cls, text: str) -> CpuSet:
        """Read a CPU mask as the kernel prints it: hexadecimal words, highest first."""
        digits = text.strip(" \t\r\n\0").replace(",", "")
        if not re.fullmatch(r"[0-9a-fA-F]{1,2048}", digits):
            raise BadInputError(f"{quote(text)} is not a hexadecimal CPU mask")
        return cls(int(digits, 16))

    @property
    def first(self) -> int:
        """The lowest CPU id in the set, or -1 if the set is empty."""
        return (self._bits & -self._bits).bit_length() - 1

    def overlaps(self, other: CpuSet) -> bool:
        return self._bits & other._bits != 0

    def __iter__(self) -> Iterator[int]:
        for low, high in _runs(self._bits):
            yield from range(low, high + 1)

    def __str__(self) -> str:
        return _as_list(self._bits)

    def __repr__(self) -> str:
        return f"CpuSet.parse({str(self)!r})"

    def __len__(self) -> int:
        return self._bits.bit_count()

    def __bool__(self) -> bool:
        return self._bits != 0

    def __contains__(self, cpu: int) -> bool:
        return bool(self._bits >> cpu & 1)

    def __or__(self, other: CpuSet) -> CpuSet:
        return CpuSet(self._bits | other._bits)

    def __and__(self, other: CpuSet) -> CpuSet:
        return CpuSet(self._bits & other._bits)

    def __sub__(self, other: CpuSet) -> CpuSet:
        return CpuSet(self._bits & ~other._bits)

    def __le__(self, other: CpuSet) -> bool:
        return not self._bits & ~other._bits

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CpuSet) and self._bits == other._bits

    def __hash__(self) -> int:
        return hash(self._bits)


NO_CPUS = CpuSet()


def _number(text: str) -> int | None:
    """Read one CPU id.

    A regular expression would add about 5% to the time that we take over a container's creation.
    """
    digits = text.strip()
    return int(digits) if digits.isascii() and digits.isdigit() and len(digits) <= 20 else None


@lru_cache(maxsize=64)  # answering one CreateContainer prints each set several times
def _as_list(bits: int) -> str:
    return ",".join([f"{a}" if a == b else f"{a}-{b}" for a, b in _runs(bits)])


def _runs(bits: int) -> list[tuple[int, int]]:
    runs = []
    while bits:
        lowest = bits & -bits
        carried = bits + lowest  # the carry clears the lowest run and sets the bit above it
        runs.append((lowest.bit_length() - 1, (carried & -carried).bit_length() - 2))
        bits &= carried
    return runs


def _bad(part: str, text: str, fix: str) -> BadInputError:
    return BadInputError(f"bad {quote(part.strip())} in CPU list {quote(text)}: {fix}")
