"""Live changes go through CRI, because an unsolicited NRI update can deadlock the runtime."""

from pathlib import Path

from nodeplugin.cpuset import CpuSet
from nodeplugin.kubelet import rpc
from nodeplugin.stubs import cri_pb2 as cri

TIMEOUT_SECONDS = 20.0
_SOCKETS = {
    "containerd": ("/run/containerd/containerd.sock", "/run/k3s/containerd/containerd.sock"),
    "cri-o": ("/var/run/crio/crio.sock",),
}


def find_socket(runtime: str, version: str) -> Path:
    paths = [Path(path) for path in _SOCKETS.get(runtime, _SOCKETS["containerd"])]
    if "k3s" in version:  # k3s and RKE2 often share a machine with Docker's containerd
        paths.reverse()
    return next((path for path in paths if path.exists()), paths[0])


async def set_cpuset(socket: Path, container_id: str, cpus: CpuSet, quota: int = -1) -> None:
    """The call comes back to us as UpdateContainer, so never make it from an NRI handler.

    `quota` is in microseconds; -1 lifts it and 0 leaves it as it is.
    """
    linux = cri.UpdateRequest.Linux(cpuset_cpus=str(cpus), cpu_quota=quota)
    request = cri.UpdateRequest(container_id=container_id, linux=linux)
    method = "/runtime.v1.RuntimeService/UpdateContainerResources"
    await rpc.call(socket, method, request, TIMEOUT_SECONDS)
