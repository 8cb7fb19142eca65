"""The host node runs on this machine's own kernel, in the control plane's namespaces."""

import signal
import sys
from pathlib import Path
from subprocess import CompletedProcess

from testbed import cgroups, namespace, node_config
from testbed.api import Manifest
from testbed.node import Node
from testbed.runtime import Places
from testbed.shell import CHECKOUT
from testbed.supplies import conda

_KUBELET = {
    "cgroupDriver": "cgroupfs",
    "cgroupRoot": f"/{cgroups.NAME}",
    "reservedSystemCPUs": "0",
}


class HostNode(Node):
    address = namespace.ADDRESS
    python = ("env", f"PYTHONPATH={CHECKOUT}", sys.executable)

    def boot(self, kubelet: Manifest) -> None:
        namespace.expose(self.runtime.programs())
        # crun refuses cgroup v1 when v2 is mounted beside it.
        if (namespace.BIN / "crun").exists():
            # This unmounts v2 only in the cluster's own mount namespace.
            self.run("umount", "/sys/fs/cgroup/unified", check=False)
        launcher = namespace.BIN / "nodeplugin"
        python = f"{sys.executable} -B" if sys.dont_write_bytecode else sys.executable
        launcher.write_text(node_config.launcher(python, CHECKOUT))
        launcher.chmod(0o755)
        data = f"{node_config.DIRECTORY}/runtime"
        self._join(_KUBELET | kubelet, Places(data, str(namespace.BIN), str(conda.cni_plugins())))

    def sync_code(self) -> None:
        """The launcher imports straight from the checkout, so there is nothing to copy."""

    def _execute(self, argv: list[str], stdin: str, timeout: float) -> CompletedProcess[str]:
        return self._namespace.run(argv, stdin=stdin, check=False, timeout=timeout)

    def _start_service(self, service: str) -> None:
        if not self._service_runs(service):
            self.spawn(service, self._command(service))

    def _stop_service(self, service: str) -> None:
        self.end(service, signal.SIGTERM)

    def signal_service(self, service: str, sig: int) -> None:
        self.sh(f"kill -{int(sig)} {self._pid(service)}")

    def _service_runs(self, service: str) -> bool:
        return self._pid(service) is not None

    def _share(self, path: Path) -> str:
        return str(path.resolve())
