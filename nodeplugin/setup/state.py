"""Reads the parts of a node that `setup` changes into a value, and writes their files back."""

import contextlib
import errno
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from msgspec import Struct

# The stages run in this order. The daemon is up before the kubelet comes back.
Stage = Literal["runtime", "host", "daemon", "kubelet"]
STAGES: tuple[Stage, ...] = ("runtime", "host", "daemon", "kubelet")


class File(Struct, frozen=True):
    data: bytes  # the content, or a link's target
    is_link: bool = False
    mode: int = 0o644
    owner: tuple[int, int] = (0, 0)


class Part(Struct, frozen=True):
    files: dict[str, File | None] = {}  # None means that the file is absent
    knobs: dict[str, str] = {}  # the kernel's files
    directories: list[str] = []  # the files' directories that did not exist

    def over(self, other: "Part") -> "Part":
        directories = sorted({*self.directories, *other.directories})
        return Part(other.files | self.files, other.knobs | self.knobs, directories)


State = dict[Stage, Part]


def is_interrupt(knob: str) -> bool:
    return "/irq/" in knob


def read_file(path: str) -> File | None:
    try:
        status = os.lstat(path)
    except FileNotFoundError:
        return None
    if stat.S_ISLNK(status.st_mode):
        return File(os.fsencode(os.readlink(path)), is_link=True)
    owner = status.st_uid, status.st_gid
    return File(Path(path).read_bytes(), False, stat.S_IMODE(status.st_mode), owner)


def read_part(files: Iterable[str], knobs: Iterable[str]) -> Part:
    found = {path: read_file(path) for path in files}
    above = {str(each) for path in found for each in Path(path).parents if not each.exists()}
    values = {}
    for path in knobs:
        with contextlib.suppress(OSError):  # an interrupt goes with its device
            values[path] = Path(path).read_text().strip()
    return Part(found, values, sorted(above))


def differing(part: Part) -> dict[str, File | None]:
    return {path: file for path, file in part.files.items() if read_file(path) != file}


def write_files(part: Part) -> None:
    for name, file in differing(part).items():
        _write(Path(name), file)
    for name in part.files:  # a killed run may have left temporary files
        _temporary(Path(name)).unlink(missing_ok=True)
    for directory in sorted(part.directories, reverse=True):
        with contextlib.suppress(OSError):  # somebody else has put a file there
            os.rmdir(directory)
    sync_directories(map(Path, part.files))


def sync_directories(files: Iterable[Path]) -> None:
    """Make the creation or removal of these files, and of their directories, outlast a power cut.

    os.sync() would wait for every file system, and so for ever on a dead NFS mount.
    """
    for directory in {above for file in files for above in file.parents if above.is_dir()}:
        descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            # A read-only file system, such as a squashfs root, has nothing to sync.
            if error.errno not in (errno.EINVAL, errno.EROFS):
                raise
        finally:
            os.close(descriptor)


def _write(path: Path, file: File | None) -> None:
    if file is None:
        path.unlink()
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = _temporary(path)
    temporary.unlink(missing_ok=True)
    if file.is_link:
        temporary.symlink_to(os.fsdecode(file.data))
    else:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as opened:
            opened.write(file.data)
            opened.flush()
            os.fchown(opened.fileno(), *file.owner)
            os.fchmod(opened.fileno(), file.mode)
            os.fsync(opened.fileno())
    temporary.replace(path)


def _temporary(path: Path) -> Path:
    """Return the path at which a file is written before it is renamed into place.

    For a drop-in that is outside its `.d` directory, as CRI-O reads every file inside.
    """
    directory = path.parent.parent if path.parent.suffix == ".d" else path.parent
    return directory / f".{path.name}.nodeplugin-new"
