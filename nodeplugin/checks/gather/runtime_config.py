"""The container runtime that runs on the node, and how it is set up."""

import os
import socket
import tomllib
from pathlib import Path
from typing import Any

from nodeplugin.checks.facts import RuntimeFacts
from nodeplugin.config.kubelet import Version, parse_flags
from nodeplugin.host import procfs
from nodeplugin.host.procfs import Process
from nodeplugin.host.versions import running_version, version_of


def find_runtime(proc: Path) -> RuntimeFacts | None:
    running = list(procfs.services(proc, "containerd|crio"))
    if not running:
        return None
    # A machine with Docker has a second containerd, beside CRI-O or the one of k3s.
    process = min(running, key=lambda p: (p.name != "crio", "rancher" not in " ".join(p.argv)))
    flags = dict(parse_flags(" ".join(process.argv).split()))
    config = flags.get("config") or flags.get("c")
    version = running_version(process)
    if process.name == "crio":
        config = config or "/etc/crio/crio.conf"
        return RuntimeFacts("cri-o", version, config, _crio_driver(process, config, flags))
    config = config or "/etc/containerd/config.toml"
    options = _default_runtime_options(process, config)
    if options is None:
        return RuntimeFacts("containerd", version, config, None)
    driver = "systemd" if options.get("SystemdCgroup") else "cgroupfs"
    runc = _runc_version(process, str(options.get("BinaryName") or "runc"))
    cdi = None if options["enable_cdi"] is None else bool(options["enable_cdi"])
    return RuntimeFacts("containerd", version, config, driver, runc, cdi)


def listens(path: Path) -> bool | None:
    """A runtime leaves its socket file behind, so only a connection tells. None: not allowed."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(2)
        try:
            probe.connect(str(path))
        except PermissionError:
            return None
        except OSError:
            return False
    return True


def _crio_driver(process: Process, config: str, flags: dict[str, str]) -> str | None:
    drop_ins = process.file(flags.get("config-dir") or "/etc/crio/crio.conf.d")
    files = [process.file(config), *sorted(drop_ins.glob("*"))]
    try:
        chosen = _last([_load(path) for path in files], "crio", "runtime", "cgroup_manager")
    except (OSError, ValueError):
        return None
    return flags.get("cgroup-manager") or str(chosen or "systemd")


def _default_runtime_options(process: Process, config: str) -> dict[str, object] | None:
    try:
        layers = [_load(process.file(config))]
        for pattern in layers[0].get("imports", []):
            path = process.file(Path(config).parent / pattern)
            layers += map(_load, sorted(path.parent.glob(path.name)))
    except (OSError, ValueError, TypeError):
        return None
    # The CRI plugin's name in versions 2 and 3 of the file.
    plugins = ("io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime")
    tables = [_last([layer], "plugins", name, "containerd") for layer in layers for name in plugins]
    default = str(_last(tables, "default_runtime_name") or "runc")
    keys = ("SystemdCgroup", "BinaryName")
    options = {key: _last(tables, "runtimes", default, "options", key) for key in keys}
    sections = [_last([layer], "plugins", name) for layer in layers for name in plugins]
    return options | {"enable_cdi": _last(sections, "enable_cdi")}


def _runc_version(containerd: Process, binary: str) -> Version | None:
    if Path(binary).name != "runc":
        return None
    places = (containerd.file(Path(directory, binary)) for directory in containerd.search_path)
    found = next((path for path in places if os.path.isfile(path)), None)
    return version_of("runc", found) if found else None


def _load(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text()) if os.path.isfile(path) else {}


def _last(layers: list[Any], *keys: str) -> object:
    """The value under `keys` in the last layer that has one."""
    for value in reversed(layers):
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None
