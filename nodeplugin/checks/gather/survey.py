"""Gathers the facts that `doctor` judges. It changes nothing on the node."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nodeplugin.checks.facts import CgroupFacts, CpuManagerState, KubeletFacts, Placed
from nodeplugin.config.kubelet import Version
from nodeplugin.host import procfs
from nodeplugin.host.interrupts import Interrupts
from nodeplugin.host.kubelet_config import Kubelet
from nodeplugin.host.sysfs import read_text
from nodeplugin.host.versions import parse_version, running_version

_CONTROLLERS = ("cpu", "cpuset")
_PARTITIONING = "/etc/kubernetes/openshift-workload-pinning"
_CLOCK_SLACK = 2.0


def kubelet_facts(kubelet: Kubelet, proc: Path) -> KubeletFacts:
    process, state = kubelet.process, kubelet.read_state()
    return KubeletFacts(
        settings=kubelet.settings,
        root=kubelet.root,
        service=kubelet.service,
        version=running_version(process) if process else None,
        state=None if state is None else CpuManagerState.parse(state),
        edited=tuple(_edited(kubelet)),
        partitioned=os.path.exists(procfs.init(proc).file(_PARTITIONING)),
    )


def _edited(kubelet: Kubelet) -> Iterator[str]:
    process = kubelet.process
    if process and process.name == "kubelet":  # k3s writes its own files after it starts
        for name in kubelet.settings.sources:
            with suppress(OSError):
                if process.file(name).stat().st_mtime > process.started_at + _CLOCK_SLACK:
                    yield name


def cgroup_facts(root: Path) -> CgroupFacts | None:
    if (listed := read_text(root / "cgroup.controllers")) is not None:
        return CgroupFacts(2, tuple(name for name in _CONTROLLERS if name not in listed.split()))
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
