"""Writes the file for a bug report that `doctor --bundle` asks for.

The bundle is built from named fields. No file, command line, environment or log is copied into it.
"""

import json
import os
import platform
import re
import time
from pathlib import Path

from nodeplugin.cli.topology import machine_report
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.host.sysfs import read_text
from nodeplugin.text import quote
from nodeplugin.topology import Machine
from nodeplugin.version import __version__

_CPU_ARGUMENT = re.compile(
    r"(isolcpus|nohz|nohz_full|rcu_nocbs|irqaffinity|nosmt|maxcpus|cgroup_disable|cgroup_no_v1"
    r"|systemd\.cpu_affinity|systemd\.unified_cgroup_hierarchy)(=.*)?"
)
# This matches the one message that quotes a whole line of a file, which could hold a secret.
_QUOTED_LINE = re.compile(r'(line [0-9]+) ".*" is not YAML.*')


STANDARD_OUTPUT = Path("-")


def default_name() -> str:
    """Name the bundle after the time, or choose standard output if we cannot write here.

    The current directory is read-only in the daemon's pod.
    """
    name = time.strftime("nodeplugin-bundle-%Y%m%dT%H%M%SZ.json", time.gmtime())
    return name if os.access(".", os.W_OK) else str(STANDARD_OUTPUT)


def write(path: Path, machine: Machine, proc: Path, doctor: object, status: object) -> None:
    arguments = (read_text(proc / "cmdline") or "").split()
    unusual = {
        "offline": machine.offline,
        "isolated": machine.isolated,
        "nohzFull": machine.nohz_full,
    }
    content = {
        "version": __version__,
        "python": platform.python_version(),
        "kernel": read_text(proc / "sys/kernel/osrelease"),
        "kernelArguments": list(filter(_CPU_ARGUMENT.fullmatch, arguments)),
        "machine": machine_report(machine) | {key: str(cpus) for key, cpus in unusual.items()},
        "doctor": doctor,
        "status": status,
    }
    text = json.dumps(_without_quoted_lines(content), indent=2)
    if path == STANDARD_OUTPUT:
        print(text)
        return
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            print(text, file=file)
    except FileExistsError:
        raise BadInputError(f"--bundle {quote(path, 4096)} exists; name a new file") from None
    except OSError as error:
        raise OperationError(f"cannot write {path} ({error.strerror}); try --bundle -") from None


def _without_quoted_lines(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_quoted_lines(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_quoted_lines, value))
    return _QUOTED_LINE.sub(r"\1 is not YAML", value) if isinstance(value, str) else value
