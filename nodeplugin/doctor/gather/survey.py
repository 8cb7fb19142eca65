"""Gathers the facts that `doctor` judges. It changes nothing on the node."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nodeplugin import remedies
from nodeplugin.config import Config, Pool
from nodeplugin.config.documents import dig, parse_documents
from nodeplugin.config.kubelet import rules
from nodeplugin.config.kubelet.keys import ENDPOINT
from nodeplugin.config.kubelet.settings import KubeletFault, KubeletSettings
from nodeplugin.config.node_facts import Placed
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.discovery.config_source import ConfigSource
from nodeplugin.discovery.irqbalance import find_irqbalance
from nodeplugin.discovery.kubelet import (
    Kubelet,
    find_kubelet,
    find_runtime_socket,
    given_kubelet,
    node_name,
    only_asked,
)
from nodeplugin.discovery.node import (
    cgroup_facts,
    changed_since_start,
    kernel_version,
    kubelet_version,
    movable_interrupts,
)
from nodeplugin.discovery.runtime import describe_runtime, runtime_process
from nodeplugin.discovery.versions import installed_version
from nodeplugin.doctor.facts import DaemonFacts, KubeletFacts, NodeFacts
from nodeplugin.doctor.gather import live_kubelet
from nodeplugin.doctor.gather.live_kubelet import ask_configz
from nodeplugin.errors import BadInputError
from nodeplugin.host import procfs
from nodeplugin.host.procfs import Process
from nodeplugin.host.sysfs import read_text
from nodeplugin.host.yaml_files import read_bounded
from nodeplugin.kubelet.sockets import listens
from nodeplugin.pools import Layout
from nodeplugin.status import StatusReport
from nodeplugin.topology import Machine

_PARTITIONING = "/etc/kubernetes/openshift-workload-pinning"


@dataclass(frozen=True, slots=True, kw_only=True)
class Scope:
    """Where `doctor` is to look, and what it is to check for."""

    source: ConfigSource
    pools_are_given: bool  # otherwise they are the daemon's, or those of the installed config
    kubelet_config: Sequence[Path]  # this and the flags take the place of the running kubelet's
    kubelet_flags: Sequence[str]
    kubeconfig: Path | None  # an administrator's, to ask the kubelet's /configz
    node_name: str | None
    cri_socket: Path | None
    nri_socket: Path
    cgroup_root: Path
    procfs: Path
    needs_cdi: bool
    low_latency: bool
    no_balancing: bool


def gather(
    scope: Scope, machine: Machine, status: StatusReport | None, daemon: DaemonFacts
) -> NodeFacts:
    proc, kubelet, kubelet_fault = scope.procfs, None, None
    if by_hand := bool(scope.kubelet_config or scope.kubelet_flags):
        kubelet = given_kubelet(scope.source.kubelet_dir, scope.kubelet_config, scope.kubelet_flags)
    else:
        try:
            kubelet = find_kubelet(scope.source.kubelet_dir, proc)
        except BadInputError as error:
            kubelet, kubelet_fault = only_asked(scope.source.kubelet_dir, proc), str(error)
    layout, config_fault = _layout(scope, machine, status, kubelet)
    accounted_for = by_hand or kubelet_fault or (kubelet and kubelet.runs)
    cri_socket = scope.cri_socket or (kubelet.runtime_socket if kubelet else None)
    if by_hand and not cri_socket:  # the runtime is still that of the running kubelet
        cri_socket = find_runtime_socket(scope.source.kubelet_dir, proc)
    may_ask = cri_socket and (scope.cri_socket or os.access(cri_socket, os.W_OK))
    runtime = runtime_process(proc, cri_socket or _stated_socket(kubelet, proc))
    served = None
    if scope.kubeconfig:
        served = ask_configz(scope.kubeconfig, scope.node_name or node_name(kubelet))
        kubelet = kubelet or Kubelet(served, str(scope.source.kubelet_dir))
    return NodeFacts(
        online=machine.online,
        layout=layout,
        config_fault=config_fault,
        kubelet=kubelet_facts(kubelet, proc, machine.online, served) if kubelet else None,
        kubelet_fault=kubelet_fault,
        kubelet_stopped=not accounted_for and sees_host(proc),
        runtime=describe_runtime(runtime, cri_socket),
        nri_socket=str(scope.nri_socket),
        nri_listens=bool(status and status.runtime.connected) or listens(scope.nri_socket),
        cgroups=cgroup_facts(scope.cgroup_root),
        systemd=procfs.init(proc).name == "systemd",
        kernel=kernel_version(proc),
        host_processes=host_processes(proc),
        interrupts=movable_interrupts(proc),
        irqbalance=find_irqbalance(proc),
        daemon=daemon,
        needs_cdi=scope.needs_cdi,
        low_latency=scope.low_latency,
        no_balancing=scope.no_balancing,
        command_line=command_line(proc),
        cri_socket=str(cri_socket) if may_ask else None,
        runtime_affinity=runtime_affinity(runtime, scope.cgroup_root, machine.online),
    )


def _stated_socket(kubelet: Kubelet | None, proc: Path) -> Path | None:
    """Return the endpoint that the files of a stopped kubelet name, if they name one."""
    if kubelet and kubelet.endpoint and ENDPOINT in kubelet.settings.origins:
        return procfs.init(proc).file(kubelet.endpoint)
    return None


def _layout(
    scope: Scope, machine: Machine, status: StatusReport | None, kubelet: Kubelet | None
) -> tuple[Layout | None, str | None]:
    """Return the pools to check, or else why the installed config gives none.

    Pools that the flags name come first, then the running daemon's, then the installed config's.
    """
    source = replace(scope.source, kubelet=kubelet)
    if scope.pools_are_given:
        return source.load(), None
    if status and any(pool.domain for pool in status.pools):
        pools = tuple(
            Pool(p.name, NO_CPUS, domain=CpuSet.parse(p.domain or "")) for p in status.pools
        )
        config = Config(reserved_cpus=CpuSet.parse(status.reserved_cpus), cores_per_pool=1)
        return Layout(machine, config, pools), None
    if status:
        pools = tuple(Pool(p.name, CpuSet.parse(p.configured_cpus)) for p in status.pools)
        config = Config(pools=pools, reserved_cpus=CpuSet.parse(status.reserved_cpus))
        return Layout(machine, config, pools), None
    installed = procfs.init(scope.procfs).file(remedies.CONFIG_PATH)
    try:
        return replace(source, path=installed).load() if os.path.exists(installed) else None, None
    except BadInputError as error:
        return None, str(error)


def kubelet_facts(
    kubelet: Kubelet, proc: Path, online: CpuSet, served: KubeletSettings | None
) -> KubeletFacts:
    """Gather the facts about the kubelet. `served` is what its /configz gave, if it was asked."""
    state, on_disk = kubelet.read_state(), kubelet.settings
    return KubeletFacts(
        settings=live_kubelet.in_force(kubelet, state, online, served),
        root=kubelet.root,
        service=kubelet.service,
        version=kubelet_version(kubelet),
        installed_version=None if kubelet.runs else installed_version("kubelet"),
        state=state,
        edited=tuple(_edited(kubelet)),
        partitioned=os.path.exists(procfs.init(proc).file(_PARTITIONING)),
        next_start=replace(on_disk, faults=(*_refusals(kubelet), *on_disk.faults)),
    )


def _refusals(kubelet: Kubelet) -> Iterator[KubeletFault]:
    for name in kubelet.settings.sources:
        with suppress(BadInputError):  # the file has changed since it was read
            data = read_bounded(kubelet.file(name))
            documents = parse_documents(data, last_wins=True)
            if documents and dig(documents[0], "kind") == "KubeletConfiguration":
                yield from rules.refusals(name, data)


def _edited(kubelet: Kubelet) -> Iterator[str]:
    process = kubelet.process
    if process and process.name == "kubelet":  # k3s writes its own files after it starts
        yield from (name for name in kubelet.settings.sources if changed_since_start(process, name))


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


def runtime_affinity(runtime: Process | None, cgroup_root: Path, online: CpuSet) -> CpuSet | None:
    """Return the runtime's affinity mask if it is narrower than its cpuset, and so was set."""
    if not runtime or not (mask := runtime.allowed_cpus):
        return None
    below = Path(runtime.cgroup.lstrip("/"))
    limits = (read_text(cgroup_root / d / "cpuset.cpus.effective") for d in (below, *below.parents))
    return mask if CpuSet.parse(next(filter(None, limits), str(online))) - mask else None
