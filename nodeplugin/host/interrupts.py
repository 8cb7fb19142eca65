"""The kernel's interrupts: where each may fire, and what it belongs to."""

import os
import re
import stat
from pathlib import Path

from nodeplugin.cpuset import MAX_LIST_LENGTH, NO_CPUS, CpuSet
from nodeplugin.host.files import read_file
from nodeplugin.host.sysfs import read_cpus, read_text

# The kernel places these itself. Only recent ones say so, by making the mask read-only.
_UNMOVABLE = re.compile(r"timer|cascade|nvme[0-9]+q[1-9][0-9]*|virtio[0-9]+-req.*")


class Interrupts:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.default_file = directory / "default_smp_affinity"

    def numbers(self) -> list[int]:
        """Raises OSError."""
        return sorted(int(name) for name in os.listdir(self.directory) if name.isdecimal())

    def raw_masks(self) -> dict[int, bytes]:
        """Of all, unparsed and with the fewest calls, as this is done often. Raises OSError."""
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
        """Empty when it is gone."""
        return read_cpus(self.directory / str(number), ["smp_affinity_list"]) or NO_CPUS

    def effective(self, number: int) -> CpuSet:
        """It follows a new mask only with the next interrupt."""
        return read_cpus(self.directory / str(number), ["effective_affinity_list"]) or NO_CPUS

    def numa_node(self, number: int) -> int:
        text = read_text(self.directory / f"{number}/node") or ""
        return int(text) if text.isdecimal() else -1

    def is_writable(self, number: int) -> bool:
        """Raises OSError."""
        return bool(os.stat(self.mask_file(number)).st_mode & stat.S_IWUSR)

    def movable_handler(self, number: int) -> str | None:
        """The name of one that is in use and that we could move, as far as reading can tell."""
        try:
            paths = (self.directory / str(number)).iterdir()
            first = min((path.name for path in paths if path.is_dir()), default="")
            movable = first and self.is_writable(number) and not _UNMOVABLE.fullmatch(first)
        except FileNotFoundError:
            return None
        return first if movable else None


def read_identity(sysfs: Path, number: int) -> tuple[str, ...]:
    """Its chip, its number there, and its handlers, of which an unused one has none.

    Raises OSError.
    """
    files = (f"{sysfs}/kernel/irq/{number}/{name}" for name in ("chip_name", "hwirq", "actions"))
    return tuple(read_file(file).decode(errors="replace").strip() for file in files)


def mask_like(cpus: CpuSet, model: str) -> str:
    """In hexadecimal, and as wide as `model`: the kernel refuses a word too many."""
    width = len(model.replace(",", ""))
    digits = f"{sum(1 << cpu for cpu in cpus):0{width}x}"
    return ",".join(reversed([digits[max(end - 8, 0) : end] for end in range(len(digits), 0, -8)]))
