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
_BANS = (BAN_MASK, BAN_LIST)  # the stronger first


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
    # Each variable's last value, and the file with it. Any environment file beats Environment=.
    inline: dict[str, tuple[str, str]] = {}
    from_files: dict[str, tuple[str, str]] = {}
    unset: dict[str, str] = {}  # these go last of all, whichever file names them
    overriding = []
    for source, is_after_ours in _unit_files(systemd):
        for key, text in _assignments(systemd, source, "(?:Unset)?Environment|EnvironmentFile"):
            words = (word.strip("\"'").partition("=") for word in text.split())
            bans = {name: value.strip("\"'") for name, _, value in words if name in _BANS}
            if key == "Environment":  # an empty value drops all earlier ones, for each of the keys
                inline = inline | {k: (v, source) for k, v in bans.items()} if text else {}
            elif key == "UnsetEnvironment":
                unset = unset | {k: source for k, v in bans.items() if not v} if text else {}
            elif not text:
                from_files.clear()
                overriding += [source] if is_after_ours else []
            else:
                for path in _matching(systemd, text.removeprefix("-")):
                    for name, value in _assignments(systemd, path, "|".join(_BANS)):
                        from_files[name] = value.strip("\"'"), path
                        beats_ours = name == BAN_LIST or from_files[name][0]
                        overriding += [path] if is_after_ours and beats_ours else []
    overriding += [unset[BAN_LIST]] if BAN_LIST in unset else []
    assigned = inline | from_files
    in_force = {
        name: path for name, (value, path) in assigned.items() if value and name not in unset
    }
    winners = (f"{name} in {in_force[name]}" for name in _BANS if name in in_force)
    return next(winners, None), tuple(dict.fromkeys(overriding))


def _unit_files(systemd: Process) -> list[tuple[str, bool]]:
    """List the unit's files as systemd reads them, each with whether it follows our drop-in."""
    units = [path for place in _UNIT_DIRS for path in _matching(systemd, f"{place}/{_UNIT}")]
    drop_ins = {
        os.path.basename(path): path
        for unit in ("service", _UNIT)  # those in service.d are for every service
        for place in reversed(_UNIT_DIRS)
        for path in _matching(systemd, f"{place}/{unit}.d/*.conf")
    }
    return [
        *((path, False) for path in units[:1]),
        *((path, name > DROP_IN) for name, path in sorted(drop_ins.items())),
    ]


def _matching(systemd: Process, pattern: str) -> list[str]:
    found = glob.glob(pattern.lstrip("/"), root_dir=systemd.file("/"))
    return [f"/{path}" for path in sorted(found)]


def _assignments(systemd: Process, path: str, names: str) -> list[tuple[str, str]]:
    lines = (read_text(systemd.file(path)) or "").splitlines()
    # A backslash continues a line, but not a comment.
    text = "\n".join(line for line in lines if not line.lstrip().startswith(("#", ";")))
    text = text.replace("\\\n", " ")
    return [(k, v.strip()) for k, v in re.findall(rf"(?m)^[ \t]*({names})[ \t]*=(.*)", text)]
