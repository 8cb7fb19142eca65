"""`Runtime` holds all that a node has to know about its container runtime."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from testbed.supplies import conda, debian, images

CNI_CONFIG_DIR = "/var/lib/testbed/cni"


class Places(NamedTuple):
    """These are the directories on the node that the runtime's config names."""

    data: str
    programs: str
    cni_plugins: str


class Runtime(Protocol):
    @property
    def name(self) -> str:
        """Return the name of the runtime's service, which is also the name of its log."""

    @property
    def socket(self) -> str:
        """Return the path of the runtime's CRI socket on the node."""

    @property
    def packages(self) -> tuple[str, ...]:
        """Return the Debian packages that the runtime needs on the node."""

    def programs(self) -> list[Path]:
        """Fetch the runtime, and return the programs to put on the node's PATH."""

    def config(self, places: Places, cgroup_driver: str) -> str: ...

    def command(self, config_path: str) -> list[str]: ...

    def import_command(self, archive: Path, on_node: str) -> list[str]:
        """Return the command that imports the image in `archive`, which is at `on_node` there."""

    def pid_file(self, container_id: str) -> str: ...


@dataclass(frozen=True, slots=True)
class Containerd:
    suite: str  # containerd is taken from this Debian release.
    name: str = "containerd"
    socket: str = "/run/containerd/containerd.sock"
    packages: tuple[str, ...] = ()
    # On the host this may also be crun.
    oci_runtime: str = os.environ.get("NODEPLUGIN_OCI_RUNTIME", "runc")

    def programs(self) -> list[Path]:
        directory = debian.unpacked(self.suite, "containerd") / "usr/bin"
        own = [directory / name for name in ("containerd", "containerd-shim-runc-v2", "ctr")]
        return [*own, conda.crun()] if self.oci_runtime == "crun" else own

    def config(self, places: Places, cgroup_driver: str) -> str:
        data = places.data
        # Version 2 is the one format that both 1.7 and 2.x read.
        return f"""\
version = 2
root = "{data}"
imports = []

[plugins."io.containerd.internal.v1.opt"]
path = "{data}/opt"

[plugins."io.containerd.nri.v1.nri"]
disable = false
socket_path = "/run/nri/nri.sock"
plugin_path = "{data}/nri-plugins"
plugin_config_path = "{data}/nri-config"

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.BUSYBOX}"
restrict_oom_score_adj = true
disable_apparmor = true
enable_cdi = true

[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{places.cni_plugins}"
conf_dir = "{CNI_CONFIG_DIR}"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
BinaryName = "{self.oci_runtime}"
SystemdCgroup = {str(cgroup_driver == "systemd").lower()}
"""

    def command(self, config_path: str) -> list[str]:
        return ["containerd", "--config", config_path]

    def import_command(self, archive: Path, on_node: str) -> list[str]:
        return ["ctr", "--namespace=k8s.io", "images", "import", "--local", on_node]

    def pid_file(self, container_id: str) -> str:
        return f"/run/containerd/io.containerd.runtime.v2.task/k8s.io/{container_id}/init.pid"
