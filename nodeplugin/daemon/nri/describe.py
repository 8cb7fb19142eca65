"""Turns NRI's messages into plain values, so that the rest of the daemon needs no protobuf."""

from nodeplugin import names
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.daemon.granting.validate import cpus_or_none
from nodeplugin.daemon.state.container_info import Applicant, ContainerInfo, Hardware, Proof
from nodeplugin.daemon.state.readiness import Runtime
from nodeplugin.discovery.versions import parse_version
from nodeplugin.host.cgroups import cgroup_path
from nodeplugin.host.devices import DeviceNode
from nodeplugin.placement import crio
from nodeplugin.placement.eligibility import why_not_whole
from nodeplugin.placement.grant import Request, Site
from nodeplugin.stubs import nri_pb2 as nri

_MOUNT_POINTS = (names.TICKET_MOUNT, names.BUDGET_MOUNT, names.BLOCKER_MOUNT)
_NEAR = f"{names.PREFIX}near"
_RESTART_COUNT = "io.kubernetes.container.restartCount"  # which the kubelet sets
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
    pod: nri.Pod, container: nri.Container, info: ContainerInfo, proof: Proof, runtime: Runtime
) -> Applicant:
    annotations, keys = pod.annotations, list(pod.annotations)
    ours = {key: annotations[key] for key in keys if key.startswith(names.PREFIX)}
    near = ours and any(key.startswith(_NEAR) for key in ours)
    name, theirs = info.request.container, ".crio.io" in " ".join(keys)
    return Applicant(
        info,
        proof,
        ours,
        pod.labels.get(names.GROUP_LABEL, ""),
        crio.features(annotations, name, parse_version(runtime.version))
        if theirs and runtime.is_crio
        else (),
        _hardware(pod, container) if near else _NO_HARDWARE,
        crio.aliases(annotations, name) if theirs and not runtime.is_crio else {},
        pod.runtime_handler,
        container.annotations.get(_RESTART_COUNT, "0") != "0",
    )


def is_running(container: nri.Container) -> bool:
    return container.state in (nri.Container.RUNNING, nri.Container.PAUSED)


def told_exclusive(container: nri.Container) -> CpuSet:
    """Return the exclusive CPUs in the container's variables.

    It has none if we never adjusted it.
    """
    return _cpus_in(container, names.EXCLUSIVE_VARIABLES[1])


def crio_cpus(
    pod: nri.Pod, container: nri.Container, info: ContainerInfo, runtime: Runtime
) -> CpuSet | None:
    """Return the shared CPUs of a container that CRI-O's own feature serves, or else None.

    CRI-O sets its variable only after our answer to the creation, so until the container runs we go
    by whether its hook should run. We set the same variable, but only we set EXCLUSIVE_CPUS too.
    """
    if not (runtime.is_crio and crio.is_asked(pod.annotations, info.request.container)):
        return None
    if why_not_whole(info.site.pod_cgroup, info.shares):
        return None
    expected = crio.runs_hook(parse_version(runtime.version), pod.runtime_handler)
    cpus = _cpus_in(container, crio.VARIABLE)
    if not is_running(container):
        return cpus if expected else None
    may_be_ours = not expected and variable(container, names.EXCLUSIVE_VARIABLES[0])
    return cpus if cpus and not may_be_ours else None


def netns(pod: nri.Pod) -> str | None:
    """Return the path of the pod's network namespace, or None for a pod on the host's network."""
    by_process = f"/proc/{pod.pid}/ns/net" if pod.pid else None
    for namespace in pod.linux.namespaces:
        if namespace.type == "network":
            return namespace.path or by_process
    # containerd 2.3 lists no namespace at all for a pod that an older containerd has started.
    return None if pod.linux.namespaces else by_process


def variable(container: nri.Container, name: str) -> str:
    """Return the value of one of the container's variables, or "" if it is not set."""
    start = f"{name}=".encode()
    for entry in reversed(container.env):  # the last of a name counts
        if entry.startswith(start):
            return entry.removeprefix(start).decode(errors="replace")
    return ""


def _cpus_in(container: nri.Container, name: str) -> CpuSet:
    return cpus_or_none(variable(container, name))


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
