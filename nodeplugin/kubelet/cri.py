"""Asks the runtime about itself, and updates running containers, through its CRI socket.

Updates go through CRI because an unsolicited NRI update can deadlock the runtime.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.message import Message

from nodeplugin.cpuset import CpuSet
from nodeplugin.errors import OperationError
from nodeplugin.kubelet import rpc
from nodeplugin.stubs import cri_pb2 as cri

TIMEOUT_SECONDS = 20.0
_QUESTION_SECONDS = 10.0
_SERVICE = "/runtime.v1.RuntimeService/"
_VERBOSE = cri.StatusRequest(verbose=True)
_SOCKETS = {
    "containerd": ("/run/containerd/containerd.sock", "/run/k3s/containerd/containerd.sock"),
    "cri-o": ("/var/run/crio/crio.sock",),
}
_RUNNING = cri.ListRequest(filter={"state": {"state": 1}})
_LABELS = ("pod.namespace", "pod.name", "container.name", "pod.uid")


class RunningContainer(NamedTuple):
    id: str
    name: tuple[str, str, str]  # its namespace, its pod and its own
    pod_uid: str


def find_socket(runtime: str, version: str) -> Path:
    paths = [Path(path) for path in _SOCKETS.get(runtime, _SOCKETS["containerd"])]
    if "k3s" in version:  # k3s and RKE2 often share a machine with Docker's containerd
        paths.reverse()
    return next((path for path in paths if path.exists()), paths[0])


async def set_cpuset(socket: Path, container_id: str, cpus: CpuSet, quota: int = -1) -> None:
    """Set a running container's cpuset and quota.

    The runtime calls us back with UpdateContainer, so never call this from an NRI handler.

    `quota` is in microseconds; -1 lifts it and 0 leaves it as it is.
    """
    linux = cri.UpdateRequest.Linux(cpuset_cpus=str(cpus), cpu_quota=quota)
    request = cri.UpdateRequest(container_id=container_id, linux=linux)
    await rpc.call(socket, _SERVICE + "UpdateContainerResources", request, TIMEOUT_SECONDS)


async def containerd_has_cdi(socket: Path) -> bool:
    """Tell whether containerd has CDI on. A release that omits the setting always has it on."""
    reply = await rpc.call(socket, _SERVICE + "Status", _VERBOSE, TIMEOUT_SECONDS)
    return bool(_config(socket, reply).get("enableCDI", True))


def name_and_version(socket: Path) -> tuple[str, str]:
    """Ask the runtime for its name and version. This call blocks."""
    reply = cri.VersionReply.FromString(_ask(socket, "Version"))
    return reply.runtime_name, reply.runtime_version


def cgroup_driver(socket: Path) -> str | None:
    """Ask the runtime for its cgroup driver, or return None if it does not say.

    This call blocks. Runtimes answer it from containerd 2.0 and CRI-O 1.28.
    """
    try:
        reply = cri.RuntimeConfigReply.FromString(_ask(socket, "RuntimeConfig"))
    except OperationError:
        return None
    return (
        ("systemd", "cgroupfs")[bool(reply.linux.cgroup_driver)]
        if reply.HasField("linux")
        else None
    )


def containerd_config(socket: Path) -> dict[str, Any]:
    """Ask containerd for its CRI plugin's config, with imports and defaults. This call blocks."""
    return _config(socket, _ask(socket, "Status", _VERBOSE))


def running_containers(socket: Path) -> list[RunningContainer]:
    """List the running containers, by the labels that the kubelet gave them. This call blocks."""
    found = []
    for each in cri.ListReply.FromString(_ask(socket, "ListContainers", _RUNNING)).containers:
        namespace, pod, name, uid = (each.labels[f"io.kubernetes.{key}"] for key in _LABELS)
        found.append(RunningContainer(each.id, (namespace, pod, name), uid))
    return found


def _ask(socket: Path, method: str, request: Message | None = None) -> bytes:
    return rpc.call_blocking(socket, _SERVICE + method, request, _QUESTION_SECONDS)


def _config(socket: Path, reply: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(cri.StatusReply.FromString(reply).info["config"]))
    except (ValueError, TypeError):
        raise OperationError(f"the runtime at {socket} does not show its config") from None
