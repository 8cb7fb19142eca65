"""Reads and replaces small files whole. Nothing here waits on a pipe left in a file's place."""

import contextlib
import fcntl
import itertools
import os
from pathlib import Path

MAX_BYTES = 8 * 1024 * 1024
_WRITE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK


def file_identity(path: Path) -> tuple[int, int, int] | None:
    """Return a value that changes when the file is written or replaced, or None if it is absent.

    It follows symbolic links, so it also notices when a ConfigMap's link is swapped.
    """
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def read_file(path: str | Path) -> bytes:
    """Read a file, and stop a little past MAX_BYTES so that the caller can refuse a huge one."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        data = bytearray()
        while len(data) <= MAX_BYTES and (chunk := os.read(descriptor, 4096)):
            data += chunk
        return bytes(data)
    finally:
        os.close(descriptor)


def read_start(path: str) -> bytes:
    """Read the first few bytes of a file, with the fewest system calls."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.read(descriptor, 64)
    finally:
        os.close(descriptor)


def replace_file(directory: str | Path, name: str, data: bytes, sync: bool = False) -> None:
    """Put a file in place by a rename, so that no reader sees half of it.

    With `sync`, the file is on disk when this returns.
    """
    temporary, descriptor = _own_temporary(directory, name)
    try:
        _write_all(descriptor, data)
        if sync:
            os.fsync(descriptor)
        os.rename(temporary, f"{directory}/{name}")
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
    finally:
        os.close(descriptor)
    if sync:
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _own_temporary(directory: str | Path, name: str) -> tuple[str, int]:
    """Open an empty temporary file, and lock it so that no other writer takes the same.

    The names are fixed, so that what a killed writer leaves is used again and does not pile up.
    """
    for number in itertools.count():
        path = f"{directory}/.{name}{f'.{number}' if number else ''}.new"
        descriptor = os.open(path, _WRITE & ~os.O_TRUNC, 0o644)
        try:
            with contextlib.suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Its last holder may have renamed it since we opened it.
                if os.path.samestat(opened := os.fstat(descriptor), os.stat(path)):
                    if opened.st_size:
                        os.ftruncate(descriptor, 0)
                    return path, descriptor
        except OSError:
            os.close(descriptor)
            raise
        os.close(descriptor)
    raise AssertionError("a count has no end")


def write_in_place(path: str, data: bytes) -> None:
    """Write a file that nobody reads yet. That is cheaper than `replace_file`."""
    descriptor = os.open(path, _WRITE, 0o644)
    try:
        _write_all(descriptor, data)
    finally:
        os.close(descriptor)


def write_setting(path: str | Path, text: str) -> None:
    """Write one of the kernel's files, which take a single write and are never created."""
    descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, text.encode())
    finally:
        os.close(descriptor)


def _write_all(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
