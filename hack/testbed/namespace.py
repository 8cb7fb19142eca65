"""A cluster lives in private network, mount, PID and UTS namespaces, which are made here."""

import ctypes
import os
import shlex
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess

from testbed import shell
from testbed.shell import Argv, ClusterError
from testbed.workspace import WORK, uninterrupted

ADDRESS = "10.213.0.1"
API_SERVICE_ADDRESS = "10.96.0.1"
KUBECONFIG = WORK / "kubeconfig"
BIN = WORK / "bin"

_CLONE_NEWNET = 0x40000000
# Kubernetes wants a default route. The two unreachable routes that cover it make a stray DNS query
# fail at once. The loopback device has the address of the `kubernetes` service, so that pods reach
# the API server with no kube-proxy.
_NETWORK = f"""
ip link set lo up
ip address add {API_SERVICE_ADDRESS}/32 dev lo
ip link add eth0 type veth peer name eth0-peer
ip address add {ADDRESS}/24 dev eth0
ip link set eth0-peer up
ip link set eth0 up
ip route add default via 10.213.0.254
ip route add unreachable 0.0.0.0/1
ip route add unreachable 128.0.0.0/1
"""


@dataclass(frozen=True, slots=True)
class Namespace:
    init_pid: int

    def enter(self, argv: Argv, *, as_child: bool = False) -> list[str]:
        """Return a command that runs `argv` in the namespaces, without the caller's environment.

        Entering a PID namespace takes a fork, which signals do not cross. With `as_child` the
        program stays out of the PID namespace, so that the caller can signal it. The program then
        dies with the caller.
        """
        spaces = ["--net", "--uts"] if as_child else ["--net", "--uts", "--mount", "--pid"]
        return [
            *(["setpriv", "--pdeathsig=KILL"] if as_child else []),
            *("nsenter", f"--target={self.init_pid}", *spaces),
            *("env", "--ignore-environment", f"--chdir={Path.cwd()}"),
            f"PATH={BIN}:{shell.SYSTEM_PATH}",
            f"HOME={WORK}",
            f"KUBECONFIG={KUBECONFIG}",
            f"TERM={os.environ.get('TERM', 'dumb')}",
            "LANG=C.UTF-8",
            *map(str, argv),
        ]

    def run(
        self, argv: Argv, *, stdin: str | None = None, check: bool = True, timeout: float = 300
    ) -> CompletedProcess[str]:
        done = shell.run(self.enter(argv), stdin=stdin, check=False, timeout=timeout)
        done.args = list(map(str, argv))
        return shell.checked(done) if check else done

    def start(self, name: str, argv: Argv) -> int:
        """Start a server that logs to NAME.log in the scratch space.

        Return the PID that the server has inside the namespaces.
        """
        return int(self.run(detached(argv, str(WORK / f"{name}.log"))).stdout)

    def connect(self, host: str, port: int, timeout: float) -> socket.socket:
        # A socket belongs to the namespace that made it, so only a spare thread has to go in.
        with ThreadPoolExecutor(1) as thread:
            connection = thread.submit(self._socket).result()
        try:
            connection.settimeout(timeout)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.connect((host, port))
        except OSError as error:
            connection.close()
            raise ClusterError(f"cannot connect to {host}:{port}: {error}") from error
        return connection

    def _socket(self) -> socket.socket:
        with open(f"/proc/{self.init_pid}/ns/net") as network:
            if ctypes.CDLL(None, use_errno=True).setns(network.fileno(), _CLONE_NEWNET) != 0:
                raise ClusterError(f"cannot enter the network: {os.strerror(ctypes.get_errno())}")
        return socket.socket()


def detached(argv: Argv, log: str) -> list[str]:
    """Return a command that starts `argv` in the background and prints its PID."""
    # A shell's background jobs ignore SIGINT unless told otherwise.
    script = f'setsid env --default-signal "$@" </dev/null >>{shlex.quote(log)} 2>&1 & echo $!'
    return ["sh", "-c", script, "sh", *map(str, argv)]


def expose(programs: Sequence[Path]) -> None:
    """Put `programs` on the PATH of everything in the namespaces."""
    BIN.mkdir(exist_ok=True)
    for program in programs:
        (BIN / program.name).symlink_to(program)


@contextmanager
def create(lock: int) -> Iterator[Namespace]:
    unshare = subprocess.Popen(
        [
            *("unshare", "--net", "--mount", "--pid", "--uts", "--fork", "--kill-child"),
            *("--mount-proc", sys.executable, "-I", Path(__file__).with_name("namespace_init.py")),
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={"PATH": shell.SYSTEM_PATH},
        # Only the cluster's owner gets Ctrl-C, and it then shuts the cluster down in order.
        start_new_session=True,
        # If the owner is killed, the lock lasts until the cluster's last process is gone.
        pass_fds=[lock],
    )
    try:
        assert unshare.stdout
        if (line := unshare.stdout.readline()) != "ready\n":
            raise ClusterError(f"cannot set up the namespaces: {line}{unshare.communicate()[0]}")
        namespace = Namespace(_only_child(unshare.pid))
        namespace.run(["sh", "-ec", _NETWORK])
        yield namespace
    finally:
        with uninterrupted():
            if unshare.returncode is None:
                unshare.communicate()


def _only_child(parent: int) -> int:
    return int(shell.run(["ps", "--ppid", str(parent), "-o", "pid="]).stdout)
