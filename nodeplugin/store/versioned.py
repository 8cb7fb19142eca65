"""Reading and writing versioned files. One that a newer release wrote is never touched."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

from msgspec import Struct

from nodeplugin.host.files import (
    DamagedFileError,
    encode_record,
    peek_record,
    read_record,
    replace_file,
)
from nodeplugin.store.records import VERSION

_Record = TypeVar("_Record")
_UNSAFE_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


class UnreadableFileError(DamagedFileError):
    def __init__(self, message: str, path: Path, newer: bool) -> None:
        super().__init__(message)
        self.path = path  # where it is now
        self.newer = newer


OnUnreadable = Callable[[UnreadableFileError], None]


class _AnyVersion(Struct):
    version: int


def load(path: Path, kind: type[_Record]) -> _Record | None:
    """None when there is no such file. A damaged one is set aside where that is possible."""
    with contextlib.suppress(DamagedFileError):
        return peek_record(path, kind)
    _refuse_if_newer(path)
    try:
        return read_record(path, kind)
    except DamagedFileError as error:
        now_at = path if os.path.lexists(path) else path.with_suffix(".damaged")
        raise UnreadableFileError(str(error), now_at, newer=False) from None


def peek(path: Path, kind: type[_Record]) -> _Record | None:
    """For a reader without the lock: None for a file that it cannot use, which stays as it is."""
    with contextlib.suppress(DamagedFileError):
        return peek_record(path, kind)
    return None


def save(path: Path, record: object, sync: bool = False) -> None:
    """Raises OSError, or UnreadableFileError for a newer file in its place."""
    _refuse_if_newer(path)
    replace_file(path.parent, path.name, encode_record(record), sync)


def _refuse_if_newer(path: Path) -> None:
    if (found := peek(path, _AnyVersion)) and found.version > VERSION:
        message = (
            f"{path} has format version {found.version}, from a newer release, and is left as it "
            "is; upgrade again, or move it away"
        )
        raise UnreadableFileError(message, path, newer=True)


class Folder(Generic[_Record]):
    """A record for each key. Only the holder of the lock writes, so one look finds newer files."""

    def __init__(self, path: Path, kind: type[_Record]) -> None:
        self.path, self._directory, self._kind = path, str(path), kind
        self._newer: set[str] = set()

    def load(self, on_unreadable: OnUnreadable) -> list[_Record]:
        for half_written in self.path.glob(".*"):
            with contextlib.suppress(OSError):
                half_written.unlink()
        records = []
        for path in self.path.glob("*.json"):
            try:
                if record := load(path, self._kind):
                    records.append(record)
            except UnreadableFileError as error:
                if error.newer:
                    self._newer.add(path.name)
                on_unreadable(error)
        return records

    def peek(self, key: str) -> _Record | None:
        return peek(self.path / _file_name(key), self._kind)

    def peek_all(self) -> Iterator[_Record]:
        return (found for path in self.path.glob("*.json") if (found := peek(path, self._kind)))

    def save(self, key: str, record: _Record) -> None:
        if (name := _file_name(key)) not in self._newer:
            replace_file(self._directory, name, encode_record(record))

    def remove(self, key: str) -> None:
        if (name := _file_name(key)) not in self._newer:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{self._directory}/{name}")


def _file_name(key: str) -> str:
    if not (key.isascii() and key.isalnum()):
        key = _UNSAFE_IN_A_NAME.sub(lambda char: f"%{ord(char[0]):x};", key)
    return f"{key}.json"
