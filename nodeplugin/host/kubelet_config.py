"""Finds the kubelet's settings as it does: config file, drop-in directory, then flags."""

import os
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nodeplugin.config.documents import Value
from nodeplugin.config.kubelet import (
    Fields,
    KubeletSettings,
    file_fields,
    merge,
    parse_flags,
    rancher_flags,
)
from nodeplugin.errors import BadInputError
from nodeplugin.host import procfs
from nodeplugin.host.procfs import Process
from nodeplugin.host.sysfs import read_text
from nodeplugin.host.yaml_files import blaming, read_documents

DEFAULT_ROOT = Path("/var/lib/kubelet")
Flags = list[tuple[str, str]]


@dataclass(frozen=True, slots=True)
class Kubelet:
    settings: KubeletSettings
    root: str  # its root directory, by its own name for it
    process: Process | None = None
    service: str = "kubelet"  # its systemd unit
    drop_in_dir: str | None = None

    def read_state(self) -> str | None:
        path = f"{self.root}/cpu_manager_state"
        return read_text(self.process.file(path) if self.process else Path(path))


def find_kubelet(root: Path, proc: Path = procfs.PROCFS) -> Kubelet | None:
    """The running kubelet, or else the config that kubeadm leaves in `root`."""
    for process in procfs.services(proc, "kubelet|k3s(-server|-agent)?"):
        service, flags = "kubelet", parse_flags(process.argv[1:])
        if process.name != "kubelet":
            if not {"server", "agent"} & _words(process):
                continue  # the same program is also kubectl and crictl
            service, flags = _inside_k3s(process)
        elif "/rancher/rke2/" in " ".join(process.argv):
            service = "rke2-agent" if _runs_as_agent(proc) else "rke2-server"
        own_root = dict(flags).get("root-dir") or str(DEFAULT_ROOT)
        if root in (DEFAULT_ROOT, Path(own_root)) or _same(root, process.file(own_root)):
            settings = _read(flags, process)
            drop_in_dir = dict(flags).get("config-dir")
            return Kubelet(settings, own_root, process, service, drop_in_dir)
    if not os.path.isfile(root / "config.yaml"):
        return None
    flags = [("config", str(root / "config.yaml")), *_kubeadm_flags(root)]
    return Kubelet(_read(flags, None), str(root))


def given_kubelet(root: Path, paths: Sequence[Path], argv: Sequence[str]) -> Kubelet:
    """A kubelet described by hand: files and drop-in directories, in order, and its flags."""
    flags = parse_flags(argv) + rancher_flags([], argv)
    return Kubelet(_read(flags, None, paths), str(root))


def _read(flags: Flags, process: Process | None, given: Sequence[Path] = ()) -> KubeletSettings:
    named = (dict(flags).get(flag) for flag in ("config", "config-dir"))
    files: list[tuple[str, Fields]] = []
    for name in [*filter(None, named), *map(str, given)]:
        start = process.file(name) if process else Path(name)
        for path in _drop_ins(start) if os.path.isdir(start) else [start]:
            shown = str(name / path.relative_to(start))
            with blaming(shown):
                documents = read_documents(path)
                if extra := rancher_flags(documents, []):  # the config.yaml of k3s or RKE2
                    flags = flags + extra
                else:
                    files.append((shown, file_fields(documents)))
    return merge(files, flags)


def _drop_ins(directory: Path) -> list[Path]:
    """The kubelet walks subdirectories too, and passes over any other suffix."""
    return sorted(path for path in directory.rglob("*.conf") if os.path.isfile(path))


def _kubeadm_flags(root: Path) -> Flags:
    found = re.search(r'^KUBELET_KUBEADM_ARGS="(.*)"', read_text(root / "kubeadm-flags.env") or "")
    return parse_flags(found[1].split()) if found else []


def _runs_as_agent(proc: Path) -> bool:
    return any("agent" in _words(process) for process in procfs.services(proc, "rke2"))


def _words(process: Process) -> set[str]:
    """Rancher's programs rewrite their command line as one string."""
    return set(" ".join(process.argv).split())


def _inside_k3s(process: Process) -> tuple[str, Flags]:
    """k3s runs the kubelet in its own process, with flags from its unit and its config files."""
    service = "k3s-agent" if "agent" in _words(process) else "k3s"
    argv = process.argv[1:]
    if not any(word.startswith("-") for word in argv):  # it wipes its command line, for the token
        argv = _unit_command(process.file(f"/etc/systemd/system/{service}.service"))
    own = dict(parse_flags(argv))
    name = own.get("config") or own.get("c") or "/etc/rancher/k3s/config.yaml"
    extras = sorted(path.name for path in process.file(f"{name}.d").glob("*.y*ml"))
    configs: list[Value] = []
    for each in (name, *(f"{name}.d/{extra}" for extra in extras)):
        if os.path.exists(process.file(each)):
            try:
                configs += read_documents(process.file(each))
            except BadInputError:  # whose message may quote the line with the token
                raise BadInputError(f"{each}: cannot read it as YAML; are you root?") from None
    configured = (config.get("data-dir") for config in configs[::-1] if isinstance(config, dict))
    data = own.get("data-dir") or next(filter(None, configured), "/var/lib/rancher/k3s")
    drop_ins = f"{data}/agent/etc/kubelet.conf.d"
    flags = [("config-dir", drop_ins)] if os.path.isdir(process.file(drop_ins)) else []
    return service, flags + rancher_flags(configs, argv)


def _unit_command(unit: Path) -> list[str]:
    text = f"{read_text(unit)}\n".replace("\\\n", " ")
    with suppress(ValueError, IndexError):
        return shlex.split(re.findall("^ExecStart=(.*)", text, re.MULTILINE)[-1])
    return []


def _same(one: Path, other: Path) -> bool:
    with suppress(OSError):
        return one.samefile(other)
    return False
