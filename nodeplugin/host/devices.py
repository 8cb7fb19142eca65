"""Finds the NUMA nodes behind a PCI address, a device node, a mount or a network interface."""

import json
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from nodeplugin.errors import OperationError
from nodeplugin.host.sysfs import read_text
from nodeplugin.text import shorten

UNKNOWN_NODE = -1
_NETNS_SECONDS = 60
_MAX_DEPTH = 16


class DeviceNode(NamedTuple):
    path: str  # in the container
    block: bool
    number: str  # MAJOR:MINOR


class Devices:
    """Looks up hardware in sysfs.

    Each lookup returns the NUMA nodes of the hardware that it found, or an empty set. Any lookup
    may block.
    """

    def __init__(self, sysfs: Path, mountinfo: Path | None = None) -> None:
        self._sysfs = sysfs
        # Process 1 has the host's mounts even when we run in a pod.
        self._mountinfo = mountinfo or Path("/proc/1/mountinfo")

    def pci(self, address: str) -> set[int]:
        address = address.lower() if address.count(":") == 2 else f"0000:{address.lower()}"
        if not re.fullmatch(r"[0-9a-f:]{1,16}\.[0-7]", address):
            return set()
        return self._nodes([self._sysfs / "bus/pci/devices" / address])

    def by_id(self, name: str) -> set[int]:
        """Look up a PCI address, or a name on another bus, such as a subfunction's or a UUID."""
        if not re.fullmatch(r"\w[\w:.-]{0,254}", name, re.ASCII):
            return set()
        return self.pci(name) or self._nodes(self._sysfs.glob(f"bus/*/devices/{name}"))

    def resource(self, name: str, env: Mapping[str, str], nodes: Sequence[DeviceNode]) -> set[int]:
        """Look up the devices that a device plugin gave a container for the resource `name`.

        A plugin names them in a PCIDEVICE_ variable, or else hands over only device nodes.
        """
        wanted = _variable_form(f"PCIDEVICE_{name}")
        for key, ids in env.items():
            if _variable_form(key) == wanted:
                return {node for each in ids.split(",")[:64] for node in self.by_id(each.strip())}
        return self._nodes(path for node in nodes for path in self._behind_device_node(node))

    def volume(self, path: str, mounts: Mapping[str, str], nodes: Sequence[DeviceNode]) -> set[int]:
        """Look up the disks behind a path in a container.

        `mounts` maps destinations in the container to sources on the host.
        """
        wanted = PurePosixPath(path)
        if raw := [node for node in nodes if PurePosixPath(node.path) == wanted]:
            return self._nodes(self._behind_device_node(raw[0]))
        destination = _deepest(wanted, mounts)
        if destination is None:
            return set()
        source = PurePosixPath(mounts[destination]) / wanted.relative_to(destination)
        return self._nodes(self._behind_mount(source))

    def nic(self, name: str, netns: str | None) -> set[int]:
        """Look up the pod's network interface of this name, or else the host's."""
        interfaces = self._sysfs / "class/net"
        link = _describe_link(netns, name) if netns else None
        if link is None:
            return self._nodes([interfaces / name])
        if "device" in link:
            return self._nodes([self._sysfs / f"bus/{link['bus']}/devices/{link['device']}"])
        index = str(link.get("host_index"))
        return self._nodes(p for p in interfaces.glob("*") if read_text(p / "ifindex") == index)

    def _behind_device_node(self, node: DeviceNode) -> Iterable[Path]:
        if group := re.fullmatch(r"/dev/vfio/(?:noiommu-)?([0-9]{1,10})", node.path):
            return (self._sysfs / f"kernel/iommu_groups/{group[1]}/devices").glob("*")
        return [self._sysfs / "dev" / ("block" if node.block else "char") / node.number]

    def _behind_mount(self, source: PurePosixPath) -> Iterable[Path]:
        """Return the sysfs paths of the block devices that hold a path on the host.

        This reads the mount table, because stat hangs on a dead network file system.
        """
        rows = (line.split(" ") for line in (read_text(self._mountinfo) or "").split("\n"))
        table = {_unescape(row[4]): row for row in rows if len(row) > 9}  # the top mount is last
        point = _deepest(source, table)
        if point is None:
            return []
        number, device = table[point][2], table[point][-2]
        if not number.startswith("0:"):
            return [self._sysfs / "dev/block" / number]
        # btrfs reports a made-up number, which leaves the name of its device.
        name = device.rpartition("/")[2] if device.startswith("/dev/") else None
        disks = (self._sysfs / "class/block").glob("*")
        return [disk for disk in disks if name and name in (disk.name, read_text(disk / "dm/name"))]

    def _nodes(self, paths: Iterable[Path], depth: int = 0) -> set[int]:
        nodes: set[int] = set()
        for link in paths:
            if depth > _MAX_DEPTH or not link.exists():
                continue
            path = link.resolve()
            if (path / "partition").exists():
                path = path.parent
            below = [*path.glob("slaves/*"), *path.glob("lower_*")]  # LVM and md; VLANs and bonds
            if path.parent.name.startswith("nvme-subsys"):  # a multipath disk and its controllers
                below += [p for p in path.parent.glob("nvme[0-9]*") if p.is_symlink()]
            nodes |= self._nodes(below, depth + 1) if below else _own_node(path)
        return nodes


def _own_node(device: Path) -> set[int]:
    if (device / "device").is_symlink():
        device = (device / "device").resolve()
    texts = [text for path in (device, *device.parents) if (text := read_text(path / "numa_node"))]
    return {int(texts[0]) if texts[0].isdecimal() else UNKNOWN_NODE} if texts else set()


def _deepest(path: PurePosixPath, directories: Iterable[str]) -> str | None:
    above = (directory for directory in directories if path.is_relative_to(directory))
    return max(above, key=len, default=None)


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), field)


def _variable_form(name: str) -> str:
    return re.sub(r"[^A-Z0-9]", "_", name.upper())


def _describe_link(netns: str, name: str) -> dict[str, object] | None:
    """Ask `netns_link.py` what is behind an interface in a pod's network namespace.

    It runs as a child process, as pyroute2 would add a third to the daemon's memory.
    """
    command = [sys.executable, "-P", str(Path(__file__).with_name("netns_link.py")), netns, name]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_NETNS_SECONDS)
    except subprocess.TimeoutExpired:
        raise _cannot_look(netns, f"no answer in {_NETNS_SECONDS} s") from None
    except OSError as error:
        raise _cannot_look(netns, error) from None
    if done.returncode:
        raise _cannot_look(netns, done.stderr.strip().rpartition("\n")[2])
    link: dict[str, object] | None = json.loads(done.stdout)
    return link


def _cannot_look(netns: str, cause: object) -> OperationError:
    return OperationError(f"cannot look into {shorten(netns)}: {shorten(cause, 200)}")
