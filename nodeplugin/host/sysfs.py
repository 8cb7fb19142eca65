"""Reads the machine's CPU topology from sysfs."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.errors import BadInputError
from nodeplugin.text import quote
from nodeplugin.topology import Machine

CPU_DIR = "devices/system/cpu"
NODE_DIR = "devices/system/node"


def read_text(path: Path) -> str | None:
    try:
        return path.read_bytes().decode(errors="replace").strip(" \n\0")
    except OSError:
        return None


def read_cpus(directory: Path, lists: Iterable[str], masks: Iterable[str] = ()) -> CpuSet | None:
    """Read CPUs from the first of these files that exists, or return None if none does.

    Kernels differ in the names that they offer, and in whether a file holds a list or a mask.
    """
    for files, parse in ((lists, CpuSet.parse), (masks, CpuSet.parse_mask)):
        for name in files:
            text = read_text(directory / name)
            if text is None or text == "(null)":  # nohz_full, when it is not in use
                continue
            try:
                return parse(text)
            except BadInputError as error:
                raise BadInputError(f"{directory / name}: {error}") from None
    return None


def read_online(sysfs: Path) -> CpuSet:
    root = sysfs / CPU_DIR
    if online := read_cpus(root, ["online"]):
        return online
    cpus = _numbered(root, "cpu")
    online = CpuSet.of(cpu for cpu, path in cpus.items() if read_text(path / "online") != "0")
    return online - (read_cpus(root, ["offline"]) or NO_CPUS)


def read_machine(sysfs: Path) -> Machine:
    root = sysfs / CPU_DIR
    online = read_online(sysfs)
    if not online:
        raise BadInputError(
            f"no CPUs under {quote(root, 4096)}; --sysfs takes the directory that holds devices/"
        )
    nodes = _numbered(sysfs / NODE_DIR, "node")
    present = read_cpus(root, ["present"]) or CpuSet.of(_numbered(root, "cpu"))
    return Machine(
        online=online,
        sockets=_read_sockets(root, online),
        numa={
            node: (read_cpus(path, ["cpulist"], ["cpumap"]) or NO_CPUS) & online
            for node, path in nodes.items()
        },
        l3=_groups(online, lambda cpu: _cache_siblings(root, cpu, "3")),
        cores=_groups(online, lambda cpu: _core_siblings(root, cpu)),
        distances=_read_distances(nodes),
        offline=present - online,
        isolated=read_cpus(root, ["isolated"]) or NO_CPUS,
        nohz_full=read_cpus(root, ["nohz_full"]) or NO_CPUS,
    )


def read_efficient_cpus(sysfs: Path, machine: Machine) -> CpuSet:
    """Return the efficiency cores' CPUs on a hybrid machine, or none if all cores are alike."""
    root = sysfs / CPU_DIR
    found = (
        read_cpus(sysfs / "devices/cpu_atom", ["cpus"])
        or _low_capacity(root, machine.online)
        or _clustered(root, machine)
    ) & machine.online
    return NO_CPUS if found == machine.online else found


def _low_capacity(root: Path, online: CpuSet) -> CpuSet:
    texts = {cpu: read_text(root / f"cpu{cpu}/cpu_capacity") or "" for cpu in online}
    capacity = {cpu: int(text) for cpu, text in texts.items() if text.isdecimal()}
    # Cores of one kind differ by a few percent, as some of them boost higher.
    threshold = 0.8 * max(capacity.values(), default=0)
    return CpuSet.of(cpu for cpu, value in capacity.items() if value < threshold)


def _clustered(root: Path, machine: Machine) -> CpuSet:
    """Find Intel's efficiency cores by their L2 cache, which four of them share.

    A performance core has an L2 cache of its own.
    """
    caches = ((core, _cache_siblings(root, core.first, "2")) for core in machine.cores)
    return CpuSet.union(
        core for core, cache in caches if cache and len(core) == 1 and len(cache) >= 4
    )


def _numbered(directory: Path, prefix: str) -> dict[int, Path]:
    found = ((re.fullmatch(prefix + "([0-9]{1,4})", p.name), p) for p in directory.glob("*"))
    return dict(sorted((int(match[1]), path) for match, path in found if match))


def _groups(online: CpuSet, siblings: Callable[[int], CpuSet | None]) -> tuple[CpuSet, ...]:
    """Split the online CPUs into disjoint groups of siblings, ordered by their first CPU."""
    groups = []
    left = online
    for cpu in online:
        if cpu in left and (found := siblings(cpu)):
            groups.append(found & left | CpuSet.of([cpu]))
            left -= groups[-1]
    return tuple(sorted(groups, key=lambda group: group.first))


def _core_siblings(root: Path, cpu: int) -> CpuSet:
    lists, masks = ["core_cpus_list", "thread_siblings_list"], ["core_cpus", "thread_siblings"]
    return read_cpus(root / f"cpu{cpu}/topology", lists, masks) or CpuSet.of([cpu])


def _cache_siblings(root: Path, cpu: int, level: str) -> CpuSet | None:
    for cache in _numbered(root / f"cpu{cpu}/cache", "index").values():
        if read_text(cache / "level") == level and read_text(cache / "type") != "Instruction":
            return read_cpus(cache, ["shared_cpu_list"], ["shared_cpu_map"])
    return None


def _read_sockets(root: Path, online: CpuSet) -> dict[int, CpuSet]:
    package: dict[int, int] = {}
    for cpu in online:
        text = read_text(root / f"cpu{cpu}/topology/physical_package_id") or ""
        package[cpu] = int(text) if text.isdecimal() else -1

    def siblings(cpu: int) -> CpuSet:
        lists = ["package_cpus_list", "core_siblings_list"]
        listed = read_cpus(root / f"cpu{cpu}/topology", lists, ["package_cpus", "core_siblings"])
        return listed or CpuSet.of(other for other in online if package[other] == package[cpu])

    # Package ids can be -1 or arbitrary, so they only give the order, which outlasts hotplug.
    return dict(enumerate(sorted(_groups(online, siblings), key=lambda s: package[s.first])))


def _read_distances(nodes: dict[int, Path]) -> dict[tuple[int, int], int]:
    distances: dict[tuple[int, int], int] = {}
    for node, path in nodes.items():
        row = (read_text(path / "distance") or "").split()
        if len(row) == len(nodes) and all(word.isdecimal() for word in row):
            distances |= {(node, other): int(word) for other, word in zip(nodes, row, strict=True)}
    return distances
