"""The run directory: tickets, budgets and records. It lasts until the next boot."""

import contextlib
import fcntl
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from nodeplugin import names
from nodeplugin.errors import OperationError
from nodeplugin.host.files import (
    read_file,
    replace_file,
    write_in_place,
)
from nodeplugin.placement.grant import CLAIM, Grant
from nodeplugin.store import versioned
from nodeplugin.store.records import (
    ClaimGrantRecord,
    Counted,
    Disowning,
    Grace,
    GrantRecord,
    Offer,
    Overwritten,
    Prepared,
    Quieting,
    Tuned,
)
from nodeplugin.store.thread_records import Masks, ThreadMode
from nodeplugin.store.versioned import Folder

_GRANTS, _CLAIM_GRANTS = names.GRANT_FOLDERS
_QUIETING, _THREAD_MODES, _MASKS, _PREPARED = "quieting", "thread-modes", "masks", "prepared"
_LIVE_FILES = ("exclusive", "pool", "shared")  # `shared` is last, as workloads watch that one
_PROBES = [f".probe{number}" for number in range(len(_LIVE_FILES) + 1)]


class RunDir:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()  # runtimes report a mount's source with its links resolved
        self.tickets = f"{self.path}/tickets/"
        self.budgets = f"{self.path}/budget/"
        self.claims = f"{self.path}/claims/"
        self.grants = Folder(self.path / _GRANTS, GrantRecord)
        self.claim_grants = Folder(self.path / _CLAIM_GRANTS, ClaimGrantRecord)
        self.prepared = Folder(self.path / _PREPARED, Prepared)
        self.moves = Folder(self.path / "moves", Grace)
        self.disowned = Folder(self.path / "disowned", Disowning)
        self.journal = Folder(self.path / "journal", Overwritten)
        self.counted = Folder(self.path / "counted", Counted)
        self.quieting = Folder(self.path / _QUIETING, Quieting)
        self.thread_modes = Folder(self.path / _THREAD_MODES, ThreadMode)
        self.masks = Folder(self.path / _MASKS, Masks)
        self.tuned = Folder(self.path / "tuned", Tuned)
        self._folders = [each.path for each in vars(self).values() if isinstance(each, Folder)]
        self._lock = self._open_lock()
        with contextlib.suppress(OSError):  # whoever gets the lock reports it
            self.grants.path.mkdir(exist_ok=True)

    def _open_lock(self) -> int:
        self.path.mkdir(parents=True, exist_ok=True)
        return os.open(self.path / "lock", os.O_RDWR | os.O_CREAT, 0o600)

    def try_lock(self) -> bool:
        """Take the lock if it is free, and say whether we have it.

        It is held until the process ends.

        If the lock file has been removed, a new one is made and locked.
        """
        if not _flock(self._lock):
            return False
        if self._lock_is_in_place():
            return True
        removed, self._lock = self._lock, self._open_lock()
        try:
            return _flock(self._lock)
        finally:
            os.close(removed)  # only now, or a daemon that waits on it could get ahead of us

    def wait_for_lock(self) -> None:
        """Block until `try_lock` is worth calling."""
        fcntl.flock(self._lock, fcntl.LOCK_EX)

    def unlock(self) -> None:
        """Release the lock before the process ends, so that the next daemon need not wait."""
        fcntl.flock(self._lock, fcntl.LOCK_UN)

    def _lock_is_in_place(self) -> bool:
        try:
            return os.path.samestat(os.stat(f"{self.path}/lock"), os.fstat(self._lock))
        except (FileNotFoundError, NotADirectoryError):
            return False

    def is_whole(self) -> bool:
        return self._lock_is_in_place() and all(map(os.path.isdir, self._folders))

    def make_folders(self) -> None:
        for folder in self._folders:
            folder.mkdir(exist_ok=True)

    def ticket_directory(self, resource: str, devices: Sequence[int]) -> Path:
        return Path(self.tickets, resource, str(min(devices)))

    def budget_directory(self, devices: Sequence[int]) -> Path:
        return Path(self.budgets, str(len(devices)))

    def directory(self, ticket: str) -> str:
        """Return the directory that holds the files which a container sees."""
        if ticket.startswith(CLAIM):
            return self.claims + ticket.removeprefix(CLAIM)
        return self.tickets + ticket

    def seems_writable(self) -> bool:
        """Say, without writing, whether a creation's files should fit."""
        try:
            disk = os.statvfs(self.grants.path)
        except OSError:
            return False
        # A file system with no limit on blocks or on files reports a total of 0.
        free = ((disk.f_bavail, disk.f_blocks), (disk.f_favail, disk.f_files))
        has_room = all(left >= 2 * len(_PROBES) for left, total in free if total)
        return has_room and os.access(f"{self.grants.path}/", os.W_OK)

    def why_unwritable(self) -> str | None:
        """Say why a creation could not write its files, or return None if it could.

        It tries as many files as a creation writes, since a disk can have room for fewer.
        """
        try:
            for name in _PROBES:
                replace_file(self.grants.path, name, b"\n")
        except OSError as error:
            return f"cannot write in {self.path}: {error.strerror}"
        finally:
            for name in _PROBES:
                with contextlib.suppress(OSError):
                    os.unlink(f"{self.grants.path}/{name}")
        return None

    def publish(self, grant: Grant, new: bool = False) -> None:
        """Bring the files that the container sees up to date.

        A `new` container cannot be reading them yet, which allows cheaper writes.
        """
        directory = self.directory(grant.site.ticket)
        values = (grant.request.exclusive, grant.pool, grant.shared)
        try:
            (_write_new if new else _write_changed)(directory, values)
        except FileNotFoundError:
            os.makedirs(directory, exist_ok=True)
            _write_changed(directory, values)

    def is_published(self, ticket: str) -> bool:
        return os.access(f"{self.directory(ticket)}/{_LIVE_FILES[-1]}", os.F_OK)

    def clear(self, ticket: str) -> None:
        """Remove a ticket's files.

        The directory stays, as the next container may have mounted it.
        """
        for name in _LIVE_FILES:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{self.directory(ticket)}/{name}")

    def used_tickets(self) -> list[str]:
        files = Path(self.tickets).glob(f"*/*/*/{_LIVE_FILES[0]}")
        return [str(file.parent).removeprefix(self.tickets) for file in files]

    def save_grant(self, grant: Grant) -> None:
        request = grant.request
        # These come first, so that no grant's record lacks them.
        if request.wishes.pin or request.wishes.knobs:
            self.quieting.save(grant.id, Quieting.of(grant))
        if request.auto or request.wishes.housekeeping:
            self.thread_modes.save(grant.id, ThreadMode.of(grant))
        if grant.site.seat:
            self.claim_grants.save(grant.id, ClaimGrantRecord.of(grant))
        else:
            self.grants.save(grant.id, GrantRecord.of(grant))

    def remove_grant(self, container_id: str) -> None:
        self.grants.remove(container_id)
        self.claim_grants.remove(container_id)
        self._remove_beside_grant(container_id)

    def _remove_beside_grant(self, container_id: str) -> None:
        for folder in (self.quieting, self.thread_modes, self.masks):
            folder.remove(container_id)

    def peek_grant(self, container_id: str) -> Grant | None:
        record = self.grants.peek(container_id) or self.claim_grants.peek(container_id)
        return record.value() if record else None

    def read_grants(self, on_unreadable: versioned.OnUnreadable) -> list[Grant]:
        """Return every recorded grant, oldest first."""
        grants = [record.value() for record in self.grants.load(on_unreadable)]
        grants += [record.value() for record in self.claim_grants.load(on_unreadable)]
        parts: list[Quieting | ThreadMode] = []
        parts += self.quieting.load(on_unreadable)
        parts += self.thread_modes.load(on_unreadable)
        named = {part.container_id for part in parts}
        named |= {masks.container_id for masks in self.masks.load(on_unreadable)}
        for orphan in named - {grant.id for grant in grants}:
            with contextlib.suppress(OSError):
                self._remove_beside_grant(orphan)
        return sorted(_whole(grants, parts), key=lambda grant: grant.granted_at)

    def save_offer(self, offer: Offer) -> None:
        versioned.save(self.path / "offer.json", offer)


def peek_grants(run_dir: Path) -> list[Grant] | None:
    """Read the grants without changing any file, or return None if no daemon has run here."""
    if not os.access(run_dir / _GRANTS, os.R_OK):
        return None
    try:
        records: list[GrantRecord | ClaimGrantRecord | None] = [
            *(versioned.read(path, GrantRecord) for path in run_dir.glob(f"{_GRANTS}/*.json")),
            *(versioned.read(p, ClaimGrantRecord) for p in run_dir.glob(f"{_CLAIM_GRANTS}/*.json")),
        ]
    except versioned.UnreadableFileError as error:
        raise OperationError(f"{error}; start the daemon") from None
    grants = (record.value() for record in records if record)  # a container may have just ended
    parts: list[Quieting | ThreadMode] = []
    parts += Folder(run_dir / _QUIETING, Quieting).peek_all()
    parts += Folder(run_dir / _THREAD_MODES, ThreadMode).peek_all()
    return sorted(_whole(grants, parts), key=lambda grant: grant.request.name)


def peek_prepared(run_dir: Path) -> Iterable[Prepared]:
    return Folder(run_dir / _PREPARED, Prepared).peek_all()


def peek_masks(run_dir: Path, container_id: str) -> Masks | None:
    return Folder(run_dir / _MASKS, Masks).peek(container_id)


def _whole(grants: Iterable[Grant], parts: Iterable[Quieting | ThreadMode]) -> Iterable[Grant]:
    """Add to each grant the parts of it that are stored in files of their own."""
    by_id = {grant.id: grant for grant in grants}
    for part in parts:
        if grant := by_id.get(part.container_id):
            by_id[grant.id] = part.added_to(grant)
    return by_id.values()


def load_offer(run_dir: Path) -> Offer | None:
    return versioned.load(run_dir / "offer.json", Offer)


def peek_offer(run_dir: Path) -> Offer | None:
    return versioned.peek(run_dir / "offer.json", Offer)


def _write_new(directory: str, values: tuple[object, ...]) -> None:
    """Write all three files. The last one appears by a rename, as it shows that all are there."""
    exclusive, pool, shared = _LIVE_FILES
    write_in_place(f"{directory}/{exclusive}", f"{values[0]}\n".encode())
    write_in_place(f"{directory}/{pool}", f"{values[1]}\n".encode())
    replace_file(directory, shared, f"{values[2]}\n".encode())


def _write_changed(directory: str, values: tuple[object, ...]) -> None:
    for name, value in zip(_LIVE_FILES, values, strict=True):
        data = f"{value}\n".encode()
        with contextlib.suppress(FileNotFoundError):
            if read_file(f"{directory}/{name}") == data:
                continue
        replace_file(directory, name, data)


def _flock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
