"""Blockers: mounts that keep a container from starting unless the daemon has placed it.

A blocker is a mount that cannot work, and our answer to the creation replaces it with one that can.

- A ticket's blocker mounts a file onto a folder in the ticket's directory, which the kernel
  refuses. The kubelet passes it on like any mount of a device plugin.
- A claim's blocker mounts a source that never exists. A DRA driver can add a mount only through
  CDI, the Container Device Interface, in which a file on the node describes edits to a container.

Under containerd a failed start counts as a restart, so a blocker also names a device behind a link
into the live daemon's /proc entry. With no daemon it is then the creation that fails, and the
kubelet tries again without counting.
"""

import contextlib
import json
import os
from pathlib import Path

from nodeplugin import names
from nodeplugin.host.files import replace_file
from nodeplugin.names import NEVER_THERE

MOUNT_OPTIONS = ("rbind", "ro")


def cdi_id(name: str) -> str:
    return f"{names.CDI_KIND}={name}"


class Blockers:
    def __init__(self, run_dir: Path, cdi_dir: Path) -> None:
        self._absent, self._link = f"{run_dir}/absent/", f"{run_dir}/{names.DAEMON_LINK}"
        # Every container has this device anyway, so it gains nothing. The key is its path there.
        self.linked_device = {os.devnull: f"{self._link}/null"}
        self._cdi_dir = cdi_dir
        self._target: str | None = None

    def key_in(self, source: str) -> str | None:
        """Return the key that `write` was given, or None if `source` is not a blocker's."""
        ours = source.startswith(self._absent) and source.endswith(NEVER_THERE)
        return source.removeprefix(self._absent).removesuffix(NEVER_THERE) if ours else None

    def write(self, name: str, key: str) -> None:
        """Write a blocker's CDI file. Raises OSError.

        containerd remembers that it found the linked device until the file is written again.
        """
        mount = {
            "hostPath": f"{self._absent}{key}{NEVER_THERE}",
            "containerPath": names.TICKET_MOUNT,
            "type": "bind",
            "options": MOUNT_OPTIONS,
        }
        nodes = [{"path": path, "hostPath": source} for path, source in self.linked_device.items()]
        device = {"name": name, "containerEdits": {"mounts": [mount], "deviceNodes": nodes}}
        spec = {"cdiVersion": "0.5.0", "kind": names.CDI_KIND, "devices": [device]}
        self._cdi_dir.mkdir(parents=True, exist_ok=True)
        replace_file(self._cdi_dir, _file_name(name), json.dumps(spec).encode())

    def exists(self, name: str) -> bool:
        return os.access(self._cdi_dir / _file_name(name), os.F_OK)

    def remove(self, name: str) -> None:
        (self._cdi_dir / _file_name(name)).unlink(missing_ok=True)

    def let_creations_through(self, take_over: bool) -> None:
        """Point the link at this process. Raises OSError.

        Another daemon's link stays for as long as it works, unless `take_over` is set.
        """
        if take_over or not os.access(self._link, os.F_OK):
            if not self._target:
                self._target = f"/proc/{os.getpid()}/fd/{os.open('/dev', os.O_PATH)}"
            temporary = f"{self._link}.{os.getpid()}"
            with contextlib.suppress(FileExistsError):
                os.symlink(self._target, temporary)
            os.rename(temporary, self._link)

    def hold_creations(self) -> None:
        """Remove the link if it is ours, so that containers with a blocker wait."""
        with contextlib.suppress(OSError):
            if os.readlink(self._link) == self._target:
                os.unlink(self._link)


def _file_name(name: str) -> str:
    return f"nodeplugin-{name}.json"
