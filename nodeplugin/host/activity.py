"""Reads the kernel's counts of interrupts and stolen time for each CPU."""

import os
import re
from pathlib import Path
from typing import NamedTuple


class Row(NamedTuple):
    counts: dict[int, int]  # by CPU
    description: str


def read_table(path: Path) -> dict[str, Row]:
    """Read /proc/interrupts or /proc/softirqs. The header says which CPUs have a column."""
    header, *lines = path.read_text(errors="replace").splitlines() or [""]
    cpus = [int(word.removeprefix("CPU")) for word in header.split()]
    rows = {}
    for line in lines:
        label, _, rest = line.partition(":")
        words = rest.split(maxsplit=len(cpus))
        counts, description = words[: len(cpus)], "".join(words[len(cpus) :])
        if len(counts) == len(cpus) and all(map(str.isdecimal, counts)):
            rows[label.strip()] = Row(dict(zip(cpus, map(int, counts), strict=True)), description)
    return rows


def read_steal(path: Path) -> dict[int, float]:
    """Read from /proc/stat how many seconds a hypervisor has taken from each CPU."""
    lines = re.findall(r"^cpu([0-9]+)(?: [0-9]+){7} ([0-9]+)", path.read_text(), re.MULTILINE)
    return {int(cpu): int(ticks) / os.sysconf("SC_CLK_TCK") for cpu, ticks in lines}
