"""The kernel's counts of what has run on each CPU. Two readings give a rate."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from nodeplugin.host.files import read_file


class Row(NamedTuple):
    counts: dict[int, int]  # by CPU
    description: str


class Task(NamedTuple):
    name: str
    last_cpu: int
    runnable: bool
    ran_ns: int
    waited_ns: int  # for its CPU, while it was runnable
    preemptions: int


def read_table(path: Path) -> dict[str, Row]:
    """/proc/interrupts or /proc/softirqs. Its header says which CPUs have a column."""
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
    """From /proc/stat: the seconds for which a hypervisor has run something else."""
    lines = re.findall(r"^cpu([0-9]+)(?: [0-9]+){7} ([0-9]+)", path.read_text(), re.MULTILINE)
    return {int(cpu): int(ticks) / os.sysconf("SC_CLK_TCK") for cpu, ticks in lines}


def thread_ids(process: Path) -> Iterator[int]:
    try:
        yield from map(int, os.listdir(process / "task"))
    except OSError:
        return


def read_task(process: Path, thread: int) -> Task | None:
    """None when it has ended."""
    try:
        stat, times, status = (
            read_file(f"{process}/task/{thread}/{name}") for name in ("stat", "schedstat", "status")
        )
    except OSError:
        return None
    name, _, rest = stat.partition(b"(")[2].rpartition(b")")
    fields, (ran, waited, _) = rest.split(), map(int, times.split())
    preemptions = int(status.rpartition(b"\nnonvoluntary_ctxt_switches:")[2].split()[0])
    return Task(
        name.decode(errors="replace"), int(fields[36]), fields[0] == b"R", ran, waited, preemptions
    )
