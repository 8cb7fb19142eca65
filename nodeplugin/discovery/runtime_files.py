"""Reads the config files of containerd and CRI-O, each by that runtime's own rules."""

import os
import tomllib
from pathlib import Path
from typing import Any

from nodeplugin.config.go_flags import parse_flags
from nodeplugin.config.kubelet.keys import Version
from nodeplugin.host.procfs import Process

# The CRI plugin's name in version 2 of the file, and from version 3 on.
CRI_PLUGINS = ("io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime")
_GRPC_PLUGIN = "io.containerd.server.v1.grpc"  # version 4 has this in place of [grpc]
_MERGES_KEYS_SINCE = (2, 0)
_CONTAINERD_SOCKET = "/run/containerd/containerd.sock"
_CRIO_SOCKET = "/var/run/crio/crio.sock"


def rancher(process: Process) -> str | None:
    """Return the data directory of the k3s or RKE2 that runs this runtime, or None.

    The command line is of no use for this, as k3s wipes it.
    """
    program = os.path.realpath(process.directory / "exe")
    for name in ("k3s", "rke2"):
        if "/data/" in program and f"/{name}/" in program:
            return program.partition("/data/")[0]
        if process.parent.name.startswith(name):
            return f"/var/lib/rancher/{name}"
    return None


def config_path(process: Process) -> str:
    flags = _flags(process)
    if named := flags.get("config") or flags.get("c"):
        return named
    if process.name == "crio":
        return "/etc/crio/crio.conf"
    data = rancher(process)
    return f"{data}/agent/etc/containerd/config.toml" if data else "/etc/containerd/config.toml"


def is_set_to_serve(process: Process, socket: Path) -> bool:
    """Tell whether the runtime's flags, or else its main config file, name this socket."""
    flags = _flags(process)
    try:
        config = [_load(process.file(config_path(process)))]
    except (OSError, ValueError):
        config = []
    if process.name == "crio":
        address = flags.get("listen") or last(config, "crio", "api", "listen") or _CRIO_SOCKET
    else:
        in_file = last(config, "plugins", _GRPC_PLUGIN, "address") or last(
            config, "grpc", "address"
        )
        address = flags.get("address") or flags.get("a") or in_file or _CONTAINERD_SOCKET
    return os.path.realpath(process.file(str(address))) == os.path.realpath(socket)


def crio_drop_in_dir(process: Process) -> str:
    flags = _flags(process)
    return flags.get("config-dir") or flags.get("d") or "/etc/crio/crio.conf.d"


def crio_driver(process: Process, config: str) -> str | None:
    files = [process.file(config), *sorted(process.file(crio_drop_in_dir(process)).rglob("*"))]
    try:
        chosen = last([_load(path) for path in files], "crio", "runtime", "cgroup_manager")
    except (OSError, ValueError):
        return None
    return _flags(process).get("cgroup-manager") or str(chosen or "systemd")


def containerd_options(
    process: Process, config: str, version: Version | None
) -> dict[str, object] | None:
    """Return `enable_cdi` and the default runtime's options, or None if the files cannot tell."""
    if rancher(process) and not os.path.isfile(process.file(config)):
        return None  # k3s and RKE2 always write a config, so this is the wrong path
    try:
        layers = [_load(process.file(config))]
        for pattern in layers[0].get("imports", []):
            path = process.file(Path(config).parent / pattern)
            layers += map(_load, sorted(path.parent.glob(path.name)))
    except (OSError, ValueError, TypeError):
        return None
    found = (last([layer], "plugins", name) for layer in layers for name in (*CRI_PLUGINS, "cri"))
    sections = [section for section in found if section is not None]
    if len(sections) > 1 and version is None:
        return None
    if version and version < _MERGES_KEYS_SINCE:  # an import replaces a plugin's whole section
        sections = sections[-1:]
    default = str(last(sections, "containerd", "default_runtime_name") or "runc")
    path_to_options = ("containerd", "runtimes", default, "options")
    options = {
        key: last(sections, *path_to_options, key) for key in ("SystemdCgroup", "BinaryName")
    }
    return options | {"enable_cdi": last(sections, "enable_cdi")}


def last(layers: list[Any], *keys: str) -> object:
    """Return the value under `keys` in the last layer that has one, or None."""
    for value in reversed(layers):
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


def _flags(process: Process) -> dict[str, str]:
    return dict(parse_flags(" ".join(process.argv).split()))


def _load(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text()) if os.path.isfile(path) else {}
