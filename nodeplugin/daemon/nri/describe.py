"""Turns NRI's messages into plain values, so that the rest of the daemon needs no protobuf."""

from nodeplugin import names
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.daemon.granting.validate import cpus_or_none
from nodeplugin.daemon.state.container_info import Applicant, ContainerInfo, Hardware, Proof
from nodeplugin.host.cgroups import cgroup_path
from nodeplugin.host.devices import DeviceNode
from nodeplugin.placement import crio
from nodeplugin.placement.grant import Request, Site
from nodeplugin.stubs import nri_pb2 as nri

_MOUNT_POINTS = (names.TICKET_MOUNT, names.BUDGET_MOUNT)
_NEAR = f"{names.PREFIX}near"
_NO_HARDWARE = Hardware()


def mount_sources(container: nri.Container) -> list[str]:
    """Return the sources of the container's mounts at our mount points."""
    return [mount.source for mount in container.mounts if mount.destination in _MOUNT_POINTS]


def container_info(pod: nri.Pod, container: nri.Container) -> ContainerInfo:
    linux = container.linux
    cpu, cgroup = linux.resources.cpu, cgroup_path(linux.cgroups_path)
    request = Request(
        container.id,
        pod.namespace or _label(container, "pod.namespace"),
        pod.name or _label(container, "pod.name"),
        pod.uid or _label(container, "pod.uid"),
        container.name or _label(container, "container.name"),
        NO_CPUS,
    )
    sandbox_id, quota = container.pod_sandbox_id or pod.id, cpu.quota.value
    pod_cgroup = cgroup_path(pod.linux.cgroup_parent) or cgroup.rpartition("/")[0]
    site = Site(sandbox_id, pod_cgroup, cgroup, had_quota=quota > 0)
    return ContainerInfo(request, site, cpu.cpus, cpu.shares.value, quota)


def _label(container: nri.Container, key: str) -> str:
    """Read a name from the kubelet's labels, as CRI-O can leave the message's own field empty."""
    return container.labels.get(f"io.kubernetes.{key}", "")


def applicant(
    pod: nri.Pod, container: nri.Container, info: ContainerInfo, proof: Proof, on_crio: bool
) -> Applicant:
    annotations, keys = pod.annotations, list(pod.annotations)
    ours = {key: annotations[key] for key in keys if key.startswith(names.PREFIX)}
    near = ours and any(key.startswith(_NEAR) for key in ours)
    theirs = (
        crio.values(annotations, info.request.container) if ".crio.io" in " ".join(keys) else {}
    )
    return Applicant(
        info,
        proof,
        ours,
        pod.labels.get(names.GROUP_LABEL, ""),
        crio.features(theirs) if on_crio else (),
        _hardware(pod, container) if near else _NO_HARDWARE,
        {} if on_crio else theirs,
    )


def is_running(container: nri.Container) -> bool:
    return container.state in (nri.Container.RUNNING, nri.Container.PAUSED)


def told_exclusive(container: nri.Container) -> CpuSet:
    """Return the exclusive CPUs in the container's variables.

    It has none if we never adjusted it.
    """
    return _cpus_in(container, names.EXCLUSIVE_VARIABLES[1])


def crio_cpus(pod: nri.Pod, container: nri.Container, name: str) -> CpuSet | None:
    """Return the shared CPUs of a container that CRI-O's own feature serves, or else None."""
    if not crio.serves(pod.annotations, name):
        return None
    return _cpus_in(container, names.SHARED_VARIABLES[1])


def netns(pod: nri.Pod) -> str | None:
    """Return the path of the pod's network namespace, or None for a pod on the host's network."""
    for namespace in pod.linux.namespaces:
        if namespace.type == "network":
            return namespace.path or (f"/proc/{pod.pid}/ns/net" if pod.pid else None)
    return None


def _cpus_in(container: nri.Container, variable: str) -> CpuSet:
    start = f"{variable}=".encode()
    for entry in reversed(container.env):  # ours come last
        if entry.startswith(start):
            return cpus_or_none(entry.removeprefix(start).decode(errors="replace"))
    return NO_CPUS


def _hardware(pod: nri.Pod, container: nri.Container) -> Hardware:
    pairs = (entry.decode(errors="replace").partition("=") for entry in container.env)
    return Hardware(
        netns(pod),
        {key: value for key, _, value in pairs},
        {mount.destination: mount.source for mount in container.mounts},
        [
            DeviceNode(d.path, d.type == "b", f"{d.major}:{d.minor}")
            for d in container.linux.devices
        ],
    )
