"""Learns the versions of the node's programs by running them with --version."""

import re
import shutil
import subprocess
from pathlib import Path

from nodeplugin.config.kubelet.keys import Version
from nodeplugin.host.procfs import Process


def parse_version(text: str) -> Version | None:
    found = re.search(r"(?<![0-9.])([0-9]{1,4})\.([0-9]{1,4})(?:\.([0-9]{1,4}))?", text)
    return tuple(int(part) for part in found.groups() if part) if found else None


def running_version(process: Process) -> Version | None:
    """Return the version of the running program, which may be older than the one on disk."""
    return version_of(process.name.partition("-")[0], process.directory / "exe")


def installed_version(name: str) -> Version | None:
    path = shutil.which(name)
    return version_of(name, Path(path)) if path else None


def version_of(name: str, executable: Path) -> Version | None:
    return parse_version(version_text(name, executable))


def version_text(name: str, executable: Path) -> str:
    """Return what the program prints for --version, or "" if it cannot be run."""
    try:
        done = subprocess.run(
            [name, "--version"],  # k3s is many programs, and goes by the name it is called
            executable=executable,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=20,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")
