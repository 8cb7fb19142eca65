"""Finds the flags of a kubelet that runs inside another program, and so has no command line."""

import os
import re
import shlex
from contextlib import suppress
from string import Template

from nodeplugin.config.documents import Value
from nodeplugin.config.go_flags import parse_flags, rancher_flags
from nodeplugin.errors import BadInputError
from nodeplugin.host.procfs import Process
from nodeplugin.host.sysfs import read_text
from nodeplugin.host.yaml_files import read_documents

Flags = list[tuple[str, str]]


def k3s_role(process: Process) -> str | None:
    """Return "server" or "agent" for a k3s process that runs a node, and otherwise None.

    The k3s program also serves as kubectl and crictl, and rewrites its command line as one string.
    """
    words = " ".join(process.argv).split() if process.name.startswith("k3s") else []
    return next((word for word in words if word in ("server", "agent")), None)


def inside_k3s(process: Process, service: str) -> Flags:
    """Return the kubelet's flags from the command line, the unit and the config files of k3s."""
    argv = process.argv[1:]
    if not any(word.startswith("-") for word in argv):  # k3s wiped its flags to hide its token
        unit = read_text(process.file(f"/etc/systemd/system/{service}.service"))
        commands = re.findall("^ExecStart=(.*)", f"{unit}\n".replace("\\\n", " "), re.MULTILINE)
        argv = _words("".join(commands[-1:]))
    own = dict(parse_flags(argv))
    name = own.get("config") or own.get("c") or "/etc/rancher/k3s/config.yaml"
    extras = sorted(path.name for path in process.file(f"{name}.d").glob("*.y*ml"))
    configs: list[Value] = []
    for each in (name, *(f"{name}.d/{extra}" for extra in extras)):
        if os.path.exists(process.file(each)):
            try:
                configs += read_documents(process.file(each), last_wins=True)
            except BadInputError:  # whose message may quote the line with the token
                raise BadInputError(f"{each}: cannot read it as YAML; are you root?") from None
    configured = (config.get("data-dir") for config in configs[::-1] if isinstance(config, dict))
    data = own.get("data-dir") or next(filter(None, configured), "/var/lib/rancher/k3s")
    flags, drop_ins = rancher_flags(configs, argv), f"{data}/agent/etc/kubelet.conf.d"
    if os.path.isdir(process.file(drop_ins)):  # k3s copies --config and --config-dir there
        return [*flags, ("config", ""), ("config-dir", drop_ins)]
    return flags


def inside_kubelite(process: Process) -> Flags:
    """Return the kubelet's flags from MicroK8s's arguments file, with variables expanded."""
    name = dict(parse_flags(process.argv[1:])).get("kubelet-args-file")
    text = (read_text(process.file(name)) if name else None) or ""
    return parse_flags(_words(Template(text).safe_substitute(process.environment)))


def _words(text: str) -> list[str]:
    with suppress(ValueError):
        return shlex.split(text, comments=True)
    return []
