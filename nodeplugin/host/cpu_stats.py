"""Reads what the kernel reports of CPU use, for cgroups and for CPUs."""

import os
import re
from collections.abc import Iterable
from operator import itemgetter
from pathlib import Path

from nodeplugin.host.cgroups import Cgroups
from nodeplugin.host.sysfs import read_text

_COLUMNS = ("user", "nice", "system", "idle", "iowait", "irq", "softirq")  # of /proc/stat


def throttled_periods(cgroups: Cgroups, path: str) -> int:
    """Count the periods in which a quota has throttled the cgroup, or 0 if the cgroup is gone."""
    text = read_text(Path(cgroups.directory("cpu", path), "cpu.stat")) or ""
    found = re.search(r"^nr_throttled ([0-9]+)", text, re.MULTILINE)
    return int(found[1]) if found else 0


def read_quota(cgroups: Cgroups, path: str) -> tuple[int, int] | None:
    """Read the cgroup's quota in percent of one CPU, and its period in microseconds.

    The result is None if it has no quota or is gone.
    """
    file = Path(cgroups.quota_file(path))
    files = [file] if cgroups.v2 else [file, file.with_name("cpu.cfs_period_us")]
    found = re.fullmatch("([0-9]+) ([0-9]+)", " ".join(read_text(each) or "" for each in files))
    return (round(100 * int(found[1]) / int(found[2])), int(found[2])) if found else None


def busy_seconds(proc: Path) -> dict[int, float]:
    """Read for each online CPU how many seconds it has been busy since the boot."""
    return _seconds(proc, ("user", "nice", "system", "irq", "softirq"))


def idle_seconds(proc: Path) -> dict[int, float]:
    return _seconds(proc, ("idle", "iowait"))


def _seconds(proc: Path, columns: Iterable[str]) -> dict[int, float]:
    lines = re.findall(r"^cpu([0-9]+) (.*)", read_text(proc / "stat") or "", re.MULTILINE)
    pick, ticks = itemgetter(*map(_COLUMNS.index, columns)), os.sysconf("SC_CLK_TCK")
    return {int(cpu): sum(map(int, pick(times.split()))) / ticks for cpu, times in lines}
