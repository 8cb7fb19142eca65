"""Reads and writes cgroups. This is the layer that knows their paths and files, on v1 and v2."""

import contextlib
import os
from functools import lru_cache
from pathlib import Path

from nodeplugin.cpuset import CpuSet
from nodeplugin.host.files import read_file, read_start, write_setting

CAP_NAME = "nodeplugin-budget"
CAP_PERIOD_US = 100_000
# A thread that is held back may hold a poller's lock. The kernel's least quota is 5% of this.
HOLD_PERIOD_US = 20_000
_EMPTYING_PASSES = 3


def cgroup_path(reported: str) -> str:
    """Turn a cgroup, in any form that a runtime reports, into a path below the cgroup root.

    The result is "" if the path would be unsafe to write to.
    """
    if reported.count(":") == 2:  # the systemd driver's SLICE:PREFIX:ID
        parent, prefix, name = reported.split(":")
        reported = f"{cgroup_path(parent)}/{prefix}-{name}.scope"
    elif reported.endswith(".slice") and "/" not in reported:  # its name spells out its ancestors
        words = reported.removesuffix(".slice").split("-")
        reported = "/".join("-".join(words[: n + 1]) + ".slice" for n in range(len(words)))
    path = f"/{reported.strip('/')}"
    return "" if path == "/" or "/../" in f"{path}/" or "\0" in path else path


def is_pod_cgroup(path: str) -> bool:
    """Tell whether a cgroup is a pod's. We must never write to one above it, such as kubepods."""
    name = path.rpartition("/")[2]
    return name.startswith("pod") or "-pod" in name


def cap_of(leaf: str) -> str:
    return f"{leaf}/{CAP_NAME}"


def systemd_unit(path: str) -> str | None:
    return path.rpartition("/")[2] if path.endswith((".slice", ".scope")) else None


class Cgroups:
    """The node's cgroup tree.

    Methods take the paths that `cgroup_path` gives. They raise OSError for a cgroup that is gone,
    unless they say otherwise.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.v2 = (root / "cgroup.controllers").exists()
        cpu = "cpu,cpuacct" if (root / "cpu,cpuacct").exists() else "cpu"
        mounts = {"cpu": f"{root}/{cpu}", "cpuset": f"{root}/cpuset", "cpuacct": f"{root}/cpuacct"}
        self._mounts = dict.fromkeys(mounts, str(root)) if self.v2 else mounts
        self.no_quota = "max" if self.v2 else "-1"
        self._threads_file = "cgroup.threads" if self.v2 else "tasks"

    def directory(self, controller: str, path: str) -> str:
        if not path:
            raise FileNotFoundError(2, "the runtime named no cgroup")
        return self._mounts[controller] + path

    def leaf(self, path: str) -> str:
        """Return the cgroup that holds a container's processes. crun puts them one level down."""
        nested = path and os.access(self.directory("cpu", f"{path}/container"), os.F_OK)
        return f"{path}/container" if nested else path

    def cpuset(self, path: str) -> CpuSet | None:
        """Read the cpuset that was written to the cgroup, or return None if that fails."""
        try:
            return _parse_cpus(read_file(self.directory("cpuset", path) + "/cpuset.cpus"))
        except (OSError, ValueError):
            return None

    def set_cpuset(self, path: str, cpus: CpuSet) -> None:
        """Write a container's cpuset, behind the runtime's back."""
        leaf, steps = self.leaf(path), [(path, cpus)]
        if leaf != path and (outer := self.cpuset(path)):  # it must cover the inner one throughout
            steps = [(path, outer | cpus), (leaf, cpus), *steps]
        elif leaf != path:
            steps = [(leaf, cpus)]
        for cgroup, wanted in steps:
            write_setting(self.directory("cpuset", cgroup) + "/cpuset.cpus", str(wanted))

    def exec_cpuset(self, path: str) -> CpuSet | None:
        """Read the CPUs of the child cgroup in which CRI-O starts execs, if it has made one."""
        return self.cpuset(f"{self.leaf(path)}/exec")

    def effective_cpuset(self, path: str, *, on_v1: bool = False) -> CpuSet | None:
        """Read the CPUs that the cgroup really has, or return None if they cannot be read.

        On v2 the cgroups above it can silently leave it less than its cpuset. On v1 they cannot,
        so there the answer is None unless `on_v1` asks for the read.
        """
        if not (self.v2 or on_v1):
            return None
        name = "cpuset.cpus.effective" if self.v2 else "cpuset.effective_cpus"
        try:
            return _parse_cpus(read_file(f"{self.directory('cpuset', path)}/{name}"))
        except (OSError, ValueError):
            return None

    def quota_file(self, path: str) -> str:
        return self.directory("cpu", path) + ("/cpu.max" if self.v2 else "/cpu.cfs_quota_us")

    def has_quota(self, path: str) -> bool | None:
        """Tell whether the cgroup has a CPU quota, or return None if that cannot be read."""
        try:
            return not read_start(self.quota_file(path)).startswith((b"max", b"-1"))
        except OSError:
            return None

    def quota(self, path: str) -> str:
        """Read the cgroup's quota in the kernel's own words, which `set_quota` takes back."""
        return read_start(self.quota_file(path)).decode().strip()

    def set_quota(self, path: str, quota: str) -> None:
        """Write the cgroup's quota. Like every write here, it may wait for the kernel's lock."""
        write_setting(self.quota_file(path), quota)

    def lift_quota(self, path: str) -> None:
        self.set_quota(path, self.no_quota)

    def cpu_seconds(self, path: str) -> float | None:
        """Read the CPU time of the cgroup and all below it, or return None if that fails."""
        try:
            if self.v2:  # the file begins with usage_usec
                return int(read_start(self.directory("cpu", path) + "/cpu.stat").split()[1]) / 1e6
            return int(read_start(self.directory("cpuacct", path) + "/cpuacct.usage")) / 1e9
        except (OSError, ValueError, IndexError):
            return None

    def threads(self, path: str) -> list[int]:
        """List the threads directly in the cgroup.

        The kernel shows 0 for a thread outside our PID namespace, and those are left out.
        """
        listed = read_file(f"{self.directory('cpu', path)}/{self._threads_file}")
        return [thread for thread in map(int, listed.split()) if thread]

    def threads_below(self, path: str) -> list[int]:
        """List the threads in the cgroup and all below it. A cgroup that is gone has none."""
        threads = []
        top = self.directory("cpu", path)
        for directory, _, _ in os.walk(top):
            with contextlib.suppress(OSError):
                threads += self.threads(path + directory.removeprefix(top))
        return threads

    def threads_nested(self, path: str) -> set[int]:
        """List the threads in the cgroups that a container's program has made below its own."""
        below = set(self.threads_below(path))
        return below.difference(self.threads(path), self.threads_below(cap_of(path)))

    def move_thread(self, thread: int, path: str) -> None:
        with contextlib.suppress(ProcessLookupError):
            write_setting(f"{self.directory('cpu', path)}/{self._threads_file}", str(thread))

    def has_own_cgroups(self, parent: str) -> bool:
        """Tell whether a cgroup has any child but its cap. One that is gone has none."""
        _, children, _ = next(os.walk(self.directory("cpu", parent)), ("", [], []))
        return any(name != CAP_NAME for name in children)

    def make_cap(self, parent: str, percent: int, period_us: int = CAP_PERIOD_US) -> None:
        """Make the child cgroup that limits the threads that are moved into it."""
        cap = self.directory("cpu", cap_of(parent))
        quota = percent * period_us // 100
        with contextlib.suppress(FileExistsError):
            os.mkdir(cap)
        if self.v2:
            _ensure(f"{cap}/cgroup.type", "threaded")
            control = self.directory("cpu", parent) + "/cgroup.subtree_control"
            if b"cpu" not in read_file(control).split():
                write_setting(control, "+cpu")
            _ensure(f"{cap}/cpu.max", f"{quota} {period_us}")
        else:
            _ensure(f"{cap}/cpu.cfs_period_us", str(period_us))
            _ensure(f"{cap}/cpu.cfs_quota_us", str(quota))

    def remove_cap(self, parent: str) -> None:
        cap = cap_of(parent)
        with contextlib.suppress(FileNotFoundError):
            for _ in range(_EMPTYING_PASSES):  # a thread may start another before we reach it
                for thread in self.threads(cap):
                    self.move_thread(thread, parent)
            os.rmdir(self.directory("cpu", cap))
            if self.v2 and not self.has_own_cgroups(parent):  # or it could have none later on
                write_setting(self.directory("cpu", parent) + "/cgroup.subtree_control", "-cpu")


@lru_cache(maxsize=512)  # the drift check reads the same lists again and again
def _parse_cpus(data: bytes) -> CpuSet:
    return CpuSet.parse(data.decode())


def _ensure(file: str, text: str) -> None:
    if read_file(file).strip() != text.encode():
        write_setting(file, text)
