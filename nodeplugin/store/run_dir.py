"""The run directory: tickets, budgets and grant records. It lasts until the next boot."""

import contextlib
import fcntl
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from nodeplugin import names
from nodeplugin.cpuset import CpuSet
from nodeplugin.errors import OperationError
from nodeplugin.host.files import (
    DamagedFileError,
    encode_record,
    peek_record,
    read_file,
    read_record,
    replace_file,
)
from nodeplugin.placement.grant import Grant

TICKET = re.compile(rf"{names.RESOURCE_NAME}/[0-9]{{1,7}}")
_LIVE_FILES = ("exclusive", "pool", "shared")  # `shared` is last, as workloads watch that one


class _GrantRecord(Struct):
    version: Literal[1]
    grant: Grant

    def __post_init__(self) -> None:
        if not TICKET.fullmatch(self.grant.site.ticket):  # it becomes part of a path
            raise ValueError("its ticket is not RESOURCE/ID")


class Offer(Struct, frozen=True):
    """What the kubelet has been offered in this boot."""

    version: Literal[1]
    tickets: int
    cpus: CpuSet


class RunDir:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve()  # runtimes report a mount's source with its links resolved
        self.tickets = f"{self.path}/tickets/"
        self.budgets = f"{self.path}/budget/"
        self._grants = self.path / "grants"
        self._grants.mkdir(parents=True, exist_ok=True)
        self._lock = os.open(self.path / "lock", os.O_RDWR | os.O_CREAT, 0o600)

    def try_lock(self) -> bool:
        """Held until the process ends."""
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def ticket_directory(self, resource: str, devices: Sequence[int]) -> Path:
        return Path(self.tickets, resource, str(min(devices)))

    def budget_directory(self, devices: Sequence[int]) -> Path:
        return Path(self.budgets, str(len(devices)))

    def why_unwritable(self) -> str | None:
        try:
            replace_file(self.path, ".probe", b"\n")
            os.unlink(self.path / ".probe")
        except OSError as error:
            return f"cannot write in {self.path}: {error.strerror}"
        return None

    def publish(self, grant: Grant) -> None:
        """Bring the files that the container sees up to date."""
        directory = self.tickets + grant.site.ticket
        values = (grant.request.exclusive, grant.pool, grant.shared)
        for name, value in zip(_LIVE_FILES, values, strict=True):
            data = f"{value}\n".encode()
            with contextlib.suppress(FileNotFoundError):
                if read_file(f"{directory}/{name}") == data:
                    continue
            try:
                replace_file(directory, name, data)
            except FileNotFoundError:
                os.makedirs(directory, exist_ok=True)
                replace_file(directory, name, data)

    def is_published(self, ticket: str) -> bool:
        return os.access(f"{self.tickets}{ticket}/{_LIVE_FILES[-1]}", os.F_OK)

    def clear(self, ticket: str) -> None:
        """The directory stays: the ticket's next container may have it mounted already."""
        for name in _LIVE_FILES:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{self.tickets}{ticket}/{name}")

    def used_tickets(self) -> list[str]:
        files = Path(self.tickets).glob(f"*/*/*/{_LIVE_FILES[0]}")
        return [str(file.parent).removeprefix(self.tickets) for file in files]

    def save_grant(self, grant: Grant) -> None:
        replace_file(self._grants, _record_name(grant.id), encode_record(_GrantRecord(1, grant)))

    def remove_grant(self, container_id: str) -> None:
        (self._grants / _record_name(container_id)).unlink(missing_ok=True)

    def load_grants(self, on_damage: Callable[[str], None]) -> list[Grant]:
        """Oldest first."""
        for half_written in self._grants.glob(".*.new"):
            half_written.unlink()
        grants = []
        for path in self._grants.glob("*.json"):
            try:
                if record := read_record(path, _GrantRecord):
                    grants.append(record.grant)
            except DamagedFileError as error:
                on_damage(str(error))
        return sorted(grants, key=lambda grant: grant.granted_at)

    def save_offer(self, offer: Offer) -> None:
        replace_file(self.path, "offer.json", encode_record(offer))


def peek_grants(run_dir: Path) -> list[Grant] | None:
    """For a reader that must leave the records as they are. None if no daemon has run here."""
    if not os.access(run_dir / "grants", os.R_OK):
        return None
    try:
        records = [peek_record(path, _GrantRecord) for path in run_dir.glob("grants/*.json")]
    except DamagedFileError as error:
        raise OperationError(f"{error}; start the daemon") from None
    grants = (record.grant for record in records if record)  # a container may have just ended
    return sorted(grants, key=lambda grant: grant.request.name)


def load_offer(run_dir: Path) -> Offer | None:
    return read_record(run_dir / "offer.json", Offer)


def _record_name(container_id: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", lambda char: f"%{ord(char[0]):x};", container_id) + ".json"
