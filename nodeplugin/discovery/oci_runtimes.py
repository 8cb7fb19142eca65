"""Finds containerd's OCI runtimes that lose track of a container with a threaded cgroup."""

import os
import re
from pathlib import Path

from nodeplugin.config.node_facts import RUNC_LISTS_THREADED_SINCE
from nodeplugin.discovery.versions import parse_version, version_text
from nodeplugin.host import procfs
from nodeplugin.host.procfs import Process
from nodeplugin.kubelet import cri

_MAX_LINKS = 8


def unfit_for_threaded_cgroups(proc: Path, cri_socket: Path) -> dict[str, str]:
    """Name each such runtime, as in "runc 1.1.15", by its handler. The default's handler is "".

    This blocks, and raises OperationError if containerd does not answer.
    """
    config = cri.containerd_config(cri_socket).get("containerd") or {}
    containerd, found = procfs.listener(proc, cri_socket), {}
    for handler, runtime in (config.get("runtimes") or {}).items():
        if containerd and str(runtime.get("runtimeType")).startswith("io.containerd.runc."):
            binary = (runtime.get("options") or {}).get("BinaryName") or "runc"
            if name := _if_unfit(find_program(containerd, binary) or Path(binary)):
                found[handler] = name
    default = found.get(config.get("defaultRuntimeName", ""))
    return found | {"": default} if default else found


def find_program(containerd: Process, binary: str) -> Path | None:
    """Return where we can open the program that containerd runs under that name."""
    for directory in ("/", *containerd.search_path):
        path = Path(directory, binary)
        # From a pod, the kernel would follow an absolute link into the pod's own root.
        for _ in range(_MAX_LINKS):
            if os.path.islink(file := containerd.file(path)):
                path = path.parent / os.readlink(file)
        if os.path.isfile(file):
            return file
    return None


def _if_unfit(program: Path) -> str | None:
    if program.name == "crun":  # which needs libraries that a pod may lack
        return "crun"
    # A wrapper, such as NVIDIA's, also prints the version of the runtime behind it.
    text = version_text(program.name, program) if program.is_absolute() else ""
    if not (told := re.search(r"^(runc|crun) version (\S+)", text, re.MULTILINE)):
        return None
    if told[1] == "crun":
        return "crun"
    version = parse_version(told[2])
    return f"runc {told[2]}" if version and version < RUNC_LISTS_THREADED_SINCE else None
