"""Finds the containers that no daemon is going to place, so that the keeper can refuse them.

Such a container's blocker would fail its start, which containerd counts as a restart. A refused
creation is tried again, and counts as nothing.
"""

import contextlib
import json
import socket
import time
from pathlib import Path

from nodeplugin import names
from nodeplugin.keeper.fields import Message

PATIENCE_SECONDS = 1.0  # under the runtime's limit, and long enough for a hand-over
RETRY_SECONDS = 0.02


def is_blocked(container: Message) -> bool:
    """Tell whether a container in creation still has a blocker, as it has until it is placed."""
    for mount in container.each(9):
        destination, source = mount.text(1), mount.text(3)
        if (destination, source) == (names.BLOCKER_MOUNT, names.BLOCKER_FILE):
            return True
        if destination == names.TICKET_MOUNT and source.endswith(names.NEVER_THERE):
            return True
    return False


def daemon_is_next(run_dir: Path) -> bool:
    """Tell whether a daemon is well and connected, so that the runtime must have yet to call it."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (left := deadline - time.monotonic()) > 0:
        with contextlib.suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as link:
            link.settimeout(left)
            link.connect(str(run_dir / names.CONTROL_SOCKET))
            link.sendall(b'{"command": "ping"}\n')
            # A daemon that answers with an error is busy or of another release, but it is well.
            return bool(json.loads(link.recv(4096)).get("result") != {"connected": False})
        time.sleep(RETRY_SECONDS)
    return False
