"""Asks irqbalance for its ban, and finds the file that sets it, by systemd's rules.

The unit's files are read here because `systemctl` is out of reach in the daemon's pod.
"""

import glob
import os
import re
from contextlib import suppress
from pathlib import Path

from nodeplugin.config.node_facts import IrqbalanceFacts
from nodeplugin.host import irqbalance, procfs
from nodeplugin.host.procfs import Process
from nodeplugin.host.sysfs import read_text
from nodeplugin.remedies import BAN_LIST, BAN_MASK, DROP_IN

_UNIT = "irqbalance.service"
# A file in an earlier directory hides one of the same name in a later directory.
_UNIT_DIRS = [
    f"{top}/systemd/system" for top in ("/etc", "/run", "/usr/local/lib", "/usr/lib", "/lib")
]


def find_irqbalance(proc: Path) -> IrqbalanceFacts | None:
    """Describe the running irqbalance, or return None if none runs."""
    ban = None
    if pid := irqbalance.reachable(proc):
        with suppress(OSError):
            ban = irqbalance.read_ban(proc, pid)
    elif not irqbalance.unreachable(proc):
        return None
    return IrqbalanceFacts(ban, *_deciding_files(procfs.init(proc)))


def _deciding_files(systemd: Process) -> tuple[str | None, tuple[str, ...]]:
    """Return what sets the ban now, and the files that beat or drop our own environment file."""
    assigned: dict[str, tuple[str, str]] = {}  # each variable's last value, and the file with it
    overriding = []
    for source, is_after_ours in _unit_files(systemd):
        for _, pattern in _assignments(systemd, source, "EnvironmentFile"):
            if not pattern:  # this drops all earlier environment files
                assigned.clear()
                overriding += [source] if is_after_ours else []
                continue
            for path in _matching(systemd, pattern.removeprefix("-")):
                for name, value in _assignments(systemd, path, f"{BAN_MASK}|{BAN_LIST}"):
                    assigned[name] = value.strip("\"'"), path
                    beats_ours = name == BAN_LIST or assigned[name][0]
                    overriding += [path] if is_after_ours and beats_ours else []
    in_force = {name: path for name, (value, path) in assigned.items() if value}
    winners = (f"{name} in {in_force[name]}" for name in (BAN_MASK, BAN_LIST) if name in in_force)
    return next(winners, None), tuple(dict.fromkeys(overriding))


def _unit_files(systemd: Process) -> list[tuple[str, bool]]:
    """List the unit's files as systemd reads them, each with whether it follows our drop-in."""
    units = [path for place in _UNIT_DIRS for path in _matching(systemd, f"{place}/{_UNIT}")]
    drop_ins = {
        os.path.basename(path): path
        for place in reversed(_UNIT_DIRS)
        for path in _matching(systemd, f"{place}/{_UNIT}.d/*.conf")
    }
    return [
        *((path, False) for path in units[:1]),
        *((path, name > DROP_IN) for name, path in sorted(drop_ins.items())),
    ]


def _matching(systemd: Process, pattern: str) -> list[str]:
    found = glob.glob(pattern.lstrip("/"), root_dir=systemd.file("/"))
    return [f"/{path}" for path in sorted(found)]


def _assignments(systemd: Process, path: str, names: str) -> list[tuple[str, str]]:
    text = read_text(systemd.file(path)) or ""
    return [(k, v.strip()) for k, v in re.findall(rf"(?m)^[ \t]*({names})[ \t]*=(.*)", text)]
