"""Reads and writes our versioned JSON files. A file that a newer release wrote is never touched."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
from msgspec import Struct

from nodeplugin.cpuset import CpuSet
from nodeplugin.host.files import MAX_BYTES, read_file, replace_file
from nodeplugin.store.records import VERSION

_Record = TypeVar("_Record")
_UNSAFE_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_ENCODER = msgspec.json.Encoder(enc_hook=str)  # CpuSet is the only type that needs the hook


class UnreadableFileError(Exception):
    """A file of ours is damaged, or has a format that only a newer release knows."""

    def __init__(self, message: str, path: Path, newer: bool = False) -> None:
        super().__init__(message)
        self.path = path  # where it is now
        self.newer = newer


OnUnreadable = Callable[[UnreadableFileError], None]


class _AnyVersion(Struct):
    version: int


def encode(record: object) -> bytes:
    return _ENCODER.encode(record)


def read(path: Path, kind: type[_Record]) -> _Record | None:
    """Return the file's record, or None if there is no such file. Raises UnreadableFileError."""
    try:
        data = read_file(path)
        if len(data) > MAX_BYTES:
            raise ValueError("it is over 8 MiB")
        return msgspec.json.decode(data, type=kind, dec_hook=_decode_cpus)
    except FileNotFoundError:
        return None
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
        raise UnreadableFileError(f"cannot read {path} ({error})", path) from None


def _decode_cpus(_kind: type, value: object) -> CpuSet:
    if not isinstance(value, str):
        raise TypeError("expected a CPU list")
    return CpuSet.parse(value)


def load(path: Path, kind: type[_Record]) -> _Record | None:
    """Read a file as the holder of the lock, who sets a damaged one aside where it can."""
    try:
        return read(path, kind)
    except UnreadableFileError as error:
        _refuse_if_newer(path)
        aside = path.with_suffix(".damaged")
        try:
            path.replace(aside)
        except OSError:
            raise error from None
        raise UnreadableFileError(f"{error}; set it aside as {aside}", aside) from None


def peek(path: Path, kind: type[_Record]) -> _Record | None:
    """Read a file without the lock. One that cannot be used gives None, and stays as it is."""
    with contextlib.suppress(UnreadableFileError):
        return read(path, kind)
    return None


def save(path: Path, record: object, sync: bool = False) -> None:
    """Write a record.

    Raises OSError, or UnreadableFileError if a newer release's file is in its place.
    """
    _refuse_if_newer(path)
    replace_file(path.parent, path.name, encode(record), sync)


def _refuse_if_newer(path: Path) -> None:
    if (found := peek(path, _AnyVersion)) and found.version > VERSION:
        message = (
            f"{path} has format version {found.version}, from a newer release, and is left as it "
            "is; upgrade again, or move it away"
        )
        raise UnreadableFileError(message, path, newer=True)


class Folder(Generic[_Record]):
    """A directory with one record for each key.

    Only the daemon that holds the lock writes here, so one look at the start finds all the files of
    a newer release.
    """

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
            replace_file(self._directory, name, encode(record))

    def remove(self, key: str) -> None:
        if (name := _file_name(key)) not in self._newer:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{self._directory}/{name}")


def _file_name(key: str) -> str:
    if not (key.isascii() and key.isalnum()):
        key = _UNSAFE_IN_A_NAME.sub(lambda char: f"%{ord(char[0]):x};", key)
    return f"{key}.json"
