"""Reads the facts about this node that `plan`, `setup` and `doctor` share."""

import os
from contextlib import suppress
from pathlib import Path

from nodeplugin.config.kubelet.keys import Version
from nodeplugin.config.node_facts import CgroupFacts, Placed
from nodeplugin.cpuset import CpuSet
from nodeplugin.discovery.kubelet import Kubelet
from nodeplugin.discovery.versions import parse_version, running_version
from nodeplugin.host.interrupts import Interrupts
from nodeplugin.host.procfs import Process
from nodeplugin.host.sysfs import read_text

_CONTROLLERS = ("cpu", "cpuset")
_CLOCK_SLACK = 2.0


def kubelet_version(kubelet: Kubelet) -> Version | None:
    """Return the running kubelet's version, or None if it cannot be asked.

    Only kubelet and k3s are run with --version, as another program might do anything with it.
    """
    process = kubelet.process
    tells = process and process.name.startswith(("kubelet", "k3s"))
    return running_version(process) if process and tells else None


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


def kernel_version(proc: Path) -> Version | None:
    return parse_version(read_text(proc / "sys/kernel/osrelease") or "")
