"""Finds the config files of containerd and CRI-O, and reads CRI-O's by its own rules."""

import os
import tomllib
from pathlib import Path
from typing import Any

from nodeplugin.config.go_flags import parse_flags
from nodeplugin.config.kubelet.keys import Version
from nodeplugin.config.node_facts import NriFacts, Setting
from nodeplugin.discovery.containerd_config import CRI, ContainerdConfig, read_config
from nodeplugin.host.procfs import Process

_CRIO_SOCKET = "/var/run/crio/crio.sock"
_CRIO_HAS_NRI_ON_SINCE = (1, 30)
_CRIO_VARIABLES = {
    "config": "CONTAINER_CONFIG",
    "config-dir": "CONTAINER_CONFIG_DIR",
    "listen": "CONTAINER_LISTEN",
    "cgroup-manager": "CONTAINER_CGROUP_MANAGER",
}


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
    if named := _flags(process).get("config"):
        return named
    if process.name == "crio":
        return "/etc/crio/crio.conf"
    data = rancher(process)
    return f"{data}/agent/etc/containerd/config.toml" if data else "/etc/containerd/config.toml"


def containerd_files(process: Process, is_old: bool) -> ContainerdConfig | None:
    """Read containerd's files, or return None if they cannot tell its settings."""
    path = config_path(process)
    if rancher(process) and not os.path.isfile(process.file(path)):
        return None  # k3s and RKE2 always write a config, so this is the wrong path
    return read_config(process, path, is_old)


def is_set_to_serve(process: Process, socket: Path | None) -> bool | None:
    """Tell whether the runtime is set to serve CRI, and at `socket` if one is given.

    Return None if its flags and files cannot tell.
    """
    if process.name == "crio":
        listen = crio_setting(process, "listen", "api", "listen")
        address = listen and (listen.value or _CRIO_SOCKET)
    else:
        config = containerd_files(process, is_old=True)
        if config and config.disabling(CRI):  # as in the config that comes with Docker
            return False
        address = _flags(process).get("address") or (config and config.address)
    if not (socket and address):
        return None
    return os.path.realpath(process.file(str(address))) == os.path.realpath(socket)


def crio_drop_in_dir(process: Process) -> str:
    return _flags(process).get("config-dir") or "/etc/crio/crio.conf.d"


def crio_setting(process: Process, flag: str, *keys: str) -> Setting | None:
    """Find a setting in CRI-O's flags, else in its last drop-in that has it, else in its config.

    Return None if a file cannot be read.
    """
    if (given := _flags(process).get(flag)) is not None:
        return Setting("CRI-O's flags or environment", (f"--{flag}",), given)
    keys, config, drop_ins = ("crio", *keys), config_path(process), crio_drop_in_dir(process)
    inside = process.file(drop_ins)
    names = (f"{drop_ins}/{path.relative_to(inside)}" for path in sorted(inside.rglob("*")))
    try:
        found = [Setting(n, keys, last([_load(process.file(n))], *keys)) for n in (config, *names)]
    except (OSError, ValueError):
        return None
    return next((each for each in reversed(found) if each.value is not None), found[0])


def crio_nri(process: Process, version: Version | None) -> NriFacts | None:
    switch = crio_setting(process, "enable-nri", "nri", "enable_nri")
    listen = crio_setting(process, "nri-listen", "nri", "nri_listen")
    if not (switch and listen):
        return None
    is_on = (version or ()) >= _CRIO_HAS_NRI_ON_SINCE
    if switch.value is not None:
        is_on = str(switch.value).lower() in ("true", "1", "t", "")  # a flag needs no value
    return NriFacts(switch, is_on, str(listen.value or ""))


def last(layers: list[Any], *keys: str) -> object:
    """Return the value under `keys` in the last layer that has one, or None."""
    for value in reversed(layers):
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None:
            return value
    return None


def _flags(process: Process) -> dict[str, str]:
    """Return the runtime's flags. CRI-O also takes some from variables, which a real flag beats."""
    variables = process.environment if process.name == "crio" else {}
    implied = {
        flag: variables[name] for flag, name in _CRIO_VARIABLES.items() if variables.get(name)
    }
    short = {"c": "config", "d": "config-dir", "a": "address"}
    return implied | {short.get(k, k): v for k, v in parse_flags(" ".join(process.argv).split())}


def _load(path: Path) -> dict[str, Any]:
    return tomllib.loads(path.read_text()) if os.path.isfile(path) else {}
