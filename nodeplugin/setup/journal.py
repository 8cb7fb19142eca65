"""Records what `setup` has replaced and how far it has got. Each step is saved before it starts."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct, structs

from nodeplugin.errors import OperationError
from nodeplugin.host.files import replace_file
from nodeplugin.host.procfs import PROCFS
from nodeplugin.host.sysfs import read_text
from nodeplugin.setup.state import File, Stage, State, is_interrupt, sync_directories
from nodeplugin.store import versioned

DIRECTORY = Path("/var/lib/nodeplugin-setup")
_NAME = "journal.json"


class Services(Struct, frozen=True):
    """The node's units and paths. They are saved, as a kubelet that fails cannot be asked."""

    kubelet: str
    kubelet_root: str
    runtime: str = ""
    cri_socket: str = ""


class Unfinished(Struct):
    before: State
    begun: list[Stage] = []
    stopped_kubelet: bool = False


class Record(Struct):
    services: Services
    boot: str  # the id of the boot in which the kernel's values were read
    version: Literal[1] = 1
    original: State = {}  # from before the first run
    written: dict[str, File | None] = {}  # also by the stages that an unfinished run has begun
    unfinished: Unfinished | None = None


def boot_id() -> str:
    return read_text(PROCFS / "sys/kernel/random/boot_id") or ""


def for_this_run(record: Record | None, services: Services) -> Record:
    """Return the saved record brought up to date for this run, or a new one if there is none.

    After a reboot the saved interrupt masks are dropped, as a number may now be another device's.
    """
    if record is None:
        return Record(services, boot_id())
    record.services = structs.replace(services, runtime=services.runtime or record.services.runtime)
    if record.boot != boot_id() and (host := record.original.get("host")):
        knobs = {path: value for path, value in host.knobs.items() if not is_interrupt(path)}
        record.original["host"] = structs.replace(host, knobs=knobs)
    record.boot = boot_id()
    return record


class SetupJournal:
    def __init__(self, directory: Path = DIRECTORY) -> None:
        self.directory = directory

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs of `setup` out.

        The lock is on the parent directory, as the journal's own comes and goes.
        """
        descriptor = os.open(self.directory.parent, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise OperationError("another nodeplugin setup runs; wait for it") from None
            yield
        finally:
            os.close(descriptor)

    def load(self) -> Record | None:
        try:
            return versioned.read(self.directory / _NAME, Record)
        except versioned.UnreadableFileError as error:
            raise OperationError(
                f"{error}. It holds what setup replaced: use the release that wrote it, or move "
                "it away to take the node as it is"
            ) from None

    def save(self, record: Record) -> None:
        if record.original or record.unfinished:
            self.directory.mkdir(mode=0o700, exist_ok=True)  # a runtime's config can hold a token
            replace_file(self.directory, _NAME, versioned.encode(record), sync=True)
        else:
            for name in (_NAME, f".{_NAME}.new"):
                (self.directory / name).unlink(missing_ok=True)
            with suppress(OSError):  # it still holds copies of edited files
                self.directory.rmdir()
        sync_directories([self.directory / _NAME])

    def copy_path(self, path: str, file: File) -> Path:
        """Return where the copy of an edited file is, or would be."""
        copy = self.directory / "kept" / path.lstrip("/")
        while copy.exists() and copy.read_bytes() != file.data:
            copy = copy.with_name(f"{copy.name}~")
        return copy

    def keep_copy(self, path: str, file: File) -> Path:
        copy = self.copy_path(path, file)
        copy.parent.mkdir(parents=True, exist_ok=True)
        replace_file(copy.parent, copy.name, file.data, sync=True)
        sync_directories([copy])
        return copy
