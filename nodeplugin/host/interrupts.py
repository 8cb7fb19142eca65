"""Reads the kernel's interrupts: where each may fire, and which device it belongs to."""

import os
import re
import stat
from pathlib import Path

from nodeplugin.cpuset import MAX_LIST_LENGTH, NO_CPUS, CpuSet
from nodeplugin.host.files import read_file
from nodeplugin.host.sysfs import read_cpus, read_text

# The kernel places these interrupts itself. Only recent kernels say so, by a read-only mask.
_UNMOVABLE = re.compile(r"timer|cascade|nvme[0-9]+q[1-9][0-9]*|virtio[0-9]+-req.*")


class Interrupts:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.default_file = directory / "default_smp_affinity"

    def numbers(self) -> list[int]:
        """List the interrupts' numbers in order. Raises OSError."""
        return sorted(int(name) for name in os.listdir(self.directory) if name.isdecimal())

    def raw_masks(self) -> dict[int, bytes]:
        """Read every interrupt's mask, unparsed.

        Raises OSError. This runs often, so it makes as few system calls as it can.
        """
        masks, directory = {}, os.open(self.directory, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for name in filter(str.isdecimal, os.listdir(directory)):
                try:
                    file = os.open(f"{name}/smp_affinity_list", os.O_RDONLY, dir_fd=directory)
                except FileNotFoundError:
                    continue
                try:
                    masks[int(name)] = os.read(file, MAX_LIST_LENGTH)
                finally:
                    os.close(file)
        finally:
            os.close(directory)
        return masks

    def mask_file(self, number: int) -> str:
        return f"{self.directory}/{number}/smp_affinity_list"

    def mask(self, number: int) -> CpuSet:
        """Return the CPUs on which an interrupt may fire, or none if the interrupt is gone."""
        return read_cpus(self.directory / str(number), ["smp_affinity_list"]) or NO_CPUS

    def effective(self, number: int) -> CpuSet:
        """Return the CPUs on which an interrupt really fires.

        After a change of its mask, these follow only when it next fires.
        """
        return read_cpus(self.directory / str(number), ["effective_affinity_list"]) or NO_CPUS

    def numa_node(self, number: int) -> int:
        text = read_text(self.directory / f"{number}/node") or ""
        return int(text) if text.isdecimal() else -1

    def is_writable(self, number: int) -> bool:
        """Tell whether the mode of an interrupt's mask file allows writing. Raises OSError."""
        return bool(os.stat(self.mask_file(number)).st_mode & stat.S_IWUSR)

    def movable_handler(self, number: int) -> str | None:
        """Name an interrupt's first handler, or return None if it is unused or cannot be moved.

        This only reads, so the kernel may still refuse a move.
        """
        try:
            paths = (self.directory / str(number)).iterdir()
            first = min((path.name for path in paths if path.is_dir()), default="")
            movable = first and self.is_writable(number) and not _UNMOVABLE.fullmatch(first)
        except FileNotFoundError:
            return None
        return first if movable else None


def read_identity(sysfs: Path, number: int) -> tuple[str, ...]:
    """Return an interrupt's chip, its number on that chip, and its handlers.

    Raises OSError. An unused interrupt has no handlers.
    """
    files = (f"{sysfs}/kernel/irq/{number}/{name}" for name in ("chip_name", "hwirq", "actions"))
    return tuple(read_file(file).decode(errors="replace").strip() for file in files)


def mask_like(cpus: CpuSet, model: str) -> str:
    """Format CPUs as a hexadecimal mask as wide as `model`. The kernel refuses an extra word."""
    width = len(model.replace(",", ""))
    digits = f"{sum(1 << cpu for cpu in cpus):0{width}x}"
    return ",".join(reversed([digits[max(end - 8, 0) : end] for end in range(len(digits), 0, -8)]))
