"""This module makes the guest a node of the cluster."""

import hashlib
import json
import shlex
import socket
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from subprocess import CompletedProcess
from typing import IO

from testbed import node_config
from testbed.api import Api, Manifest
from testbed.control_plane import BOOT_TIMEOUT
from testbed.flavours import Flavour
from testbed.guest import image, machine
from testbed.guest.crash import GuestCrashError
from testbed.namespace import Namespace
from testbed.node import LOGS, Node
from testbed.runtime import Places
from testbed.shell import CHECKOUT, ClusterError, checked, run, say, wait_for
from testbed.workspace import WORK

_QEMU_PID = WORK / "qemu.pid"
# The kernel patches its own code as it boots, and emulated CPUs can race with that and crash it.
# Such a boot ends in seconds, and can happen twice in a row. A good boot takes half a minute.
_BOOT_TRIES = 6
_BOOT_SECONDS = 150
_IMAGE = WORK / "image"
_KUBELET = {
    "cgroupDriver": "systemd",
    "reservedSystemCPUs": machine.RESERVED_CPUS,
    "topologyManagerPolicy": "single-numa-node",
    "nodeStatusUpdateFrequency": "3s",
}
_NETWORK = f"""
ip tuntap add {machine.TAP} mode tap
ip address add {machine.GATEWAY}/24 dev {machine.TAP}
ip link set {machine.TAP} up
ip route add {node_config.POD_NETWORK} via {machine.ADDRESS}
"""
# The kubelet waits for the runtime's socket, because it would exit if it found no runtime. systemd
# does not restart it here, so that tests can kill it.
_WAIT_FOR_SOCKET = "ExecStartPre=sh -c 'until test -S {}; do sleep 0.2; done'"
_UNIT = """\
[Unit]
After=testbed-commands.service {after}
StartLimitIntervalSec=0

[Service]
# Sixteen emulated CPUs share a few real ones, where Go's spinning threads only get in the way.
Environment=GOMAXPROCS=2
{first}
ExecStart={command}
StandardOutput=append:{log}
Delegate=yes
KillMode=process
TasksMax=infinity
LimitNOFILE=1048576

[Install]
WantedBy=multi-user.target
"""


class GuestNode(Node):
    address = machine.ADDRESS
    python = ("env", f"PYTHONPATH={image.SOURCE}", f"{image.VENV}/bin/python")

    def __init__(self, namespace: Namespace, api: Api, flavour: Flavour) -> None:
        super().__init__(namespace, api, flavour.runtime)
        self._flavour = flavour
        # These are added to the kernel's arguments from the next power cut on.
        self.kernel_arguments = ""

    def boot(self, kubelet: Manifest) -> None:
        _IMAGE.symlink_to(image.prepare(self._flavour))
        for disk in ("root", "nvme"):
            backing = ["-b", f"{_IMAGE}/{disk}.img", "-F", "raw"]
            run(["qemu-img", "create", "-f", "qcow2", *backing, WORK / f"{disk}.qcow2"])
        self._namespace.run(["sh", "-ec", _NETWORK])
        self._power_on()
        with self.explaining_a_crash():
            self._start_services(kubelet)

    def _start_services(self, kubelet: Manifest) -> None:
        say(f"starting {self.runtime.name} and kubelet in the guest")
        services = {self.runtime.name: "", "kubelet": f"{self.runtime.name}.service"}
        for service, after in services.items():
            command = shlex.join(self._command(service))
            first = _WAIT_FOR_SOCKET.format(self.runtime.socket) if after else ""
            log = f"{LOGS}/{service}.log"
            unit = _UNIT.format(after=after, first=first, command=command, log=log)
            self.write(f"/etc/systemd/system/{service}.service", unit)
        self.run("systemctl", "enable", *services)
        places = Places(f"/var/lib/{self.runtime.name}", image.PROGRAMS, image.CNI_PLUGINS)
        self._join(_KUBELET | kubelet, places)
        # The kubelet saves a change of CPUs in two renames and syncs neither. If a power cut keeps
        # only the first rename, the kubelet refuses to start. So the directory is made synchronous.
        self.run("chattr", "+D", "/var/lib/kubelet")
        self.run("sync")

    def power_cut(self) -> None:
        """Cut the power, losing what was not synced, and wait until the node is Ready again."""
        self._power_off()
        self._power_on()
        self.run("systemctl", "is-system-running", "--wait", check=False)
        # kubeadm's kubelet may exit once, ahead of the runtime, so only the node's status counts.
        boot_id = self.read("/proc/sys/kernel/random/boot_id").strip()

        def back() -> bool:
            status = self._api.get(f"/api/v1/nodes/{self.name}")["status"]
            return status["nodeInfo"]["bootID"] == boot_id and self._is_ready()

        wait_for(back, "the node to come back", BOOT_TIMEOUT, interval=1)

    def has_crashed(self) -> bool:
        """Return whether the guest's kernel has panicked, which ends QEMU, or has hung."""
        try:
            return not self._qemu_runs() or self.run("true", timeout=30).returncode != 0
        except ClusterError:
            return True

    @contextmanager
    def explaining_a_crash(self) -> Iterator[None]:
        """Turn an error in the block into a GuestCrashError if the guest's kernel has died."""
        try:
            yield
        except GuestCrashError:
            raise
        except Exception as error:
            if self.has_crashed():
                raise GuestCrashError(str(error)) from error
            raise

    def sync_code(self) -> None:
        files = sorted(
            path
            for path in (CHECKOUT / "nodeplugin").rglob("*")
            if path.is_file() and "__pycache__" not in path.parts
        )
        state = repr([(path, path.read_bytes()) for path in files])
        digest = hashlib.sha256(state.encode()).hexdigest()
        stamp = WORK / "synced-code"
        if not stamp.exists() or stamp.read_text() != digest:
            self.run("rm", "-rf", f"{image.SOURCE}/nodeplugin")
            self.copy_in(CHECKOUT, files, image.SOURCE)
            self.run("sync")
            stamp.write_text(digest)

    def copy_in(self, base: Path, paths: Iterable[Path], target: str) -> None:
        """Copy files and trees that lie under `base` to the same places under `target`."""
        with tempfile.TemporaryFile(dir=WORK) as packed:
            with tarfile.open(fileobj=packed, mode="w", bufsize=2**20) as archive:
                for path in paths:
                    archive.add(path, arcname=str(path.relative_to(base)))
            packed.seek(0)
            script = 'mkdir -p "$1"; exec tar -xb 512 --no-same-owner -C "$1"'
            checked(self._request(["sh", "-ec", script, "sh", target], packed, BOOT_TIMEOUT))

    def _share(self, path: Path) -> str:
        path = path.resolve()
        self.copy_in(path.parent, [path], "/tmp/shared")
        return f"/tmp/shared/{path.name}"

    def _execute(self, argv: list[str], stdin: str, timeout: float) -> CompletedProcess[str]:
        return self._request(argv, BytesIO(stdin.encode()), timeout)

    def _request(self, argv: list[str], stdin: IO[bytes], timeout: float) -> CompletedProcess[str]:
        header = json.dumps(argv).encode()
        try:
            with self._namespace.connect(self.address, machine.COMMAND_PORT, timeout) as channel:
                channel.sendall(b"%d\n%b" % (len(header), header))
                while chunk := stdin.read(2**20):
                    channel.sendall(chunk)
                channel.shutdown(socket.SHUT_WR)
                with channel.makefile() as answer:
                    return CompletedProcess(argv, *json.load(answer))
        except (OSError, ValueError) as error:
            raise ClusterError(f"the guest did not answer `{shlex.join(argv)}`: {error}") from None

    def _start_service(self, service: str) -> None:
        self.run("systemctl", "start", service)

    def _stop_service(self, service: str) -> None:
        self.run("systemctl", "stop", service)

    def signal_service(self, service: str, sig: int) -> None:
        self.run("systemctl", "kill", "--kill-whom=main", f"--signal={int(sig)}", service)

    def _service_runs(self, service: str) -> bool:
        # Reading the cgroup is far cheaper than asking systemctl, which matters in a loop.
        procs = f"/sys/fs/cgroup/system.slice/{service}.service/cgroup.procs"
        if self.run("grep", "-q", ".", procs, check=False).returncode == 0:
            return True
        # kubeadm's kubelet exits if containerd is late at a boot, and systemd starts it again.
        state = self.run("systemctl", "show", "--value", "--property=SubState", service).stdout
        return state.strip() in ("auto-restart", "running")

    def _power_on(self) -> None:
        def settled() -> bool:
            return not self._qemu_runs() or self.run("true", timeout=2).returncode == 0

        for _ in range(_BOOT_TRIES):
            pid = self._namespace.start(
                "qemu", machine.qemu_command(_IMAGE, WORK, self.kernel_arguments)
            )
            _QEMU_PID.write_text(str(pid))
            with suppress(ClusterError):
                wait_for(settled, "the guest to boot", _BOOT_SECONDS, interval=0.5)
                if self._qemu_runs():
                    return
            say("the guest's kernel crashed or hung as it booted, which can happen under emulation")
            self._power_off()
        raise GuestCrashError(f"the guest did not boot in {_BOOT_TRIES} tries")

    def _power_off(self) -> None:
        self._namespace.run(["sh", "-c", f"kill -KILL {_QEMU_PID.read_text()}"], check=False)
        wait_for(lambda: not self._qemu_runs(), "QEMU to exit")

    def _qemu_runs(self) -> bool:
        probe = ["test", "-d", f"/proc/{_QEMU_PID.read_text()}"]
        return self._namespace.run(probe, check=False).returncode == 0
