"""One cgroup keeps the host node's pods apart from those of any other kubelet."""

import os
from contextlib import suppress
from pathlib import Path

from testbed.shell import wait_for

NAME = "nodeplugin-testbed"
_ROOT = Path("/sys/fs/cgroup")
_SUBTREE_CONTROL = _ROOT / "cgroup.subtree_control"
_KUBELET_NEEDS = {"cpu", "cpuset", "memory", "hugetlb", "pids"}


def create(note: Path) -> None:
    """Make the cgroup, and save the host's v2 controllers in `note` for `remove` to restore."""
    if _SUBTREE_CONTROL.exists():
        note.write_text(_SUBTREE_CONTROL.read_text())
        available = set((_ROOT / "cgroup.controllers").read_text().split())
        _SUBTREE_CONTROL.write_text(" ".join(f"+{name}" for name in _KUBELET_NEEDS & available))
    for hierarchy in _hierarchies():
        (hierarchy / NAME).mkdir()
        # On cgroup v1 a new cpuset starts out empty.
        for setting in ("cpuset.cpus", "cpuset.mems"):
            if (hierarchy / setting).exists():
                (hierarchy / NAME / setting).write_text((hierarchy / setting).read_text())


def remove(note: Path) -> None:
    wait_for(_try_removal, f"the cgroups named {NAME} to empty", timeout=30, interval=0.05)
    if note.exists():
        for name in set(_SUBTREE_CONTROL.read_text().split()) - set(note.read_text().split()):
            with suppress(OSError):  # The controller stays on if something else has come to use it.
                _SUBTREE_CONTROL.write_text(f"-{name}")
        note.unlink()


def _try_removal() -> bool:
    tops = [hierarchy / NAME for hierarchy in _hierarchies()]
    for top in tops:
        for directory, _, _ in os.walk(top, topdown=False):
            with suppress(OSError):  # A cgroup is busy until its last process has been reaped.
                os.rmdir(directory)
    return not any(top.exists() for top in tops)


def _hierarchies() -> list[Path]:
    if _SUBTREE_CONTROL.exists():
        return [_ROOT]
    return sorted({procs.parent.resolve() for procs in _ROOT.glob("*/cgroup.procs")})
