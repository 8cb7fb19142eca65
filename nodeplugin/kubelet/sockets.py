"""Probes Unix sockets, and clears dead ones out of the kubelet's plugin directories."""

import contextlib
import socket
from pathlib import Path


def listens(path: Path) -> bool | None:
    """Return whether a program listens on the socket, or None if we may not connect to it.

    A program can leave its socket file behind, so only a connection tells. This never blocks, and
    is far cheaper than a gRPC call.
    """
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except PermissionError:
            return None
        except OSError:
            return False
    return True


def remove_dead(directory: Path, pattern: str) -> None:
    """Remove the matching sockets on which nothing listens, such as a killed daemon's."""
    for path in directory.glob(pattern):
        if not listens(path):
            with contextlib.suppress(OSError):
                path.unlink()
