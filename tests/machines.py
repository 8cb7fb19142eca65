"""Machines for tests: generated ones, and the captures in ../shared when they are there."""

import errno
import functools
import os
import stat
import tarfile
import tempfile
import time
import uuid
from pathlib import Path

from nodeplugin.cpuset import CpuSet
from nodeplugin.topology import Machine

SHARED = Path(__file__).resolve().parents[2] / "shared"
CAPTURES = sorted(p.name.removesuffix(".tar.xz") for p in SHARED.glob("topologies/*.tar.xz"))
MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None  # far quicker for many small files
_unpacked = tempfile.TemporaryDirectory(prefix="nodeplugin-captures-", dir=MEMORY)

# This config has a pool on each NUMA node, both in the guest and on the default generated machine.
TWO_POOLS = {"sharedCpus": "2-3,10-11", "splitBy": "numa"}
UNALLOCATED = {"sharedCpus": "unallocated", "splitBy": "numa"}
cpus = CpuSet.parse


@functools.cache
def capture_sysfs(name):
    with tarfile.open(SHARED / f"topologies/{name}.tar.xz") as archive:
        archive.extraction_filter = getattr(tarfile, "tar_filter", None)
        archive.extractall(Path(_unpacked.name, name))
    return Path(_unpacked.name, name, "sys")


def build_machine(sockets=2, nodes=1, caches=1, cores=8, threads=1, interleaved=False):
    """Generate a machine, by default with CPUs 0-7 on one socket and 8-15 on the other.

    Each count is per unit of the level before it: `nodes` per socket, `caches` per node, and so on.
    """
    total = sockets * nodes * caches * cores

    def group(size):
        def ids(core):
            socket, rest = divmod(core, total // sockets)
            first = rest * sockets + socket if interleaved else core
            return CpuSet.of(first + thread * total for thread in range(threads))

        return [CpuSet.union(map(ids, range(at, at + size))) for at in range(0, total, size)]

    count = sockets * nodes
    return Machine(
        online=CpuSet.of(range(total * threads)),
        sockets=dict(enumerate(group(nodes * caches * cores))),
        numa=dict(enumerate(group(caches * cores))),
        l3=tuple(sorted(group(cores), key=lambda c: c.first)),
        cores=tuple(sorted(group(1), key=lambda c: c.first)),
        distances={
            (a, b): 10 if a == b else 12 if a // nodes == b // nodes else 21
            for a in range(count)
            for b in range(count)
        },
    )


def write(path, text):
    """Give a file this text and a newline in one step, as the kernel does with its own files.

    A reader never finds the file empty or half written. A symbolic link is followed, and a file
    that exists keeps its mode. The temporary file is made in the system's temporary directory
    where a rename can reach from there, so that no listing of the file's directory shows it.
    """
    target, mode = path, None
    try:
        if stat.S_ISLNK(os.lstat(path).st_mode):
            target = path.resolve()
        mode = stat.S_IMODE(os.stat(target).st_mode)
    except FileNotFoundError:
        target.parent.mkdir(parents=True, exist_ok=True)
    outside = MEMORY if MEMORY and str(target).startswith(MEMORY) else tempfile.gettempdir()
    try:
        _write_by_way_of(outside, target, text, mode)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        _write_by_way_of(target.parent, target, text, mode)
    return path


def _write_by_way_of(directory, target, text, mode, rename=os.rename):
    """Write a temporary file in `directory`, and rename it to `target`.

    `rename` is bound here, as some tests trap `os.rename` to count the product's calls.
    """
    temporary = f"{directory}/.nodeplugin-test-{uuid.uuid4().hex}"
    with open(temporary, "xb") as file:
        try:
            file.write(f"{text}\n".encode(errors="surrogateescape"))
            file.flush()
            if mode is not None:
                os.chmod(temporary, mode)
            rename(temporary, target)
        except BaseException:
            os.unlink(temporary)
            raise


def read_setting(path):
    """Read a stand-in for a kernel file that the daemon may be writing just now.

    The daemon writes such a file in place. That leaves a plain file empty for a moment, which a
    kernel's file never is, so this waits until the moment has passed.
    """
    deadline = time.monotonic() + 5
    while not (text := path.read_text()) and time.monotonic() < deadline:
        time.sleep(0.005)
    return text


def write_sysfs(root, machine=None, masks=False):
    """Lay a machine out as the kernel does; with `masks`, as kernels without the list files do."""
    machine = machine or build_machine()
    cpu_dir, node_dir = root / "devices/system/cpu", root / "devices/system/node"

    def write_cpus(directory, list_name, mask_name, group):
        if masks:
            digits = f"{sum(1 << cpu for cpu in group):0128x}"
            write(directory / mask_name, ",".join(digits[i : i + 8] for i in range(0, 128, 8)))
        else:
            write(directory / list_name, group)

    write(cpu_dir / "online", machine.online)
    write(cpu_dir / "present", machine.online | machine.offline)
    write(cpu_dir / "isolated", machine.isolated)
    write(cpu_dir / "nohz_full", machine.nohz_full)
    for index, socket in machine.sockets.items():
        for cpu in socket:
            topology = cpu_dir / f"cpu{cpu}/topology"
            write(topology / "physical_package_id", index)
            write_cpus(topology, "package_cpus_list", "core_siblings", socket)
    for core in machine.cores:
        for cpu in core:
            write_cpus(cpu_dir / f"cpu{cpu}/topology", "core_cpus_list", "thread_siblings", core)
    for cache in machine.l3:
        for cpu in cache:
            write(cpu_dir / f"cpu{cpu}/cache/index2/level", 3)
            write_cpus(
                cpu_dir / f"cpu{cpu}/cache/index2", "shared_cpu_list", "shared_cpu_map", cache
            )
    for node, group in machine.numa.items():
        write_cpus(node_dir / f"node{node}", "cpulist", "cpumap", group)
        row = (machine.distance(node, other) for other in sorted(machine.numa))
        write(node_dir / f"node{node}/distance", " ".join(map(str, row)))
    return root
