"""CDI devices that keep a container from starting unless we have placed it.

Each mounts a source that never exists, which our answer to the creation replaces. Under
containerd that alone would fail the start and count as a restart. So each also names a device
behind a link into a live daemon, and without one it is the creation that fails, and waits.
"""

import contextlib
import json
import os
from pathlib import Path

from nodeplugin import names
from nodeplugin.host.files import replace_file

MOUNT_OPTIONS = ("rbind", "ro")
_NEVER_THERE = "/nodeplugin-did-not-place-this-container"


def device_id(name: str) -> str:
    return f"{names.CDI_KIND}={name}"


class Blockers:
    def __init__(self, run_dir: Path, cdi_dir: Path) -> None:
        self._absent, self._link = f"{run_dir}/absent/", f"{run_dir}/wait-for-nodeplugin"
        self._cdi_dir = cdi_dir
        self._target: str | None = None

    def key_in(self, source: str) -> str | None:
        """What was given to `write`, if `source` is a blocker's."""
        ours = source.startswith(self._absent) and source.endswith(_NEVER_THERE)
        return source.removeprefix(self._absent).removesuffix(_NEVER_THERE) if ours else None

    def write(self, name: str, key: str) -> None:
        """Raises OSError. containerd remembers that it found the device until this is repeated."""
        mount = {
            "hostPath": f"{self._absent}{key}{_NEVER_THERE}",
            "containerPath": names.TICKET_MOUNT,
            "type": "bind",
            "options": MOUNT_OPTIONS,
        }
        node = {"path": "/dev/null", "hostPath": f"{self._link}/null"}
        device = {"name": name, "containerEdits": {"mounts": [mount], "deviceNodes": [node]}}
        spec = {"cdiVersion": "0.5.0", "kind": names.CDI_KIND, "devices": [device]}
        self._cdi_dir.mkdir(parents=True, exist_ok=True)
        replace_file(self._cdi_dir, _file_name(name), json.dumps(spec).encode())

    def exists(self, name: str) -> bool:
        return os.access(self._cdi_dir / _file_name(name), os.F_OK)

    def remove(self, name: str) -> None:
        (self._cdi_dir / _file_name(name)).unlink(missing_ok=True)

    def let_creations_through(self, take_over: bool) -> None:
        """Raises OSError. Another daemon's link stays while it works, unless we `take_over`."""
        if take_over or not os.access(self._link, os.F_OK):
            if not self._target:
                self._target = f"/proc/{os.getpid()}/fd/{os.open('/dev', os.O_PATH)}"
            temporary = f"{self._link}.{os.getpid()}"
            with contextlib.suppress(FileExistsError):
                os.symlink(self._target, temporary)
            os.rename(temporary, self._link)

    def hold_creations(self) -> None:
        with contextlib.suppress(OSError):
            if os.readlink(self._link) == self._target:
                os.unlink(self._link)


def _file_name(name: str) -> str:
    return f"nodeplugin-{name}.json"
