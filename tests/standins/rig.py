"""The real daemon, as a process, between a stand-in kubelet and a stand-in runtime."""

import contextlib
import itertools
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import grpc

from nodeplugin import names
from nodeplugin.cli import client
from nodeplugin.errors import OperationError
from nodeplugin.stubs import cri_pb2 as cri
from nodeplugin.stubs import nri_pb2 as nri
from testbed import wait_for
from testbed.shell import ClusterError
from tests.machines import MEMORY, cpus, read_setting, write, write_sysfs
from tests.standins.kubelet import Kubelet, serve
from tests.standins.preludes import daemon_program
from tests.standins.runtime import APPLYING, Runtime

RESOURCE = names.DEFAULT_RESOURCES[0]


def eventually(check, timeout=15):
    return wait_for(check, f"line {check.__code__.co_firstlineno}", timeout, interval=0.02)


def eventually_equal(probe, wanted):
    """Wait until `probe` returns `wanted`. A failure shows what it returned last."""
    seen = []

    def matches():
        seen[:] = [probe()]
        return seen == [wanted]

    with contextlib.suppress(ClusterError):
        eventually(matches)
    assert seen == [wanted], f"waited in vain for {wanted!r}; the last value was {seen!r}"


class Rig:
    """A daemon's process, with its stand-in kubelet, runtime and machine.

    By default, CPUs 0-7 are NUMA node 0 and 8-15 are node 1. The kubelet reserves 0-3 and 8-11.
    """

    def __init__(self, root, machine=None):
        self.root, self.run_dir, self.state_dir = root, root / "run", root / "state"
        self.config_file, self.log_file = root / "config.yaml", root / "daemon.log"
        self.sysfs = write_sysfs(root / "sys", machine)
        self.runtime = Runtime(root / "nri.sock", root / "cgroup")
        self.kubelet = Kubelet(root / "kubelet")
        self.kubelet.allocatable = list(cpus("4-7,12-15"))
        self.before_cri_update = lambda container_id, cpus: None  # may raise, to fail the call
        self.daemon = None
        self.wrap = lambda argv: argv  # a test replaces this to run the daemon elsewhere
        self._daemons = []
        self._numbers = itertools.count()
        self.cdi_is_on, self.cdi_dir = True, root / "cdi"
        self.oci_runtimes = {}  # each handler's program; the default handler is "usual"
        self._cri = serve(
            root / "cri.sock",
            "runtime.v1.RuntimeService",
            UpdateContainerResources=self._update,
            Status=self._status,
        )
        self.configure({"sharedCpus": "2-3"})

    def close(self):
        for daemon in self._daemons:
            daemon.kill()
            daemon.wait()
        with self.runtime.lock:  # a CRI call outlives its caller, and must write no more files
            self.runtime.containers.clear()
        self.runtime.close()
        self.kubelet.stop()
        self._cri.stop(None).wait()

    def configure(self, config):
        text = config if isinstance(config, str) else json.dumps(config)
        write(self.config_file, text)

    def flags(self):
        paths = {
            "--sysfs": self.sysfs,
            "--cgroup-root": self.runtime.cgroup_root,
            "--kubelet-dir": self.kubelet.root,
            "--device-plugin-dir": self.kubelet.plugin_dir,
            "--nri-socket": self.runtime.path,
            "--cri-socket": self.root / "cri.sock",
            "--run-dir": self.run_dir,
            "--state-dir": self.state_dir,
            "--cdi-dir": self.cdi_dir,
        }
        return [f"{flag}={path}" for flag, path in paths.items()]

    def spawn(self, *args, prelude="", **options):
        """Start a daemon without waiting for it.

        `prelude` is Python to run first. All preludes are in `tests.standins.preludes`.
        """
        if not any(arg.partition("=")[0].endswith(("-cpus", "--policy")) for arg in args):
            args = (*args, f"--config={self.config_file}")
        program = daemon_program(prelude)
        with self.log_file.open("ab") as log:
            self.daemon = subprocess.Popen(
                self.wrap([sys.executable, "-c", program, "run", *self.flags(), *args]),
                **{"stderr": log, "cwd": Path(__file__).parents[2], **options},
            )
        self._daemons.append(self.daemon)
        return self.daemon

    def spawn_keeper(self):
        flags = f"--nri-socket={self.runtime.path}", f"--run-dir={self.run_dir}"
        with self.log_file.open("ab") as log:
            keeper = subprocess.Popen(
                [sys.executable, "-m", "nodeplugin", "keep", *flags],
                stderr=log,
                cwd=Path(__file__).parents[2],
            )
        self._daemons.append(keeper)
        return keeper

    def launch(self, config=None, *args, **options):
        """Start everything, and wait only until the daemon has reached the runtime."""
        if config:
            self.configure(config)
        self.runtime.listen()
        self.kubelet.start()
        self.spawn(*args, **options)
        self.runtime.accept()

    def start(self, config=None, *args, tickets=True, **options):
        """Start everything, and wait until the daemon is ready."""
        self.launch(config, *args, **options)
        self.wait_ready(tickets)
        return self

    def kill(self):
        self.daemon.kill()
        self.daemon.wait()

    def restart(self, **options):
        """Kill the daemon with SIGKILL, start another, and return Synchronize's updates."""
        self.kill()
        self.spawn(**options)
        updates = self.runtime.accept()
        self.wait_ready()
        return updates

    def reboot(self):
        """Restart the daemon as after a reboot, keeping only its state directory and config."""
        self.kill()
        shutil.rmtree(self.run_dir)
        self.runtime.containers.clear()
        self.restart()

    def stand_by(self, *args, **options):
        """Start a second daemon, and return the first."""
        first = self.daemon
        self.spawn(*args, **options)
        self.wait_logged("waiting for the daemon")
        return first

    def reload(self, config):
        """Write a config and send SIGHUP, then wait until the daemon applies or refuses it."""
        before = len(self.log())
        self.configure(config)
        self.daemon.send_signal(signal.SIGHUP)
        eventually(lambda: re.search("(reloaded the|last good) config", self.log()[before:]))

    def wait_remembered(self, text):
        """Wait until the last good config on disk contains `text`."""
        file = self.state_dir / "configs.json"
        eventually(lambda: file.exists() and text in file.read_text())

    def wait_ready(self, tickets=True):
        """Wait until the daemon is ready and the kubelet has met it, not only an earlier one.

        Without `tickets`, the usual resource name need not be offered.
        """

        def is_ready():
            status = self.status()
            resources = [each["name"] for each in status.get("resources", ())]
            has_tickets = self.tickets(RESOURCE if tickets else names.BUDGET_RESOURCE)
            is_heard = all(map(self.kubelet.hears, resources)) and has_tickets
            return status.get("ready") and is_heard and (RESOURCE in resources or not tickets)

        eventually(is_ready)

    def wait_problem(self, kind, words=""):
        """Wait for a problem of this kind whose message has these words, and return the message."""
        with contextlib.suppress(ClusterError):
            return eventually(lambda: words in (text := self.problems().get(kind, "")) and text)
        raise AssertionError(f"waited in vain for {kind} with {words!r}: {self.problems()}")

    def wait_logged(self, words):
        """Wait for words in the log, which a thread of the daemon writes some time later."""
        wait_for(lambda: words in self.log(), f"{words!r} in the log", 15, interval=0.02)

    def call(self, command, **arguments):
        return client.call(self.run_dir, command, lambda line: None, **arguments)

    def begin(self, command, **arguments):
        """Send a command, and return the socket without waiting for the answer."""
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(self.run_dir / names.CONTROL_SOCKET))
        connection.sendall(json.dumps({"command": command, **arguments}).encode() + b"\n")
        return connection

    def status(self):
        with contextlib.suppress(OperationError):
            return self.call("status")
        return {}

    def problems(self):
        return {problem["kind"]: problem["message"] for problem in self.status()["problems"]}

    def set_online(self, online):
        write(self.sysfs / "devices/system/cpu/online", online)

    def remove(self, path):
        """Remove a file or a whole directory in one step, as the daemon may be writing in it."""
        with tempfile.TemporaryDirectory(dir=self.root, ignore_cleanup_errors=True) as aside:
            path.rename(Path(aside, "removed"))

    def log(self):
        return self.log_file.read_text() if self.log_file.exists() else ""

    def tickets(self, resource=RESOURCE):
        plugin = self.kubelet.plugins.get(resource)
        return plugin.devices if plugin else []

    def pod(self, name=None, group=None, parent=None, quota="200000 100000", **wishes):
        """Add a pod to the runtime, and return it.

        Other keyword arguments become annotations: sticky_key is nodeplugin.io/sticky-key.
        """
        number = next(self._numbers)
        pod = nri.Pod(
            id=f"sandbox{number}",
            uid=f"uid{number}",
            name=name or f"pod{number}",
            namespace="ran",
            labels={names.GROUP_LABEL: group} if group else {},
            annotations={names.PREFIX + k.replace("_", "-"): v for k, v in wishes.items()},
            linux={"cgroup_parent": parent or f"/kubepods/poduid{number}"},
        )
        if quota and not parent:
            write(self.pod_quota_file(pod), quota)
        self.runtime.pods[pod.id] = pod
        return pod

    def pod_quota_file(self, pod):
        return self.runtime.cgroup_root / pod.linux.cgroup_parent.lstrip("/") / "cpu.max"

    def pod_quota(self, pod):
        return read_setting(self.pod_quota_file(pod))

    def container(self, pod=None, exclusive="4-5", name="app", mixed=True, ticket=None, budget=0):
        """Build a container as the kubelet would ask for it, without creating it."""
        pod, number, count = pod or self.pod(), next(self._numbers), len(cpus(exclusive))
        container = nri.Container(id=f"c{number}", pod_sandbox_id=pod.id, name=name)
        container.linux.cgroups_path = f"{pod.linux.cgroup_parent}/{container.id}"
        cpu = container.linux.resources.cpu
        cpu.cpus, cpu.shares.value, cpu.quota.value = exclusive, 1024 * count, 100_000 * count
        if mixed:
            source = f"{self.run_dir}/tickets/{RESOURCE}/{number if ticket is None else ticket}"
            container.mounts.add(destination=names.TICKET_MOUNT, source=source)
        if budget:
            source = f"{self.run_dir}/budget/{budget}"
            container.mounts.add(destination=names.BUDGET_MOUNT, source=source)
        return container

    def run(self, pod=None, exclusive="4-5", **options):
        return self.runtime.run(self.container(pod, exclusive, **options))

    def list_pod(self, pod, container, exclusive, budget=0):
        """Make the kubelet's pod resources API list the container with these CPUs and budget."""
        tickets = [mount.source.rpartition("/")[2] for mount in container.mounts[:1]]
        devices = [
            {"resource_name": RESOURCE, "ids": tickets},
            {"resource_name": names.BUDGET_RESOURCE, "ids": map(str, range(budget))},
        ]
        listed = {"name": container.name, "cpu_ids": exclusive, "devices": devices}
        self.kubelet.pods.pods.add(name=pod.name, namespace=pod.namespace, containers=[listed])

    def files(self, container):
        """Return the files that a container sees in its mount, by name."""
        found = {}
        for file in Path(container.mounts[0].source).glob("[!.]*"):
            with contextlib.suppress(FileNotFoundError):  # the daemon has just removed it
                found[file.name] = file.read_text().strip()
        return found

    def allocated(self, container, ticket):
        """Give a container the mounts of the daemon's answer to Allocate, as the kubelet does."""
        answer = self.kubelet.plugins[RESOURCE].allocate(str(ticket))
        del container.mounts[:]
        for mount in answer.mounts:
            container.mounts.add(destination=mount.container_path, source=mount.host_path)
        return container

    def inject(self, container, cdi_id):
        """Add a CDI device's mount to the container, as containerd does before NRI hears of it."""
        name = cdi_id.partition("=")[2]
        [device] = json.loads((self.cdi_dir / f"nodeplugin-{name}.json").read_text())["devices"]
        [mount], [node] = device["containerEdits"].values()
        assert Path(node["hostPath"]).is_char_device()
        others = [each for each in container.mounts if each.destination != mount["containerPath"]]
        del container.mounts[:]
        container.mounts.add(destination=mount["containerPath"], source=mount["hostPath"])
        container.mounts.extend(others)
        return container

    def _status(self, _request, _context):
        runtimes = {
            handler: {"runtimeType": "io.containerd.runc.v2", "options": {"BinaryName": str(path)}}
            for handler, path in self.oci_runtimes.items()
        }
        section = {"defaultRuntimeName": "usual", "runtimes": runtimes}
        info = {"config": json.dumps({"enableCDI": self.cdi_is_on, "containerd": section})}
        return cri.StatusReply(info=info).SerializeToString()

    def _update(self, data, context):
        request = cri.UpdateRequest.FromString(data)
        try:
            self.before_cri_update(request.container_id, request.linux.cpuset_cpus)
            with self.runtime.lock:
                container = self.runtime.containers[request.container_id]
                self.runtime.update(container, request.linux.cpuset_cpus, request.linux.cpu_quota)
        except (KeyError, RuntimeError) as error:
            context.abort(grpc.StatusCode.UNKNOWN, str(error))
        return b""


@contextlib.contextmanager
def temporary_rig(machine=None):
    """Yield a rig. At the end, close it and check that no daemon has logged a traceback."""
    # The rig is not in pytest's tmp_path, which can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="rig-", dir=MEMORY) as root:
        with contextlib.closing(Rig(Path(root).resolve(), machine)) as rig:
            yield rig
        assert "Traceback" not in rig.log(), rig.log()


def cpuset(container):
    with APPLYING:
        return container.linux.resources.cpu.cpus


def quota(container):
    with APPLYING:
        return container.linux.resources.cpu.quota.value
