"""Finds how the kubelet gives out CPUs, and the running containers that have some."""

import asyncio
import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from nodeplugin import names
from nodeplugin.advice.observed import Mixed, NodeCpus, Occupant
from nodeplugin.advice.report import LeftOut
from nodeplugin.config.kubelet.keys import OPTIONS, WHOLE_CORES_OPTION
from nodeplugin.config.node_facts import CpuManagerState
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.discovery.kubelet import Kubelet, find_kubelet, only_asked
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.host.cgroups import Cgroups, cap_of
from nodeplugin.host.cpu_stats import read_quota
from nodeplugin.host.sysfs import read_efficient_cpus, read_machine
from nodeplugin.kubelet import cri, pod_resources
from nodeplugin.kubelet.pod_resources import Allocation, ListedPod
from nodeplugin.kubelet.sockets import listens
from nodeplugin.status import StatusReport
from nodeplugin.topology import Machine

_TICKETS = tuple(f"{each}/" for each in (*names.DEFAULT_RESOURCES, names.PROTOTYPE_RESOURCE))


@dataclass(frozen=True, slots=True)
class Paths:
    kubelet_dir: Path
    cri_socket: Path | None
    cgroup_root: Path
    sysfs: Path
    procfs: Path


class Survey(NamedTuple):
    node: NodeCpus
    subjects: list[Occupant]
    left_out: list[LeftOut]


def survey(paths: Paths, status: StatusReport | None) -> Survey:
    """Look at the node. `status` is that of a daemon, if one runs."""
    machine, (kubelet, root) = read_machine(paths.sysfs), _kubelet(paths)
    if not (allocatable := pod_resources.allocatable_cpus_blocking(root)):
        raise OperationError(
            "the kubelet does not have the static CPU manager policy, so no container has "
            "exclusive CPUs that a pool could free; set cpuManagerPolicy: static first"
        )
    pods = asyncio.run(pod_resources.list_pods(root))
    taken = [each.exclusive for pod in pods for each in pod.containers.values() if each.exclusive]
    if not taken:
        raise OperationError(
            "no container on this node has exclusive CPUs; run this where a Guaranteed pod "
            "requests whole CPUs"
        )
    state = kubelet.read_state()
    running = cri.running_containers(_runtime_socket(paths, kubelet))
    subjects, left_out = _match(pods, running, Cgroups(paths.cgroup_root), state, status)
    multiple, assumed = _multiple(kubelet, status, machine, taken)
    unread = f"{names.CPU_MANAGER_STATE} cannot be read, so init containers were not counted."
    node = NodeCpus(
        machine,
        reserved=machine.online - allocatable,
        multiple=multiple,
        pools=CpuSet.union(CpuSet.parse(pool.cpus) for pool in (status.pools if status else ())),
        efficient=read_efficient_cpus(paths.sysfs, machine),
        notes=tuple(filter(None, (assumed, "" if state else f"The kubelet's {unread}"))),
    )
    return Survey(node, subjects, left_out)


def _kubelet(paths: Paths) -> tuple[Kubelet, Path]:
    """Return the kubelet, and the directory in which it answers us."""
    try:
        kubelet = find_kubelet(paths.kubelet_dir, paths.procfs)
    except BadInputError:
        kubelet = only_asked(paths.kubelet_dir, paths.procfs)
    if kubelet and kubelet.answers_in:
        return kubelet, kubelet.answers_in
    socket = pod_resources.socket_path(paths.kubelet_dir)
    if listens(socket) is None:
        raise OperationError(f"the kubelet's {socket} is for root only; run this with sudo")
    raise OperationError(
        f"no kubelet answers at {socket}; run this on a node, or set --kubelet-dir"
    )


def _runtime_socket(paths: Paths, kubelet: Kubelet) -> Path:
    if named := paths.cri_socket or kubelet.runtime_socket:
        return named
    usual = (cri.find_socket(*each) for each in (("cri-o", ""), ("containerd", "k3s")))
    if found := next(filter(listens, usual), None):
        return found
    raise OperationError("found no socket of a container runtime; name it with --cri-socket")


def _multiple(
    kubelet: Kubelet, status: StatusReport | None, machine: Machine, taken: Sequence[CpuSet]
) -> tuple[int, str]:
    """Return the multiple in which CPUs are given out, and a note if that is a guess."""
    width = machine.threads_per_core
    if OPTIONS not in kubelet.settings.unknown:
        return width if kubelet.settings.options.get(WHOLE_CORES_OPTION) else 1, ""
    if status and status.cpu_multiple > 1:  # a daemon that cannot tell says 1 too
        return status.cpu_multiple, ""
    if width == 1 or any(len(cpus) % width for cpus in taken):
        return 1, ""
    return width, f"The kubelet's options cannot be read, so {WHOLE_CORES_OPTION} is assumed."


def _match(
    pods: Sequence[ListedPod],
    running: Sequence[cri.RunningContainer],
    cgroups: Cgroups,
    state: CpuManagerState | None,
    status: StatusReport | None,
) -> tuple[list[Occupant], list[LeftOut]]:
    paths = dict(_container_cgroups(cgroups, {each.id for each in running}))
    if running and not paths:
        raise OperationError(
            f"found no container's cgroup under {cgroups.root}; set --cgroup-root to the host's"
        )
    subjects, left_out = {}, {}
    for pod in pods:
        for name, allocation in pod.containers.items():
            if not allocation.exclusive:
                continue
            whole_name = f"{pod.namespace}/{pod.name}/{name}"
            left_out[whole_name] = LeftOut(whole_name, "it is not running")
            for each in running:
                if each.name != (pod.namespace, pod.name, name) or each.id not in paths:
                    continue
                path = paths[each.id]
                # A pod and its successor have one name, and only their CPUs tell them apart.
                cpuset = cgroups.effective_cpuset(cgroups.leaf(path), on_v1=True)
                if cpuset is None or allocation.exclusive <= cpuset:
                    mixed = _mixed(each.id, allocation, status, cgroups, path)
                    floor = _floor(state, each.pod_uid, pod.containers) if state else 0
                    subjects[whole_name] = Occupant(
                        *each.name, allocation.exclusive, path, mixed, floor
                    )
    return [*subjects.values()], [each for name, each in left_out.items() if name not in subjects]


def _container_cgroups(cgroups: Cgroups, ids: set[str]) -> Iterator[tuple[str, str]]:
    """Yield each container's id and cgroup. Every runtime and driver puts the id into its name."""
    top = cgroups.directory("cpu", "/").removesuffix("/")
    for directory, children, _ in os.walk(f"{top}/"):
        words = set(re.split("[-:.]", os.path.basename(directory)))
        if "conmon" not in words and (found := words & ids):
            children.clear()
            yield found.pop(), directory.removeprefix(top)


def _mixed(
    container_id: str, asked: Allocation, status: StatusReport | None, cgroups: Cgroups, path: str
) -> Mixed | None:
    named = sum(device.startswith(f"{names.BUDGET_RESOURCE}/") for device in asked.devices)
    for each in status.containers if status else ():
        if each.id == container_id:
            return Mixed(each.budget, bool(named), each.threads == "auto", (*each.housekeeping,))
    if not any(device.startswith((*_TICKETS, f"{names.CDI_KIND}=")) for device in asked.devices):
        return None
    cap = read_quota(cgroups, cap_of(cgroups.leaf(path)))
    budget = named or (0 if cap.is_hold else cap.percent or 0)
    return Mixed(budget, bool(named), auto=not budget)


def _floor(state: CpuManagerState, uid: str, listed: Collection[str]) -> int:
    """Count the CPUs that a pod holds as a whole, or for its largest init container.

    The kubelet lists sidecars but no other init container, whose CPUs it keeps all the same.
    """
    held = [cpus for name, cpus in state.entries.get(uid, {}).items() if name not in listed]
    largest = NO_CPUS
    with suppress(BadInputError):  # a damaged state is for `doctor` to report
        largest = max(map(CpuSet.parse, (*held, state.pod_entries.get(uid, ""))), key=len)
    return len(largest)
