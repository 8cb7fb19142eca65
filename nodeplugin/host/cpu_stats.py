"""Reads what the kernel reports of CPU use, for cgroups and for CPUs."""

import os
import re
from collections.abc import Iterable
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from nodeplugin.host.cgroups import HOLD_PERIOD_US, Cgroups
from nodeplugin.host.sysfs import read_text

_COLUMNS = ("user", "nice", "system", "idle", "iowait", "irq", "softirq")  # of /proc/stat


class Quota(NamedTuple):
    percent: int | None = None  # of one CPU
    is_hold: bool = False  # it holds a container to its share, which the period gives away


def throttled_periods(cgroups: Cgroups, path: str) -> int:
    """Count the periods in which a quota has throttled the cgroup, or 0 if the cgroup is gone."""
    text = read_text(Path(cgroups.directory("cpu", path), "cpu.stat")) or ""
    found = re.search(r"^nr_throttled ([0-9]+)", text, re.MULTILINE)
    return int(found[1]) if found else 0


def read_quota(cgroups: Cgroups, path: str) -> Quota:
    """Read the cgroup's quota. It has no percent if there is none or the cgroup is gone."""
    file = Path(cgroups.quota_file(path))
    files = [file] if cgroups.v2 else [file, file.with_name("cpu.cfs_period_us")]
    found = re.fullmatch("([0-9]+) ([0-9]+)", " ".join(read_text(each) or "" for each in files))
    if not found:
        return Quota()
    quota, period = map(int, found.groups())
    return Quota(round(100 * quota / period), period == HOLD_PERIOD_US)


def busy_seconds(proc: Path) -> dict[int, float]:
    """Read for each online CPU how many seconds it has been busy since the boot."""
    return _seconds(proc, ("user", "nice", "system", "irq", "softirq"))


def idle_seconds(proc: Path) -> dict[int, float]:
    return _seconds(proc, ("idle", "iowait"))


def _seconds(proc: Path, columns: Iterable[str]) -> dict[int, float]:
    lines = re.findall(r"^cpu([0-9]+) (.*)", read_text(proc / "stat") or "", re.MULTILINE)
    pick, ticks = itemgetter(*map(_COLUMNS.index, columns)), os.sysconf("SC_CLK_TCK")
    return {int(cpu): sum(map(int, pick(times.split()))) / ticks for cpu, times in lines}
