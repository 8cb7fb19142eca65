"""Helpers for tests on real nodes. They ask the kernel, and not the daemon, wherever they can."""

import contextlib
import json
import signal
import time
from pathlib import PurePosixPath

from nodeplugin.cpuset import CpuSet
from testbed import RESOURCE, wait_for
from testbed.api import NODE_NAME, pod_path
from testbed.node import LOGS
from tests.standins.preludes import daemon_program, last_sweep

CONFIG = "/run/nodeplugin-test/config.yaml"
CPU_MANAGER_STATE = "/var/lib/kubelet/cpu_manager_state"
# This client runs in a bare interpreter, as the real command takes seconds under emulation.
_CALL = """
import _socket, sys
s = _socket.socket(_socket.AF_UNIX); s.connect(sys.argv[1]); s.sendall(sys.argv[2].encode())
while data := s.recv(65536): sys.stdout.buffer.write(data)
"""
# This holds each pod's nr_throttled when first seen, by UID. The sandbox starts under the kubelet's
# quota, before the daemon hears of any container.
_throttled_at_start = {}


def control(node, command, run_dir="/run/nodeplugin", **arguments):
    """Make one call to the control socket, and return its result, or {} if there is none."""
    request = json.dumps({"command": command, **arguments}) + "\n"
    done = node.run("python3", "-ISc", _CALL, f"{run_dir}/control.sock", request, check=False)
    last = json.loads(done.stdout.splitlines()[-1]) if done.stdout else {}
    return last.get("result", {})


def status(node, run_dir="/run/nodeplugin"):
    return control(node, "status", run_dir)


def problems(node):
    return {each["kind"]: each["message"] for each in status(node)["problems"]}


def cpu_manager_state(node):
    return json.loads(node.read(CPU_MANAGER_STATE))


def wait_ready(cluster):
    wait_for(lambda: status(cluster.node).get("ready"), "the daemon to be ready", 120)
    wait_for(
        lambda: cluster.allocatable(RESOURCE) or status(cluster.node).get("draResource"),
        "the node to offer the resource",
        90,
    )


def write_config(node, config):
    node.write(f"{CONFIG}.new", json.dumps(config))
    node.run("mv", f"{CONFIG}.new", CONFIG)


def start_daemon(cluster, config=None, prelude=None):
    """Start the daemon and wait until it is ready. With no `config`, the last config is reused."""
    if config:
        write_config(cluster.node, config)
    if prelude:
        cluster.node.sync_code()
        program = [*cluster.node.python, "-c", daemon_program(prelude)]
        cluster.node.spawn("daemon", [*program, "run", "--config", CONFIG])
    else:
        cluster.node.start_daemon("--config", CONFIG)
    wait_ready(cluster)


def start_daemon_whose_sweeps_end(cluster, config):
    """Start the daemon, and return a function that ends its sweeps once it watches for forks."""
    node, trigger = cluster.node, f"{CONFIG}.last-sweep"
    start_daemon(cluster, config, last_sweep(trigger))

    def end_sweeps():
        wait_fork_watches(node, 1)
        node.write(trigger, "")
        wait_for(lambda: node.run("test", "-e", trigger, check=False).returncode, "the last sweep")

    return end_sweeps


def wait_fork_watches(node, count):
    """Wait until so many CPUs are watched for forks. Only the daemon has perf events here."""
    script = "cat /proc/[0-9]*/maps 2>/dev/null | grep -c perf_event || :"
    wait_for(lambda: int(node.sh(script)) == count, f"{count} CPUs to be watched for forks")


def start_keeper(node):
    def connections():
        count = node.run("grep", "-c", "info connected", f"{LOGS}/keeper.log", check=False).stdout
        return int(count or 0)

    before = connections()
    node.spawn("keeper", ["nodeplugin", "keep"])
    wait_for(lambda: connections() > before, "the keeper to connect")


def restart_without_blockers(cluster):
    """Restart the daemon so that the containers of the pods that it admits can slip past it."""
    cluster.node.stop_daemon()
    cluster.node.start_daemon("--config", CONFIG, "--no-fail-closed")
    wait_ready(cluster)


def reload(node, config):
    before = node.log("daemon").count("reloaded the config")
    write_config(node, config)
    wait_for(lambda: node.log("daemon").count("reloaded the config") > before, "the reload")


def hand_over(cluster, flags, sig):
    """Start a second daemon, and end the first once the second is fit to take over."""
    node = cluster.node
    node.rename("daemon", "old-daemon")
    with contextlib.ExitStack() as stack:
        stack.callback(node.end, "old-daemon", sig)
        start = len(node.log("daemon"))
        node.start_daemon("--config", CONFIG, *flags)
        wait_for(lambda: "standing by" in node.log("daemon")[start:], "the second daemon")


def kill_daemon(cluster):
    cluster.node.stop_daemon(signal.SIGKILL)


@contextlib.contextmanager
def tidy(cluster):
    """Leave the shared cluster with no pods, no daemon and nothing that a daemon remembers."""
    log_start = len(cluster.node.log("daemon"))
    try:
        yield
    finally:
        cluster.delete_pods()
        cluster.node.stop_daemon()
        cluster.node.sh("rm -f /var/lib/nodeplugin/* /run/nodeplugin/offer.json")
    assert "Traceback" not in cluster.node.log("daemon")[log_start:]


def forget_tickets(cluster):
    """Make the node one that has never offered the resource as tickets."""
    node, gone = cluster.node, {RESOURCE: None}
    node.sh("rm -f /run/nodeplugin/*grants/*")  # of pods that have outlasted their daemon
    if RESOURCE in cluster.api.get(f"/api/v1/nodes/{NODE_NAME}")["status"]["capacity"]:
        node.stop("kubelet")
        node.run("rm", "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint")
        status = {"status": {"capacity": gone, "allocatable": gone}}
        cluster.api.call("PATCH", f"/api/v1/nodes/{NODE_NAME}/status", status)
        node.start("kubelet")


def run_pods(cluster, *manifests):
    for manifest in manifests:
        cluster.create(manifest)
    return [Running(cluster, manifest["metadata"]["name"]) for manifest in manifests]


def wait_event(cluster, pod, text):
    def found():
        return next((event for event in cluster.events(pod) if text in event), None)

    return wait_for(found, f"{text!r} in the events of {pod}", 120)


def nudge(cluster, name):
    """Change an annotation of the pod, so that the kubelet tries again now and not in 10 s."""
    body = {"metadata": {"annotations": {"nudge": str(time.monotonic())}}}
    cluster.api.call("PATCH", pod_path(name), body)


def resend_line(uid):
    return f'"Updated desired CPUSet" podUID="{uid}"'


def restart_kubelet(running):
    """Restart the kubelet, and wait until it has readmitted the pod and resent its cpuset."""
    node, line = running.node, resend_line(running.uid)
    node.stop("kubelet")
    before = node.log("kubelet").count(line)
    node.start("kubelet")
    wait_for(lambda: node.log("kubelet").count(line) > before, "the kubelet's update", 40)


def container_state(cluster, pod):
    return (cluster.pod(pod)["status"].get("containerStatuses") or [{}])[0]


def after_a_reboot(cluster, running):
    """Wait until the same pod runs a new container, and return that."""

    def runs_again():
        assert cluster.pod(running.pod)["status"]["phase"] != "Failed", cluster.events(running.pod)
        state = container_state(cluster, running.pod)
        return "running" in state["state"] and not state["containerID"].endswith(running.id)

    wait_for(runs_again, f"{running.pod} to come back", 400, 1)
    again = Running(cluster, running.pod)
    assert again.uid == running.uid
    return again


def restart_container(cluster, running):
    before = container_state(cluster, running.pod)["restartCount"]
    running.node.sh(f"kill -9 {running.pid}")

    def restarted():
        state = container_state(cluster, running.pod)
        return state["restartCount"] > before and "running" in state["state"]

    wait_for(restarted, f"{running.pod} to restart", 120)
    return Running(cluster, running.pod)


class Running:
    """One container, once it runs, as the node's kernel sees it."""

    def __init__(self, cluster, pod, container="app"):
        self.uid = cluster.wait_running(pod)["metadata"]["uid"]
        self.cluster, self.node, self.pod, self.container = cluster, cluster.node, pod, container
        self.id = self.node.container_id(pod, container)
        self.pid = self.node.container_pid(pod, container)
        self.cgroup = PurePosixPath(self.node.container_cgroup(pod, container, "cpu"))
        self.v1 = self.cgroup.is_relative_to("/sys/fs/cgroup/cpu")
        self.cpuset_file = f"{self.cgroup}/cpuset.cpus".replace("/cgroup/cpu/", "/cgroup/cpuset/")
        if self.uid not in _throttled_at_start:
            _throttled_at_start[self.uid] = self.times_throttled(self.cgroup.parent)

    def cpuset(self):
        return CpuSet.parse(self.node.read(self.cpuset_file))

    def wait_cpuset(self, cpus):
        wait_for(lambda: self.cpuset() == cpus, f"{self.pod} to be on {cpus}", 90)

    def exclusive(self):
        """Return the container's exclusive CPUs, from the kubelet's own state file."""
        return CpuSet.parse(cpu_manager_state(self.node)["entries"][self.uid][self.container])

    def shared(self):
        return self.cpuset() - self.exclusive()

    def environment(self):
        return self.node.read(f"/proc/{self.pid}/environ").split("\0")

    def file(self, name):
        return self.node.read(f"/proc/{self.pid}/root/run/shared-cpus/{name}").strip()

    def masks(self):
        """Return each thread's Cpus_allowed_list, by the thread's name."""
        script = f"grep -hE '^(Name|Cpus_allowed_list):' /proc/{self.pid}/task/*/status"
        values = [line.split("\t")[1] for line in self.node.sh(script).splitlines()]
        return dict(zip(values[::2], map(CpuSet.parse, values[1::2]), strict=True))

    def quotas(self):
        """Return the container's CPU quota and the pod's, with None for unlimited."""
        name = "cpu.cfs_quota_us" if self.v1 else "cpu.max"
        words = (self.node.read(d / name).split()[0] for d in (self.cgroup, self.cgroup.parent))
        return [None if word in ("-1", "max") else int(word) for word in words]

    def times_throttled(self, directory):
        words = self.node.read(directory / "cpu.stat").split()
        return int(words[words.index("nr_throttled") + 1])

    def throttled(self):
        """Return the container's nr_throttled, and the pod's since a test first saw it run."""
        pod = self.times_throttled(self.cgroup.parent) - _throttled_at_start[self.uid]
        return [self.times_throttled(self.cgroup), pod]

    def ticks(self):
        """Return the node's uptime and each thread's CPU time by name, in units of 10 ms."""
        uptime, *lines = self.node.sh(f"cat /proc/uptime /proc/{self.pid}/task/*/stat").splitlines()
        rows = [line.split() for line in lines]
        used = {row[1].strip("()"): int(row[13]) + int(row[14]) for row in rows}
        return float(uptime.split()[0]) * 100, used

    def wait_threads(self, *names):
        wait_for(lambda: set(names) <= set(self.masks()), f"the threads {names}")

    def thread_cgroups(self):
        """Return the last part of each thread's CPU cgroup, by the thread's name."""
        line = "[:,]cpu[:,]" if self.v1 else "^0::"
        script = f"for t in /proc/{self.pid}/task/*; do cat $t/comm; grep '{line}' $t/cgroup; done"
        lines = self.node.sh(script).split()
        return {
            name: path.rpartition("/")[2]
            for name, path in zip(lines[::2], lines[1::2], strict=True)
        }

    def cpus_seen(self, thread):
        """Return every CPU that a spinning or ticking thread has ever found itself on."""
        lines = (line.split() for line in self.cluster.logs(self.pod, self.container).splitlines())
        return CpuSet.of(int(words[2]) for words in lines if words[:2] == [thread, "cpu"])

    def assert_untouched(self):
        state = container_state(self.cluster, self.pod)
        assert state["containerID"].endswith(self.id), state
        assert "running" in state["state"], state
        assert self.cluster.pod(self.pod)["status"]["phase"] == "Running"
        self.node.sh(f"kill -0 {self.pid}")
