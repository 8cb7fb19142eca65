"""Finds the kubelet, and reads its settings as it does: config file, drop-ins, then flags."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from nodeplugin.config.go_flags import parse_flags, rancher_flags
from nodeplugin.config.kubelet.keys import ENDPOINT, Fields, all_unknown, gate_fields, own_fields
from nodeplugin.config.kubelet.manifests import file_fields
from nodeplugin.config.kubelet.settings import KubeletSettings, merge
from nodeplugin.config.node_facts import CpuManagerState
from nodeplugin.discovery.embedded_kubelets import Flags, inside_k3s, inside_kubelite, k3s_role
from nodeplugin.errors import BadInputError
from nodeplugin.host import procfs
from nodeplugin.host.procfs import Process
from nodeplugin.host.sysfs import read_text
from nodeplugin.host.yaml_files import blaming, read_documents
from nodeplugin.names import CPU_MANAGER_STATE, KUBELET_DIR, POD_RESOURCES_SOCKET

DEFAULT_ROOT = Path(KUBELET_DIR)
_EXTRA_ARGS_FILES = (Path("/etc/default/kubelet"), Path("/etc/sysconfig/kubelet"))
_PLACES = ("config", "config-dir", "kubeconfig", "root-dir", "hostname-override")


@dataclass(frozen=True, slots=True)
class Kubelet:
    settings: KubeletSettings
    root: str  # its root directory, as the kubelet sees it
    process: Process | None = None
    service: str = "kubelet"  # its systemd unit
    drop_in_dir: str | None = None
    places: dict[str, str] = field(default_factory=dict)  # the flags that say where things are
    answers_in: Path | None = None  # its root as we see it, if the kubelet listens there

    @property
    def runs(self) -> bool:
        return bool(self.process or self.answers_in)

    @property
    def endpoint(self) -> str | None:
        """The path of the runtime's socket as the kubelet sees it, or None if unknown."""
        path = re.sub(r"(?i)^unix:(//)?", "", self.settings.endpoint)
        return path if ENDPOINT not in self.settings.unknown and os.path.isabs(path) else None

    @property
    def runtime_socket(self) -> Path | None:
        """The path at which we can open the runtime's socket. It needs the kubelet's process."""
        return self.process.file(self.endpoint) if self.process and self.endpoint else None

    def file(self, path: str) -> Path:
        return self.process.file(path) if self.process else Path(path)

    def read_state(self) -> CpuManagerState | None:
        return read_cpu_manager_state(self.file(f"{self.root}/{CPU_MANAGER_STATE}"))


def read_cpu_manager_state(path: Path) -> CpuManagerState | None:
    """Return what the kubelet's CPU manager has saved, or None if the file cannot be read."""
    text = read_text(path)
    return None if text is None else CpuManagerState.parse(text)


def find_kubelet(root: Path, proc: Path = procfs.PROCFS) -> Kubelet | None:
    """Find the kubelet whose root directory is `root`, or return None.

    The process that listens in `root` comes first, then a process with a kubelet's name, and then
    the config file that kubeadm left.
    """
    listener = _listener(root, proc)
    if listener and listener.is_node_service and _is_known(listener):
        flags = _flags(listener)
        return _running(listener, flags, dict(flags).get("root-dir") or str(root), root)
    for process in procfs.services(proc, "kubelet|kubelite|k3s(-server|-agent)?"):
        if _is_known(process):
            flags = _flags(process)
            own_root = dict(flags).get("root-dir") or str(DEFAULT_ROOT)
            seen_at = process.file(own_root)
            if root in (DEFAULT_ROOT, Path(own_root)) or _same(root, seen_at):
                elsewhere = seen_at if _listener(seen_at, proc) else None
                return _running(process, flags, own_root, root if listener else elsewhere)
    unseen = all_unknown("its flags cannot be seen") if listener else None
    if os.path.isfile(root / "config.yaml"):
        flags = [("config", str(root / "config.yaml")), *_kubeadm_flags(root)]
    elif not listener:
        return None
    else:
        flags = []
    return Kubelet(_read(flags, None, unseen), str(root), answers_in=root if listener else None)


def only_asked(root: Path, proc: Path = procfs.PROCFS) -> Kubelet | None:
    """Describe a kubelet whose files cannot be read, or return None if it does not listen.

    Every setting is marked as unknown, and the caller can only ask the kubelet itself.
    """
    settings = merge([], [], all_unknown("its config is unreadable"))
    answers = _listener(root, proc)
    return Kubelet(settings, str(root), answers_in=root) if answers else None


def given_kubelet(root: Path, paths: Sequence[Path], argv: Sequence[str]) -> Kubelet:
    """Describe a kubelet from the files, drop-in directories and flags that the user gave."""
    flags = parse_flags(argv) + rancher_flags([], argv)
    files = _own_files(flags, None)
    for start in paths:
        for path in _drop_ins(start) if os.path.isdir(start) else [start]:
            with blaming(path):
                documents = read_documents(path, last_wins=True)
                if extra := rancher_flags(documents, []):  # the config.yaml of k3s or RKE2
                    flags += extra
                else:
                    files.append((str(path), file_fields(documents)))
    return Kubelet(merge(files, flags), str(root))


def find_runtime_socket(root: Path, proc: Path = procfs.PROCFS) -> Path | None:
    with suppress(BadInputError):
        if kubelet := find_kubelet(root, proc):
            return kubelet.runtime_socket
    return None


def node_name(kubelet: Kubelet | None) -> str:
    return ((kubelet and kubelet.places.get("hostname-override")) or os.uname().nodename).lower()


def _listener(root: Path, proc: Path) -> Process | None:
    return procfs.listener(proc, root / POD_RESOURCES_SOCKET)


def _is_known(process: Process) -> bool:
    return bool(_is_plain(process) or k3s_role(process) or process.name == "kubelite")


def _is_plain(process: Process) -> bool:
    """Tell whether the process is the kubelet program itself.

    A script called kubelet has the same process name, but its interpreter's command line.
    """
    return Path(process.argv[0]).name.startswith("kubelet")


def _flags(process: Process) -> Flags:
    if k3s_role(process):
        return inside_k3s(process, _service(process))
    if process.name == "kubelite":
        return inside_kubelite(process)
    return parse_flags(process.argv[1:])


def _running(process: Process, flags: Flags, root: str, answers_in: Path | None) -> Kubelet:
    # A program that embeds the kubelet may set anything, so only the settings we saw are known.
    unseen = None if _is_plain(process) else all_unknown(f"it runs inside {process.name}")
    places = {name: value for name, value in dict(flags).items() if name in _PLACES and value}
    settings, drop_ins = _read(flags, process, unseen), places.get("config-dir")
    return Kubelet(settings, root, process, _service(process), drop_ins, places, answers_in)


def _service(process: Process) -> str:
    """Name the kubelet's systemd unit.

    The parent's unit is tried first, as a kubelet can move itself to another service's cgroup.
    """
    for unit in (process.parent.unit, process.unit):
        if re.search("kube|k3s|rke2|k0s", unit):  # and not that of the shell that started it
            return unit
    return {"server": "k3s", "agent": "k3s-agent"}.get(k3s_role(process) or "", "kubelet")


def _read(flags: Flags, process: Process | None, unseen: Fields | None) -> KubeletSettings:
    return merge(_own_files(flags, process), flags, unseen)


def _own_files(flags: Flags, process: Process | None) -> list[tuple[str, Fields]]:
    files = []
    for name in filter(None, map(dict(flags).get, ("config", "config-dir"))):
        start = process.file(name) if process else Path(name)
        for path in _drop_ins(start) if os.path.isdir(start) else [start]:
            shown = str(name / path.relative_to(start))
            with blaming(shown):  # the kubelet reads only the first document
                first = read_documents(path, last_wins=True)[:1]
                files += [(shown, own_fields(each) | gate_fields(each)) for each in first]
    return files


def _drop_ins(directory: Path) -> list[Path]:
    """List the `.conf` files in a directory and its subdirectories, as the kubelet does."""
    return sorted(path for path in directory.rglob("*.conf") if os.path.isfile(path))


def _kubeadm_flags(root: Path) -> Flags:
    """Return kubeadm's flags for the kubelet, and those that the node's owner or `setup` added."""
    files = [root / "kubeadm-flags.env", *(_EXTRA_ARGS_FILES if root == DEFAULT_ROOT else ())]
    text = "\n".join(read_text(file) or "" for file in files)
    assigned = dict(re.findall(r"(?m)^\s*KUBELET_(KUBEADM|EXTRA)_ARGS=(.*)", text))
    return parse_flags(word.strip("\"'") for word in " ".join(assigned.values()).split())


def _same(one: Path, other: Path) -> bool:
    with suppress(OSError):
        return one.samefile(other)
    return False
