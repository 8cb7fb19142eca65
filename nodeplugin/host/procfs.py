"""Finds the node's own programs in /proc, and reaches files as each program sees them."""

import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nodeplugin.cpuset import CpuSet
from nodeplugin.host.sysfs import read_text

PROCFS = Path("/proc")
_KERNEL_THREAD = 0x00200000  # PF_KTHREAD
# Seen from inside a pod's cgroup namespace, a path starts below kubepods.
_POD_CGROUP = re.compile(r"kubepods|/\.\./(pod[0-9a-f]{8}|cri-containerd-|crio-|[0-9a-f]{64})")


@dataclass(frozen=True, slots=True)
class Process:
    """A process in /proc. Each property reads the kernel anew, and is empty once it has gone."""

    directory: Path

    @property
    def pid(self) -> int:
        return int(self.directory.name)

    @property
    def name(self) -> str:
        return self._read("comm")

    @property
    def argv(self) -> list[str]:
        return self._read("cmdline").split("\0")

    @property
    def environment(self) -> dict[str, str]:
        return dict(entry.partition("=")[::2] for entry in self._read("environ").split("\0"))

    @property
    def search_path(self) -> list[str]:
        """The absolute directories in the process's PATH."""
        return list(filter(os.path.isabs, self.environment.get("PATH", "").split(":")))

    @property
    def parent(self) -> "Process":
        return Process(self.directory.parent / (self._status("PPid") or "0"))

    @property
    def cgroup(self) -> str:
        """The path of the process's cgroup on cgroup v2."""
        return "".join(re.findall(r"^0::(.*)$", self._read("cgroup"), re.MULTILINE))

    @property
    def unit(self) -> str:
        """The systemd service whose cgroup holds the process, or "" if there is none."""
        found = re.search(r"/([^/\n]+)\.service(/.*)?$", self._read("cgroup"), re.MULTILINE)
        return found[1] if found else ""

    @property
    def in_pod(self) -> bool:
        cgroups = self._read("cgroup")
        return bool(_POD_CGROUP.search(cgroups)) and "crio-conmon" not in cgroups

    @property
    def pod_uid(self) -> str:
        found = re.search(r"pod([0-9a-f]{8}[0-9a-f_-]{24,28})", self._read("cgroup"))
        return found[1].replace("_", "-") if found else ""

    @property
    def is_user_program(self) -> bool:
        """Whether the process is alive, and is not a kernel thread."""
        fields = self._stat()
        return len(fields) > 6 and fields[0] != "Z" and not int(fields[6]) & _KERNEL_THREAD

    @property
    def is_node_service(self) -> bool:
        """Whether the process runs as root, outside any container.

        A name alone is not believed, as a program in a pod may call itself kubelet.
        """
        nested = len(self._status("NSpid").split()) > 1
        return self._status("Uid").split()[:1] == ["0"] and not nested and not self.in_pod

    @property
    def started_at(self) -> float:
        """The process's start time on the wall clock, to compare with the times of files."""
        ticks = int("".join(self._stat()[19:20]) or 0)
        booted = time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
        return booted + ticks / os.sysconf("SC_CLK_TCK")

    @property
    def allowed_cpus(self) -> CpuSet:
        return CpuSet.parse(self._status("Cpus_allowed_list"))

    def file(self, path: str | Path) -> Path:
        """Return where we can open what this process calls `path`, even from inside a pod."""
        if not os.path.isabs(path):
            return self.directory / "cwd" / path
        with suppress(OSError):  # only root may look
            if not (self.directory / "ns/mnt").samefile(PROCFS / "self/ns/mnt"):
                # /var/run is a link to /run, which would lead back into our own root.
                direct = re.sub(r"^/var/run/", "/run/", str(path))
                return self.directory / "root" / os.path.relpath(direct, "/")
        return Path(path)

    def _read(self, name: str) -> str:
        return read_text(self.directory / name) or ""

    def _stat(self) -> list[str]:
        """Return the fields of `stat` after the process's name, which may hold any character."""
        return self._read("stat").rpartition(")")[2].split()

    def _status(self, key: str) -> str:
        found = re.search(rf"^{key}:\t(.*)$", self._read("status"), re.MULTILINE)
        return found[1] if found else ""


def processes(procfs: Path) -> Iterator[Process]:
    try:
        pids = sorted(int(name) for name in os.listdir(procfs) if name.isdecimal())
    except OSError:
        return
    yield from (Process(procfs / str(pid)) for pid in pids)


def services(procfs: Path, names: str) -> Iterator[Process]:
    """Yield the node's services whose name matches the pattern `names`, lowest pid first."""
    return (p for p in processes(procfs) if re.fullmatch(names, p.name) and p.is_node_service)


def listener(procfs: Path, path: Path) -> Process | None:
    """Return the process that listens on a Unix socket, or None if we cannot connect.

    The process has no name if it is outside our PID namespace.
    """
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.settimeout(2)
        probe.connect(str(path))
        # The first field of the credentials is the pid.
        return Process(procfs / str(probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED)))
    return None


def init(procfs: Path) -> Process:
    return Process(procfs / "1")
