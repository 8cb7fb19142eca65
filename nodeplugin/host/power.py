"""The sysfs files for a CPU's wake latency and frequency governor."""

from pathlib import Path
from typing import NamedTuple

from nodeplugin.cpuset import CpuSet
from nodeplugin.host.sysfs import CPU_DIR, read_text


class CpufreqPolicy(NamedTuple):
    cpus: CpuSet  # these CPUs share one governor
    governors: tuple[str, ...]


def latency_file(sysfs: Path, cpu: int) -> str:
    return f"{sysfs}/{CPU_DIR}/cpu{cpu}/power/pm_qos_resume_latency_us"


def latency_text(microseconds: int) -> str:
    """Spell a wake latency limit for the kernel. Zero is "n/a", as "0" would lift the limit."""
    return str(microseconds or "n/a")


def governor_file(sysfs: Path, cpu: int) -> str:
    return f"{sysfs}/{CPU_DIR}/cpu{cpu}/cpufreq/scaling_governor"


def read_policy(sysfs: Path, cpu: int) -> CpufreqPolicy | None:
    directory = Path(governor_file(sysfs, cpu)).parent
    related = (read_text(directory / "related_cpus") or "").split()
    governors = tuple((read_text(directory / "scaling_available_governors") or "").split())
    return CpufreqPolicy(CpuSet.of(map(int, related)), governors) if related else None


def has_idle_driver(sysfs: Path) -> bool:
    return read_text(sysfs / CPU_DIR / "cpuidle/current_driver") not in (None, "none")
