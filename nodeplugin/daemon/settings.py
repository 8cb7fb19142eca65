"""The daemon's flags."""

from dataclasses import dataclass
from pathlib import Path

from nodeplugin import names
from nodeplugin.discovery.config_source import ConfigSource


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    source: ConfigSource
    # Our own directories.
    run_dir: Path
    state_dir: Path
    # The kernel's files.
    cgroup_root: Path
    irq_dir: Path = Path("/proc/irq")
    procfs: Path = Path("/proc")  # where irqbalance and the kubelet are looked for
    # The kubelet and the container runtime.
    device_plugin_dir: Path
    nri_socket: Path
    cri_socket: Path | None = None  # None is the one that the kubelet uses
    cdi_dir: Path = Path("/var/run/cdi")
    plugin_name: str = "nodeplugin"
    plugin_index: str = "99"
    # How pods ask for a pool, and the variables in which they find it.
    fail_closed: bool = True
    dra: bool = False
    dra_resource: str = ""  # a name to serve through DRA, and not as tickets
    # Without these, each of the two is served only where it can be, and its lack is no fault.
    dra_required: bool = False
    dra_resource_required: bool = False
    shared_variables: tuple[str, ...] = names.SHARED_VARIABLES
    # The API server.
    fleet: bool = False  # the node's SharedCpuNode must be kept; with `dra` alone it may be
    kubeconfig: Path | None = None  # None is the pod's service account
    node_name: str = ""
    namespace: str = "nodeplugin"  # of the Leases
    # The daemon's own process.
    metrics_address: tuple[str, int] | None = None
    avoid_pools: bool = False

    @property
    def has_api(self) -> bool:
        return self.fleet or self.dra
