"""Works out what is left to do on this node, for a plan or for `--undo`."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from nodeplugin.config.node_facts import RuntimeFacts
from nodeplugin.discovery.kubelet import Kubelet
from nodeplugin.discovery.runtime import runtime_process
from nodeplugin.host.procfs import PROCFS
from nodeplugin.planning import files
from nodeplugin.planning.cores import Plan
from nodeplugin.planning.target import Target
from nodeplugin.setup import read_back, state, wanted
from nodeplugin.setup.edits import CannotActError
from nodeplugin.setup.journal import Record, Services
from nodeplugin.setup.node import LocalNode, show
from nodeplugin.setup.state import Part, State
from nodeplugin.setup.transaction import Checks

_CGROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True, slots=True)
class Job:
    node: LocalNode
    wanted: State  # only the stages that have something to do
    checks: Checks = field(default_factory=dict)


def check_host() -> None:
    if not os.path.isdir("/run/systemd/system"):
        raise CannotActError("systemd does not run this machine")
    if os.geteuid():
        raise CannotActError("it needs root; use sudo")


def for_plan(
    plan: Plan,
    target: Target,
    texts: Mapping[str, str],
    kubelet: Kubelet | None,
    runtime: RuntimeFacts | None,
    with_daemon: bool,
    timeout: float,
) -> Job:
    if not (kubelet and kubelet.process and kubelet.answers_in):
        raise CannotActError("no kubelet answers here; nodeplugin doctor may tell why")
    if kubelet.file("/") != Path("/"):
        raise CannotActError("the kubelet sees other files than this program does")
    parts: State = {
        "kubelet": wanted.kubelet_part(kubelet, kubelet.process, target, texts[files.KUBELET]),
        "host": wanted.host_part(plan, target, _CGROUPS),
    }
    if with_daemon:
        parts["daemon"] = wanted.daemon_part(kubelet, target, texts)
    socket = kubelet.runtime_socket
    if not (runtime and runtime.answered):
        raise CannotActError(f"neither containerd nor CRI-O answers at {socket}")
    if not (process := runtime_process(PROCFS, socket)):
        raise CannotActError(f"found no process of {runtime.name}")
    switches = wanted.runtime_part(runtime, process, target)
    unit = wanted.unit_of(process) if switches else ""
    node = LocalNode(
        Services(wanted.unit_of(kubelet.process), kubelet.root, unit, str(socket)), timeout
    )
    banned = plan.machine.online - plan.system
    checks: Checks = {
        "runtime": partial(
            read_back.runtime, runtime.name, socket, wanted.needs_cdi(runtime, target)
        ),
        "host": partial(read_back.irqbalance, banned),
        "kubelet": partial(read_back.kubelet, node, plan.exclusive),
    }
    has_strays = any(map(state.is_interrupt, parts["host"].knobs))
    undone = {
        "kubelet": node.allocatable() != plan.exclusive,
        "host": has_strays or bool(read_back.irqbalance_fault(banned)),
        "daemon": with_daemon and not daemon_is_ours(),
    }
    todo = {stage: part for stage, part in parts.items() if undone[stage] or state.differing(part)}
    todo |= {"runtime": switches} if switches else {}
    return Job(node, todo, checks)


def for_undo(record: Record, timeout: float) -> Job:
    original = record.original.items()
    todo: dict[state.Stage, Part] = {s: p for s, p in original if p.knobs or state.differing(p)}
    return Job(LocalNode(record.services, timeout), todo)


def daemon_is_ours() -> bool:
    return show("nodeplugin", "ActiveState")["ActiveState"] == "active"
