"""Live changes go through CRI, because an unsolicited NRI update can deadlock the runtime."""

from pathlib import Path

from nodeplugin.cpuset import CpuSet
from nodeplugin.kubelet import rpc
from nodeplugin.stubs import cri_pb2 as cri

_SOCKETS = {
    "containerd": ("/run/containerd/containerd.sock", "/run/k3s/containerd/containerd.sock"),
    "cri-o": ("/var/run/crio/crio.sock",),
}


def find_socket(runtime: str, version: str) -> Path:
    paths = [Path(path) for path in _SOCKETS.get(runtime, _SOCKETS["containerd"])]
    if "k3s" in version:  # k3s and RKE2 often share a machine with Docker's containerd
        paths.reverse()
    return next((path for path in paths if path.exists()), paths[0])


async def set_cpuset(socket: Path, container_id: str, cpus: CpuSet) -> None:
    """The call comes back to us as UpdateContainer, so never make it from an NRI handler."""
    linux = cri.UpdateRequest.Linux(cpuset_cpus=str(cpus), cpu_quota=-1)
    request = cri.UpdateRequest(container_id=container_id, linux=linux)
    await rpc.call(socket, "/runtime.v1.RuntimeService/UpdateContainerResources", request, 20)
