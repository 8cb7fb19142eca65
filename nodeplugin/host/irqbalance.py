"""Talks to a running irqbalance through its socket.

A *ban* is the set of CPUs that irqbalance keeps interrupts off. A ban given through the socket
lasts only as long as the irqbalance process.
"""

import errno
import os
import re
import socket
from contextlib import suppress
from pathlib import Path

from nodeplugin.cpuset import CpuSet
from nodeplugin.errors import BadInputError
from nodeplugin.host import procfs

_NAME = "irqbalance"
_ANSWER_SECONDS = 2.0
_MAX_REQUEST_BYTES = 499  # irqbalance reads no more than this


def _directory(proc: Path) -> Path:
    """Return the directory of irqbalance's socket, reached through the root of process 1.

    A mount of this directory would go stale when irqbalance restarts.
    """
    return proc / "1/root/run" / _NAME


def socket_path(proc: Path, pid: int) -> Path:
    return _directory(proc) / f"{_NAME}{pid}.sock"


def is_running(proc: Path, pid: int) -> bool:
    """Tell whether `pid` is a running irqbalance. Raises OSError if `proc` cannot tell."""
    os.stat(procfs.init(proc).directory)
    process = procfs.Process(proc / str(pid))
    return process.name == _NAME and process.is_user_program


def reachable(proc: Path) -> int | None:
    """Return the pid of a running irqbalance that has a socket, or None.

    A socket alone proves nothing, as a killed irqbalance leaves it behind.
    """
    with suppress(OSError):
        for name in os.listdir(_directory(proc)):
            found = re.fullmatch(rf"{_NAME}([0-9]+)\.sock", name)
            if found and is_running(proc, int(found[1])):
                return int(found[1])
    return None


def unreachable(proc: Path) -> int | None:
    """Return the pid of a running irqbalance if we can find no socket for any, or else None."""
    running = () if reachable(proc) else procfs.services(proc, _NAME)
    return next((process.pid for process in running if process.is_user_program), None)


def read_ban(proc: Path, pid: int) -> CpuSet:
    """Ask irqbalance for its ban. A new ban shows only after its next cycle. Raises OSError."""
    try:
        return CpuSet.parse_mask(_ask(proc, pid, "setup").rpartition("BANNED ")[2])
    except BadInputError:
        raise OSError(errno.EPROTO, "its answer names no ban") from None


def set_ban(proc: Path, pid: int, cpus: CpuSet | None) -> None:
    """Replace irqbalance's configured ban, or bring it back if `cpus` is None. Raises OSError."""
    _ask(proc, pid, f"settings cpus {cpus or 'NULL'}")


def _ask(proc: Path, pid: int, request: str) -> str:
    if len(request) > _MAX_REQUEST_BYTES:
        raise OSError(errno.E2BIG, "the list is too long for it; set IRQBALANCE_BANNED_CPULIST")
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_ANSWER_SECONDS)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)  # it serves root alone
        connection.connect(str(socket_path(proc, pid)))
        connection.sendall(request.encode())
        with connection.makefile(errors="replace") as answer:
            return answer.read()
