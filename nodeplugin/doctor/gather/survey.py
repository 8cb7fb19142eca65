"""Gathers the facts that `doctor` judges. It changes nothing on the node."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from nodeplugin.config.documents import dig, parse_documents
from nodeplugin.config.kubelet import rules
from nodeplugin.config.kubelet.keys import Version
from nodeplugin.config.kubelet.settings import KubeletSettings
from nodeplugin.cpuset import CpuSet
from nodeplugin.discovery.kubelet import Kubelet
from nodeplugin.discovery.versions import parse_version, running_version
from nodeplugin.doctor.facts import CgroupFacts, CpuManagerState, KubeletFacts, Placed
from nodeplugin.doctor.gather import live_kubelet
from nodeplugin.errors import BadInputError
from nodeplugin.host import procfs
from nodeplugin.host.interrupts import Interrupts
from nodeplugin.host.procfs import Process
from nodeplugin.host.sysfs import read_text
from nodeplugin.host.yaml_files import read_bounded

_CONTROLLERS = ("cpu", "cpuset")
_PARTITIONING = "/etc/kubernetes/openshift-workload-pinning"
_CLOCK_SLACK = 2.0


def kubelet_facts(
    kubelet: Kubelet, proc: Path, online: CpuSet, served: KubeletSettings | None
) -> KubeletFacts:
    """`served` is what /configz gave."""
    text, on_disk = kubelet.read_state(), kubelet.settings
    state = None if text is None else CpuManagerState.parse(text)
    return KubeletFacts(
        settings=live_kubelet.in_force(kubelet, state, online, served),
        root=kubelet.root,
        service=kubelet.service,
        version=kubelet_version(kubelet),
        state=state,
        edited=tuple(_edited(kubelet)),
        partitioned=os.path.exists(procfs.init(proc).file(_PARTITIONING)),
        next_start=replace(on_disk, faults=(*_refusals(kubelet), *on_disk.faults)),
    )


def kubelet_version(kubelet: Kubelet) -> Version | None:
    """Another program around it might take --version for anything."""
    process = kubelet.process
    tells = process and process.name.startswith(("kubelet", "k3s"))
    return running_version(process) if process and tells else None


def _refusals(kubelet: Kubelet) -> Iterator[str]:
    for name in kubelet.settings.sources:
        with suppress(BadInputError):  # it has changed since it was read
            data = read_bounded(kubelet.file(name))
            documents = parse_documents(data, last_wins=True)
            if documents and dig(documents[0], "kind") == "KubeletConfiguration":
                yield from (f"{name}: {fault}" for fault in rules.refusals(data))


def _edited(kubelet: Kubelet) -> Iterator[str]:
    process = kubelet.process
    if process and process.name == "kubelet":  # k3s writes its own files after it starts
        yield from (name for name in kubelet.settings.sources if changed_since_start(process, name))


def changed_since_start(process: Process, path: str) -> bool:
    with suppress(OSError):
        return process.file(path).stat().st_mtime > process.started_at + _CLOCK_SLACK
    return False


def cgroup_facts(root: Path) -> CgroupFacts | None:
    if (listed := read_text(root / "cgroup.controllers")) is not None:
        absent = tuple(name for name in _CONTROLLERS if name not in listed.split())
        limits = {d.name: read_text(d / "cpuset.cpus.effective") for d in root.glob("kubepods*")}
        return CgroupFacts(2, absent, {name: CpuSet.parse(v) for name, v in limits.items() if v})
    if any(root.glob("*/tasks")):
        missing = (name for name in _CONTROLLERS if not os.path.exists(root / name / "tasks"))
        return CgroupFacts(1, tuple(missing))
    return None


def kernel_version(proc: Path) -> Version | None:
    return parse_version(read_text(proc / "sys/kernel/osrelease") or "")


def command_line(proc: Path) -> str | None:
    return read_text(proc / "cmdline")


def host_processes(proc: Path) -> tuple[Placed, ...] | None:
    if not sees_host(proc):
        return None
    return tuple(
        Placed(process.pid, process.name, process.allowed_cpus)
        for process in procfs.processes(proc)
        if process.pid != os.getpid() and process.is_user_program and not process.in_pod
    )


def sees_host(proc: Path) -> bool:
    first = procfs.init(proc)
    return bool(first.name) and not first.in_pod


def movable_interrupts(proc: Path) -> tuple[Placed, ...] | None:
    interrupts = Interrupts(proc / "irq")
    try:
        return tuple(
            Placed(number, name, cpus)
            for number in interrupts.numbers()
            if (name := interrupts.movable_handler(number)) and (cpus := interrupts.mask(number))
        )
    except OSError:
        return None


def runtime_affinity(runtime: Process | None, cgroup_root: Path, online: CpuSet) -> CpuSet | None:
    """Its mask, if that is narrower than its cpuset, and so was asked for."""
    if not runtime or not (mask := runtime.allowed_cpus):
        return None
    below = Path(runtime.cgroup.lstrip("/"))
    limits = (read_text(cgroup_root / d / "cpuset.cpus.effective") for d in (below, *below.parents))
    return mask if CpuSet.parse(next(filter(None, limits), str(online))) - mask else None
