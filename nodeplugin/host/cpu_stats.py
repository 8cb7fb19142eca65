"""Reads what the kernel reports of CPU use, for cgroups and for CPUs."""

import os
import re
from pathlib import Path

from nodeplugin.host.cgroups import Cgroups
from nodeplugin.host.sysfs import read_text


def throttled_periods(cgroups: Cgroups, path: str) -> int:
    """Count the periods in which a quota has throttled the cgroup, or 0 if the cgroup is gone."""
    text = read_text(Path(cgroups.directory("cpu", path), "cpu.stat")) or ""
    found = re.search(r"^nr_throttled ([0-9]+)", text, re.MULTILINE)
    return int(found[1]) if found else 0


def quota_percent(cgroups: Cgroups, path: str) -> int | None:
    """Read the cgroup's quota in percent of one CPU, or None if it has no quota or is gone."""
    file = Path(cgroups.quota_file(path))
    files = [file] if cgroups.v2 else [file, file.with_name("cpu.cfs_period_us")]
    found = re.fullmatch("([0-9]+) ([0-9]+)", " ".join(read_text(each) or "" for each in files))
    return round(100 * int(found[1]) / int(found[2])) if found else None


def busy_seconds(proc: Path) -> dict[int, float]:
    """Read for each online CPU how many seconds it has been busy since the boot."""
    busy = {}
    for cpu, times in re.findall(
        r"^cpu([0-9]+) (.*)", read_text(proc / "stat") or "", re.MULTILINE
    ):
        user, nice, system, _idle, _iowait, irq, softirq = map(int, times.split()[:7])
        busy[int(cpu)] = (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")
    return busy
