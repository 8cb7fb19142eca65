"""The Unix sockets in the kubelet's plugin directories."""

import contextlib
import socket
from pathlib import Path


def listens(path: Path) -> bool:
    """Far cheaper than a gRPC call, for the many tries while the kubelet is down."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(str(path)) == 0


def remove_dead(directory: Path, pattern: str) -> None:
    """Those of a daemon that was killed."""
    for path in directory.glob(pattern):
        if not listens(path):
            with contextlib.suppress(OSError):
                path.unlink()
