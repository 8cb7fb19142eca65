"""The daemon's flags."""

from dataclasses import dataclass
from pathlib import Path

from nodeplugin import names
from nodeplugin.host.config_file import ConfigSource


@dataclass(frozen=True, slots=True)
class Settings:
    source: ConfigSource
    cgroup_root: Path
    device_plugin_dir: Path
    nri_socket: Path
    cri_socket: Path | None
    run_dir: Path
    state_dir: Path
    plugin_name: str
    plugin_index: str
    metrics_address: tuple[str, int] | None
    avoid_pools: bool
    dra: bool = False
    dra_resource: str = ""  # a name that is served through DRA, and not as tickets
    fail_closed: bool = False
    cdi_dir: Path = Path("/var/run/cdi")
    kubeconfig: Path | None = None  # None is the pod's service account
    node_name: str = ""
    fleet: bool = False  # the node's SharedCpuNode must be kept; with `dra` alone it may be
    namespace: str = "nodeplugin"  # of the Leases
    irq_dir: Path = Path("/proc/irq")
    procfs: Path = Path("/proc")  # where irqbalance and the kubelet are looked for
    shared_variables: tuple[str, ...] = names.SHARED_VARIABLES

    @property
    def has_api(self) -> bool:
        return self.fleet or self.dra

    @property
    def needs_cdi(self) -> bool:
        return self.dra or self.fail_closed
