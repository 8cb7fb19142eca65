"""`Node` has what a test can do to the node, whether that runs on the host or in the guest."""

import json
import signal
from abc import ABC, abstractmethod
from pathlib import Path
from subprocess import CompletedProcess

from testbed import certificates, node_config
from testbed.api import NODE_NAME, Api, Manifest, pod_path
from testbed.control_plane import BOOT_TIMEOUT, kubeconfig
from testbed.namespace import Namespace, detached
from testbed.runtime import CNI_CONFIG_DIR, Places, Runtime
from testbed.shell import ClusterError, checked, wait_for
from testbed.supplies import images

LOGS = "/var/log/testbed"
_PIDS = "/run/testbed"
_KUBELET_ROOT = "/var/lib/kubelet"


class Node(ABC):
    name = NODE_NAME
    address: str
    # This command starts a Python on the node that can import the checkout's code.
    python: tuple[str, ...]

    def __init__(self, namespace: Namespace, api: Api, runtime: Runtime) -> None:
        self._namespace = namespace
        self._api = api
        self.runtime = runtime
        self._kubelet_root = _KUBELET_ROOT

    @abstractmethod
    def boot(self, kubelet: Manifest) -> None:
        """Bring the node up for the first time. `kubelet` overrides the kubelet's defaults."""

    @abstractmethod
    def _execute(self, argv: list[str], stdin: str, timeout: float) -> CompletedProcess[str]: ...

    @abstractmethod
    def _start_service(self, service: str) -> None: ...

    @abstractmethod
    def _stop_service(self, service: str) -> None: ...

    @abstractmethod
    def _share(self, path: Path) -> str:
        """Make a file of this machine readable on the node, and return its path there."""

    @abstractmethod
    def sync_code(self) -> None:
        """Make the node's `nodeplugin` command run the checkout's current code."""

    def run(
        self, *argv: str | Path, check: bool = True, stdin: str = "", timeout: float = 300
    ) -> CompletedProcess[str]:
        done = self._execute([str(word) for word in argv], stdin, timeout)
        return checked(done) if check else done

    def sh(self, script: str) -> str:
        return self.run("sh", "-ec", script).stdout

    def read(self, path: str | Path) -> str:
        return self.run("cat", path).stdout

    def write(self, path: str | Path, text: str) -> None:
        script = '[ -d "$1" ] || mkdir -p "$1"; exec cat >"$2"'
        self.run("sh", "-ec", script, "sh", Path(path).parent, path, stdin=text)

    def log(self, name: str) -> str:
        """Return all that a service or a spawned program has printed, over all its starts."""
        may_be_unstarted = name in ("daemon", "kubelet", self.runtime.name)
        return self.run("cat", f"{LOGS}/{name}.log", check=not may_be_unstarted).stdout

    def start(self, service: str) -> None:
        """Start "kubelet" or the runtime, and wait until it answers."""
        self._command(service)
        self._start_service(service)
        self._wait_for_service(service)

    def stop(self, service: str) -> None:
        self._command(service)
        self._stop_service(service)

    @abstractmethod
    def signal_service(self, service: str, sig: int) -> None: ...

    def restart(self, service: str) -> None:
        self.stop(service)
        self.start(service)

    def configure_kubelet(self, overrides: Manifest, root_dir: str = _KUBELET_ROOT) -> None:
        """Restart the kubelet with `overrides` over the config it booted with; `{}` resets it.

        Only a host node takes another `root_dir`: the guest's kubelet has its flags in a unit.
        """
        self.stop("kubelet")
        self._kubelet_root = root_dir
        at_boot = json.loads(self.read(node_config.KUBELET_AT_BOOT))
        self.write(node_config.KUBELET, json.dumps(at_boot | overrides))
        self.run("rm", "-f", f"{root_dir}/cpu_manager_state")
        self.start("kubelet")

    def nodeplugin(self, *args: str, check: bool = True) -> CompletedProcess[str]:
        self.sync_code()
        return self.run("nodeplugin", *args, check=check)

    def start_daemon(self, *args: str) -> None:
        """Start `nodeplugin run ARGS`, without waiting for it to be ready."""
        if (pid := self.daemon_pid()) is not None:
            raise ClusterError(f"the daemon already runs as process {pid}: stop it first")
        self.sync_code()
        self.spawn("daemon", ["nodeplugin", "run", *args])

    def stop_daemon(self, sig: int = signal.SIGTERM) -> None:
        """Signal the daemon, if it runs, and wait until it is gone."""
        self.end("daemon", sig)

    def signal_daemon(self, sig: int) -> None:
        if (pid := self.daemon_pid()) is None:
            raise ClusterError("the daemon is not running")
        self.sh(f"kill -{int(sig)} {pid}")

    def daemon_pid(self) -> int | None:
        return self._pid("daemon")

    def container_id(self, pod: str, container: str = "app") -> str:
        status = self._api.get(pod_path(pod))["status"]
        for entry in status.get("containerStatuses", []) + status.get("initContainerStatuses", []):
            if entry["name"] == container and "running" in entry["state"]:
                return str(entry["containerID"]).partition("://")[2]
        raise ClusterError(f"pod {pod} has no running container {container!r}")

    def container_pid(self, pod: str, container: str = "app") -> int:
        return int(self.read(self.runtime.pid_file(self.container_id(pod, container))))

    def container_cgroup(self, pod: str, container: str = "app", controller: str = "cpu") -> str:
        """Return the container's own cgroup, even if its first process is in a child cgroup."""
        identity = self.container_id(pod, container)
        pid = int(self.read(self.runtime.pid_file(identity)))
        lines = [line.split(":", 2) for line in self.read(f"/proc/{pid}/cgroup").splitlines()]
        paths = {name: path for _, names, path in lines for name in names.split(",")}
        if controller in paths:
            directory = Path(f"/sys/fs/cgroup/{controller}{paths[controller]}")
        elif list(paths) == [""]:
            directory = Path(f"/sys/fs/cgroup{paths['']}")
        else:
            raise ClusterError(f"the node has no cgroup controller {controller!r}")
        return str(next(path for path in (directory, *directory.parents) if identity in path.name))

    def load_image(self, archive: Path) -> None:
        """Load an image from a tar file on this machine."""
        self.run(*self.runtime.import_command(archive, self._share(archive)))

    def load_dpdk_image(self) -> str:
        self.load_image(images.dpdk_archive())
        return images.DPDK

    def _join(self, kubelet: Manifest, places: Places) -> None:
        config = node_config.kubelet(self.runtime.socket) | kubelet
        files = {
            node_config.AUTHORITY: certificates.AUTHORITY.read_text(),
            node_config.KUBECONFIG: kubeconfig(
                certificates.NODE_CERTIFICATE, certificates.NODE_KEY
            ),
            node_config.KUBELET: json.dumps(config),
            node_config.KUBELET_AT_BOOT: json.dumps(config),
            node_config.RUNTIME: self.runtime.config(places, config["cgroupDriver"]),
            f"{CNI_CONFIG_DIR}/pods.conflist": json.dumps(node_config.pod_network()),
        }
        for path, text in files.items():
            self.write(path, text)
        self.run("mkdir", "-p", LOGS)
        self.start(self.runtime.name)
        self.load_image(images.busybox_archive())
        self.start("kubelet")
        wait_for(self._is_ready, "the node to be Ready", BOOT_TIMEOUT)

    def _is_ready(self) -> bool:
        conditions = self._api.get(f"/api/v1/nodes/{self.name}")["status"]["conditions"]
        return any(entry["type"] == "Ready" and entry["status"] == "True" for entry in conditions)

    def _command(self, service: str) -> list[str]:
        if service == self.runtime.name:
            return self.runtime.command(node_config.RUNTIME)
        if service == "kubelet":
            return [
                "kubelet",
                f"--config={node_config.KUBELET}",
                f"--kubeconfig={node_config.KUBECONFIG}",
                f"--root-dir={self._kubelet_root}",
                f"--hostname-override={self.name}",
                f"--node-ip={self.address}",
                "--housekeeping-interval=1m",  # cAdvisor does most of an idle kubelet's work.
            ]
        raise ClusterError(f"unknown service {service!r}: use kubelet or {self.runtime.name}")

    def _wait_for_service(self, service: str) -> None:
        # A kubelet can listen here before it reads its saved state, and so can still exit.
        kubelet = service == "kubelet"
        socket = f"{self._kubelet_root}/pod-resources/" if kubelet else f"{self.runtime.socket}$"

        def outcome() -> str | None:
            if self.run("grep", "-q", socket, "/proc/net/unix", check=False).returncode == 0:
                return "listening"
            return None if self._service_runs(service) else "dead"

        if wait_for(outcome, f"{service} to listen", BOOT_TIMEOUT) == "dead":
            log = self.run("tail", "-n", "15", f"{LOGS}/{service}.log").stdout
            raise ClusterError(f"{service} exited as it started:\n{log}")

    @abstractmethod
    def _service_runs(self, service: str) -> bool: ...

    def spawn(self, name: str, argv: list[str]) -> None:
        """Start a program in the background, logging to NAME.log; `end` stops it."""
        pid = self.run(*detached(argv, f"{LOGS}/{name}.log")).stdout
        self.write(f"{_PIDS}/{name}.pid", pid)

    def rename(self, name: str, new_name: str) -> None:
        """Rename a spawned program, so that another can be spawned under its old name.

        The renamed program goes on writing to its old log.
        """
        self.run("mv", f"{_PIDS}/{name}.pid", f"{_PIDS}/{new_name}.pid")

    def _pid(self, name: str) -> int | None:
        file = f"{_PIDS}/{name}.pid"
        script = f"read pid <{file} && kill -0 $pid && echo $pid || rm -f {file}"
        found = self.run("sh", "-c", script).stdout
        return int(found) if found else None

    def end(self, name: str, sig: int) -> None:
        if (pid := self._pid(name)) is not None:
            # SIGCONT follows the signal, because a test may have left the process stopped.
            self.run("sh", "-c", f"kill -{int(sig)} {pid}; kill -CONT {pid}", check=False)
            wait_for(lambda: self._pid(name) is None, f"{name} to exit", 60, interval=0.05)
