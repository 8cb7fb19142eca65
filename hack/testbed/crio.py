"""This module runs CRI-O as the node's runtime.

None of our package sources has CRI-O, so `crio` and `pinns` must already be on PATH.
"""

import json
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path

from testbed import node_config
from testbed.runtime import CNI_CONFIG_DIR, Places
from testbed.shell import ClusterError
from testbed.supplies import debian, images
from testbed.supplies.cache import cached

_STORE = f"{node_config.DIRECTORY}/runtime/storage"
_RUN = "/run/containers/storage"
_POLICY = json.dumps({"default": [{"type": "insecureAcceptAnything"}]})
# CRI-O always asks for a lower OOM score and for limits on huge pages, even on a machine that
# cannot give them. This wrapper around runc takes both out of the container's spec.
_RUNC = """\
#!/bin/sh
for word; do
    [ "$previous" = --bundle ] && python3 -ISc '
import json, sys
spec = json.load(open(sys.argv[1]))
spec["process"].pop("oomScoreAdj", None)
spec["linux"].get("resources", {}).pop("hugepageLimits", None)
json.dump(spec, open(sys.argv[1], "w"))' "$word/config.json"
    previous=$word
done
exec runc "$@"
"""


@dataclass(frozen=True, slots=True)
class Crio:
    name: str = "crio"
    socket: str = "/run/crio/crio.sock"
    packages: tuple[str, ...] = ("conmon", "skopeo", "python3-minimal", "libsqlite3-0")

    def why_missing(self) -> str | None:
        absent = [name for name in ("crio", "pinns") if not shutil.which(name)]
        return f"CRI-O needs {' and '.join(absent)} on PATH" if absent else None

    def programs(self) -> list[Path]:
        if reason := self.why_missing():
            raise ClusterError(reason)
        debian.install(*self.packages)
        found = [Path(str(shutil.which(name))) for name in ("crio", "pinns", "conmon")]
        return [*found, *_files().iterdir()]

    def config(self, places: Places, cgroup_driver: str) -> str:
        data, programs, cni_plugins = places
        return f"""\
[crio]
root = "{_STORE}"
runroot = "{_RUN}"
storage_driver = "vfs"
storage_option = []
version_file_persist = "{data}/version"
clean_shutdown_file = "{data}/clean.shutdown"
internal_repair = false

[crio.api]
listen = "{self.socket}"

[crio.runtime]
cgroup_manager = "{cgroup_driver}"
default_runtime = "runc"
pinns_path = "{programs}/pinns"
apparmor_profile = "unconfined"
irqbalance_config_restore_file = "disable"
disable_hostport_mapping = true
decryption_keys_path = "{data}/keys"
hooks_dir = ["{data}/hooks"]
cdi_spec_dirs = ["/var/run/cdi"]

[crio.runtime.runtimes.runc]
runtime_path = "{programs}/lenient-runc"
runtime_root = "/run/runc"
monitor_path = "{programs}/conmon"
monitor_cgroup = "pod"

[crio.image]
pause_image = "{images.BUSYBOX}"
pause_command = "/bin/threads"
signature_policy = "{programs}/policy.json"
namespaced_auth_dir = "{data}/auth"

[crio.network]
network_dir = "{CNI_CONFIG_DIR}"
plugin_dirs = ["{cni_plugins}"]

[crio.nri]
enable_nri = true
nri_plugin_dir = "{data}/nri-plugins"
nri_plugin_config_dir = "{data}/nri-config"
"""

    def command(self, config_path: str) -> list[str]:
        return ["crio", "--config", config_path, "--config-dir", ""]

    def import_command(self, archive: Path, on_node: str) -> list[str]:
        with tarfile.open(archive) as files:
            manifest = files.extractfile("manifest.json")
            assert manifest
            tag = json.load(manifest)[0]["RepoTags"][0]
        target = f"containers-storage:[vfs@{_STORE}+{_RUN}]{tag}"
        return ["skopeo", "--insecure-policy", "copy", f"docker-archive:{on_node}", target]

    def pid_file(self, container_id: str) -> str:
        return f"{_RUN}/vfs-containers/{container_id}/userdata/pidfile"


def _files() -> Path:
    def write(directory: Path) -> None:
        (directory / "policy.json").write_text(_POLICY)
        (directory / "lenient-runc").write_text(_RUNC)
        (directory / "lenient-runc").chmod(0o755)

    return cached("crio-files", (_POLICY, _RUNC), write)
