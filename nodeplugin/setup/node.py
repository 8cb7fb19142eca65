"""Drives the node's services through systemd, for `setup`."""

import asyncio
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nodeplugin.config.node_facts import CpuManagerState
from nodeplugin.cpuset import CpuSet
from nodeplugin.discovery.kubelet import read_cpu_manager_state
from nodeplugin.errors import OperationError
from nodeplugin.host import procfs
from nodeplugin.kubelet import cri, pod_resources
from nodeplugin.names import CPU_MANAGER_STATE
from nodeplugin.setup.journal import Services
from nodeplugin.text import shorten

STEADY_SECONDS = 5.0  # a kubelet can answer, and then exit over its saved state or its cgroups
_POLL_SECONDS = 0.5
_CRASHES = 2


def systemctl(*argv: str, timeout: float = 300) -> str:
    try:
        done = subprocess.run(
            ["systemctl", *argv],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise OperationError(f"systemctl {' '.join(argv)} failed: {error}") from None
    if done.returncode:
        why = shorten(done.stderr.strip().partition("\n")[0], 400)
        raise OperationError(f"systemctl {' '.join(argv)} failed: {why}")
    return done.stdout.strip()


def show(unit: str, *properties: str) -> dict[str, str]:
    """Return a unit's properties. A property with several values has a line for each."""
    found: dict[str, str] = {}
    for line in systemctl("show", f"--property={','.join(properties)}", unit).splitlines():
        name, _, value = line.partition("=")
        found[name] = f"{found[name]}\n{value}" if name in found else value
    return dict.fromkeys(properties, "") | found


class LocalNode:
    def __init__(self, services: Services, timeout: float) -> None:
        self.services, self._timeout = services, timeout
        self._root = Path(services.kubelet_root)
        self.cpu_manager_state = self._root / CPU_MANAGER_STATE

    def systemctl(self, *argv: str) -> None:
        systemctl(*argv, timeout=self._timeout)

    def allocatable(self) -> CpuSet:
        return pod_resources.allocatable_cpus_blocking(self._root)

    def exclusive_holders(self) -> list[str]:
        saved = read_cpu_manager_state(self.cpu_manager_state) or CpuManagerState()
        # The state may still list pods that have gone.
        running = {process.pod_uid for process in procfs.processes(procfs.PROCFS)}
        whole_pods = [
            f"the pod with UID {uid} (CPUs {cpus})"
            for uid, cpus in saved.pod_entries.items()
            if uid in running
        ]
        with suppress(OperationError):
            return whole_pods + [
                f"{pod.namespace}/{pod.name}/{name} (CPUs {allocation.exclusive})"
                for pod in asyncio.run(pod_resources.list_pods(self._root))
                for name, allocation in pod.containers.items()
                if allocation.exclusive
            ]
        # The kubelet is away.
        return whole_pods + [
            f"{name} of the pod with UID {uid} (CPUs {cpus})"
            for uid in running & saved.entries.keys()
            for name, cpus in saved.entries[uid].items()
        ]

    def restart_runtime(self) -> None:
        self.restart(
            self.services.runtime, lambda: cri.name_and_version(Path(self.services.cri_socket))
        )

    def start_kubelet(self) -> None:
        self.restart(self.services.kubelet, self.allocatable)

    def restart(self, unit: str, probe: Callable[[], object]) -> None:
        """Restart a unit, and wait until one process has answered `probe` for STEADY_SECONDS."""
        with suppress(OperationError):
            self.systemctl("reset-failed", unit)  # or a crash loop's start limit would refuse us
        self.systemctl("restart", "--no-block", unit)
        deadline, why = time.monotonic() + self._timeout, "it is still starting"
        steady_pid, steady_since = "", 0.0
        while time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
            now = show(unit, "MainPID", "ActiveState", "NRestarts", "Job")
            if now["Job"] and now["NRestarts"] in ("", "0"):
                continue
            if (
                now["ActiveState"] in ("failed", "inactive")
                or int(now["NRestarts"] or 0) >= _CRASHES
            ):
                why = "it exits as it starts"
                break
            try:
                probe()
            except OperationError as error:
                steady_pid, why = "", str(error)
                continue
            if steady_pid != now["MainPID"]:
                steady_pid, steady_since = now["MainPID"], time.monotonic()
            elif time.monotonic() - steady_since >= STEADY_SECONDS:
                return
        raise OperationError(f"{unit} did not come back: {why}; see journalctl --unit={unit}")
