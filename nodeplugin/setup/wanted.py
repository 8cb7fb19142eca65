"""Works out the state in which a plan should leave this node.

Its functions raise CannotActError where `setup` could do harm.
"""

import os
import shlex
import subprocess
import sys
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from msgspec import structs

from nodeplugin import names, remedies
from nodeplugin.apiserver.credentials import read_access
from nodeplugin.config.node_facts import NRI_SINCE, RuntimeFacts
from nodeplugin.discovery import runtime_files
from nodeplugin.discovery.kubelet import DEFAULT_ROOT, Kubelet, node_name
from nodeplugin.discovery.node import (
    changed_since_start,
    movable_interrupts,
)
from nodeplugin.discovery.versions import installed_version
from nodeplugin.errors import BadInputError
from nodeplugin.host import procfs
from nodeplugin.host.interrupts import Interrupts
from nodeplugin.host.procfs import Process
from nodeplugin.kubelet.sockets import listens
from nodeplugin.planning import files, low_latency
from nodeplugin.planning.cores import Plan
from nodeplugin.planning.steps import DROP_IN_DIR
from nodeplugin.planning.target import Target
from nodeplugin.remedies import DROP_IN
from nodeplugin.setup import edits, state
from nodeplugin.setup.edits import CannotActError
from nodeplugin.setup.node import show
from nodeplugin.setup.state import File, Part
from nodeplugin.setup.transaction import DAEMON_UNITS, WANTED_BY
from nodeplugin.text import dotted

NRI_SOCKET = Path(names.NRI_SOCKET)
_UNITS = "/etc/systemd/system"
_PROGRAM = "/usr/local/bin/nodeplugin"
_HIDDEN_FROM_THE_UNIT = ("/home/", "/root/", "/tmp/", "/var/tmp/")
_EXTRA_ARGS = "KUBELET_EXTRA_ARGS"
_DROP_INS_SINCE = (1, 30)
_BAN_LIST_SINCE = (1, 8)  # of irqbalance


def unit_of(process: Process) -> str:
    """Name the systemd service whose main process is this one, or the wrapper that started it."""
    for each in (process, process.parent):
        if each.unit and show(each.unit, "MainPID")["MainPID"] == str(each.pid):
            return each.unit
    raise CannotActError(f"{process.name} is not the main process of a systemd service")


def kubelet_part(kubelet: Kubelet, process: Process, target: Target, text: str) -> Part:
    if target.distribution and not target.is_on("kubeadm"):
        raise CannotActError(f"{target.distribution.name} manages this kubelet")
    if kubelet.settings.unknown:
        raise CannotActError(
            f"the kubelet's settings are unknown, as it runs inside {process.name}"
        )
    if target.flags:
        raise CannotActError(f"{' and '.join(target.flags)} would beat the plan's file")
    if not target.version:
        raise CannotActError("the kubelet's version is unknown; give --kubelet-version")
    if kubelet.drop_in_dir:
        directory = Path(os.path.realpath(process.directory / "cwd"), kubelet.drop_in_dir)
        return _part({f"{directory}/{DROP_IN}": text})
    if target.version < _DROP_INS_SINCE:
        raise CannotActError(f"kubelet {dotted(target.version)} takes no drop-ins")
    # kubeadm writes the config file anew at each upgrade, and leaves this one to the node's owner.
    path = _extra_args_file(process)
    flags = f"{process.environment.get(_EXTRA_ARGS, '')} --config-dir={DROP_IN_DIR}".strip()
    edited = edits.environment_file(_text(path), _EXTRA_ARGS, flags)
    return _part({f"{DROP_IN_DIR}/{DROP_IN}": text, path: edited})


def _extra_args_file(process: Process) -> str:
    unit = show(unit_of(process), "ExecStart", "EnvironmentFiles")
    path = unit["EnvironmentFiles"].rpartition("\n")[2].rpartition(" (")[0]
    if f"${_EXTRA_ARGS}" not in unit["ExecStart"] or not path.startswith("/etc/"):
        raise CannotActError(f"the kubelet has no --config-dir, and its unit no {_EXTRA_ARGS}")
    if changed_since_start(process, path):
        raise CannotActError(f"{path} has changed since the kubelet started; restart the kubelet")
    return path


def needs_cdi(runtime: RuntimeFacts, target: Target) -> bool:
    # Only --dra is reason enough to restart a runtime for CDI alone.
    is_worth_it = target.dra or (target.can_have_dra and not listens(NRI_SOCKET))
    return runtime.cdi is False and is_worth_it


def runtime_part(runtime: RuntimeFacts, process: Process, target: Target) -> Part | None:
    nri, cdi = not listens(NRI_SOCKET), needs_cdi(runtime, target)
    if not (nri or cdi):
        return None
    if (version := runtime.version or ()) < NRI_SINCE[runtime.name]:
        raise CannotActError(f"{runtime.name} {dotted(runtime.version)} has no NRI for us")
    socket = runtime.nri.socket if nri and runtime.nri else ""
    if socket and os.path.realpath(socket) != os.path.realpath(NRI_SOCKET):
        raise CannotActError(f"{runtime.name} has its NRI socket at {socket}, not at {NRI_SOCKET}")
    if runtime.name == "cri-o":
        place = f"{runtime_files.crio_drop_in_dir(process)}/{DROP_IN}"
        return _part({place: "[crio.nri]\nenable_nri = true\n"})
    if not (config := runtime_files.containerd_files(process, is_old=version < (2,))):
        raise CannotActError(
            f"{runtime.config} or a file that it imports is missing or is not valid; "
            "containerd config dump tells which"
        )
    cwd = Path(os.path.realpath(process.directory / "cwd"))
    texts = edits.containerd_files(config, lambda path: _text(str(cwd / path)), nri, cdi)
    return _part({str(cwd / path): text for path, text in texts.items()})


def host_part(plan: Plan, target: Target, cgroup_root: Path) -> Part:
    """Return the files and kernel settings that keep daemons and interrupts on the system CPUs.

    On cgroup v1 the host's daemons are left alone, as confining them there takes a reboot.
    """
    units = target.host_units if target.cgroup_version == 2 else ()
    texts = {}
    for unit in units:
        section = unit.partition(".")[2].title()
        texts[f"{_UNITS}/{unit}.d/{DROP_IN}"] = f"[{section}]\nAllowedCPUs={plan.system}\n"
    if show("irqbalance", "LoadState")["LoadState"] == "loaded":
        is_old = (installed_version("irqbalance") or _BAN_LIST_SINCE) < _BAN_LIST_SINCE
        texts |= remedies.irqbalance_files(plan.machine.online - plan.system, as_mask=is_old)
    interrupts = Interrupts(procfs.PROCFS / "irq")
    stray = (irq for irq in movable_interrupts(procfs.PROCFS) or () if irq.cpus - plan.system)
    knobs = [interrupts.mask_file(irq.number) for irq in stray]
    # systemd sets these cpusets itself but never puts them back, so they are listed for the undo.
    knobs += [str(path) for unit in units if (path := cgroup_root / unit / "cpuset.cpus").exists()]
    return Part(_part(texts).files, dict.fromkeys(knobs, str(plan.system)))


def daemon_part(kubelet: Kubelet, target: Target, texts: Mapping[str, str]) -> Part:
    shipped = resources.files(__package__) / "units"
    wanted: dict[str, str | None] = {remedies.CONFIG_PATH: texts[files.CONFIG]}
    links, command = {}, _own_command()
    for name in (f"{unit}.service" for unit in DAEMON_UNITS):
        wanted[f"{_UNITS}/{name}"] = (shipped / name).read_text().replace(_PROGRAM, command)
        links[f"{WANTED_BY}/{name}"] = File(f"{_UNITS}/{name}".encode(), is_link=True)
    flags = [] if kubelet.root == str(DEFAULT_ROOT) else [f"--kubelet-dir={kubelet.root}"]
    rights = ""
    if kubeconfig := _usable_kubeconfig(kubelet, is_needed=target.dra):
        flags += ["--dra"] * target.dra
        flags += [f"--kubeconfig={kubeconfig}", f"--node-name={node_name(kubelet)}"]
        rights = (shipped / "cdi.conf").read_text().replace(str(DEFAULT_ROOT), kubelet.root)
    if any(shlex.quote(flag) != flag or "%" in flag for flag in flags):
        raise CannotActError(f"a unit cannot hold the flags {shlex.join(flags)} as they are")
    environment = f'[Service]\nEnvironment="NODEPLUGIN_FLAGS={" ".join(flags)}"\n' if flags else ""
    drop_in = texts.get(low_latency.DROP_IN, "") + rights + environment
    wanted[f"{_UNITS}/nodeplugin.service.d/{DROP_IN}"] = drop_in or None
    return Part(_part(wanted).files | links)


def _usable_kubeconfig(kubelet: Kubelet, is_needed: bool) -> str | None:
    """Return the kubelet's kubeconfig, with which the daemon can serve claims, if it is usable."""
    fault = "--dra needs the kubelet's --kubeconfig, and it has none"
    try:
        if path := kubelet.places.get("kubeconfig"):
            read_access(kubelet.file(path))
            return path
    except BadInputError as error:
        fault = (
            "for --dra, add --no-daemon and install the DaemonSet, as the daemon cannot use the "
            f"kubelet's kubeconfig: {error}"
        )
    if is_needed:
        raise CannotActError(fault)
    return None


def _own_command() -> str:
    if os.path.realpath(sys.argv[0]) == os.path.realpath(_PROGRAM):
        return _PROGRAM
    places = (sys.executable, os.path.realpath(sys.executable), __file__)
    if hidden := next((place for place in places if place.startswith(_HIDDEN_FROM_THE_UNIT)), None):
        raise CannotActError(
            f"the daemon's unit may not read {hidden}; install nodeplugin under /opt or "
            "/usr/local, or add --no-daemon"
        )
    command = [sys.executable, "-Im", "nodeplugin"]
    if subprocess.run([*command, "--version"], capture_output=True).returncode:
        raise CannotActError(
            f"nodeplugin is not installed in {sys.executable}; use systemd/install"
        )
    return shlex.join(command)


def _text(path: str) -> str:
    data = Path(path).read_bytes() if os.path.exists(path) else b""
    return data.decode(errors="surrogateescape")


def _part(texts: Mapping[str, str | None]) -> Part:
    """Turn texts, by their paths, into the files to write.

    A text of None removes its file. A file that exists keeps its mode and its owner, and a link to
    it stays a link.
    """
    found: dict[str, File | None] = {}
    for name, text in texts.items():
        path = os.path.realpath(name)
        if os.path.exists(path) and not os.path.isfile(path):
            raise CannotActError(f"{name} is not a plain file; is its unit masked?")
        data = (text or "").encode(errors="surrogateescape")
        now = state.read_file(path) or File(b"")
        found[path] = None if text is None else structs.replace(now, data=data)
    return Part(found)
