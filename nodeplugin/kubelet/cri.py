"""Live changes go through CRI, because an unsolicited NRI update can deadlock the runtime."""

import json
from pathlib import Path

from nodeplugin.cpuset import CpuSet
from nodeplugin.errors import OperationError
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


async def containerd_has_cdi(socket: Path) -> bool:
    """One that no longer tells has lost the switch, and always has it."""
    request = cri.StatusRequest(verbose=True)
    reply = await rpc.call(socket, "/runtime.v1.RuntimeService/Status", request, TIMEOUT_SECONDS)
    try:
        return bool(
            json.loads(cri.StatusReply.FromString(reply).info["config"]).get("enableCDI", 1)
        )
    except (ValueError, AttributeError):
        raise OperationError(f"the runtime at {socket} does not show its config") from None
