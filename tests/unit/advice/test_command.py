"""`nodeplugin advise` between a stand-in kubelet and runtime, on real processes that sleep."""

import json
import os
import signal
import subprocess
import sys

import pytest

from nodeplugin.cli import advise as command
from nodeplugin.host import thread_stats, threads
from nodeplugin.stubs import cri_pb2 as cri
from tests.machines import build_machine, cpus, write, write_sysfs
from tests.standins.kubelet import Kubelet, serve

CGROUPS = {
    "cgroupfs": "kubepods/pod{0}/{0}",
    "systemd": "kubepods.slice/kubepods-pod{0}.slice/cri-containerd-{0}.scope",
    "cri-o": "kubepods.slice/kubepods-pod{0}.slice/crio-{0}.scope",
}


class Node:
    def __init__(self, root, cli):
        self.root, self._cli, self.processes, self.masks = root, cli, {}, {}
        self.running, self.entries = cri.ListReply(), {}
        write_sysfs(root / "sys", build_machine(sockets=1, cores=8, threads=2))
        (root / "proc").mkdir()
        self.kubelet = Kubelet(root / "kubelet")
        self.kubelet.restart([*range(1, 8), *range(9, 16)])
        self.runtime = serve(
            root / "cri.sock",
            "runtime.v1.RuntimeService",
            ListContainers=lambda *_: self.running.SerializeToString(),
        )

    def add(self, pod, exclusive, driver="systemd", v2=True, runs=True, devices=(), init=""):
        listed = {"name": "app", "cpu_ids": cpus(exclusive), "devices": devices}
        self.kubelet.pods.pods.add(namespace="ns", name=pod, containers=[listed])
        self.entries[pod] = {"app": exclusive, "init": init}
        state = {"policyName": "static", "defaultCpuSet": "0", "entries": self.entries}
        write(self.root / "kubelet/cpu_manager_state", json.dumps(state))
        if not runs:
            return
        names = {"pod.namespace": "ns", "pod.name": pod, "pod.uid": pod, "container.name": "app"}
        labels = {f"io.kubernetes.{key}": value for key, value in names.items()}
        self.running.containers.add(id=pod, labels=labels)
        self.processes[pod] = process = subprocess.Popen(["sleep", "60"])
        self.masks[process.pid] = set(cpus(exclusive))
        top, path = self.root / "cgroup", CGROUPS[driver].format(pod)
        files = {f"cpu/{path}/tasks": process.pid, f"cpuacct/{path}/cpuacct.usage": 0}
        if v2:
            files = {f"{path}/cgroup.threads": process.pid, f"{path}/cpu.stat": "usage_usec 0"}
            files["cgroup.controllers"] = "cpu"
        if driver == "cri-o":
            files[path.replace("crio-", "crio-conmon-") + "/cgroup.threads"] = ""
        for name, text in files.items():
            write(top / name, text)

    def end(self, pod):
        self.processes[pod].kill()
        self.processes[pod].wait()

    def advise(self, *more):
        places = {"kubelet-dir": "kubelet", "cri-socket": "cri.sock", "cgroup-root": "cgroup"}
        places |= {"sysfs": "sys", "procfs": "proc", "run-dir": "run"}
        flags = (f"--{flag}={self.root / name}" for flag, name in places.items())
        return self._cli("advise", "--duration=1s", *flags, *more)

    def report(self):
        code, out, err = self.advise("--json")
        assert code == 0, err
        return json.loads(out)


@pytest.fixture
def node(short_path, cli, monkeypatch):
    made = Node(short_path, cli)
    monkeypatch.setattr(threads, "affinity", made.masks.get)  # this machine lacks those CPUs
    yield made
    made.kubelet.stop()
    made.runtime.stop(None).wait()
    for pod in made.processes:
        made.end(pod)


def after_each_window(monkeypatch, act):
    watch = command.watch
    monkeypatch.setattr(command, "watch", lambda *given: watch(*given[:-1], act))


@pytest.mark.parametrize(
    ("driver", "v2"), [("cgroupfs", False), ("systemd", True), ("cri-o", True)]
)
def test_it_finds_the_containers_and_reports_in_json(node, driver, v2):
    node.add("idle", "1-3", driver, v2)
    node.add("shared", "", driver, v2)
    report = node.report()
    [found] = report["containers"]
    wanted = {"name": "ns/idle/app", "cpus": 3, "suggestedCpus": 1, "budget": 5, "mixed": False}
    assert wanted.items() <= found.items()
    assert [each["name"] for each in found["housekeeping"]] == ["sleep"]
    assert (report["freedCpus"], report["poolCpus"], report["netCpus"]) == (2, 2, 0)
    assert report["seconds"] >= 1


def test_the_text_has_the_verdict_and_the_progress_goes_apart(node):
    node.add("idle", "1-3")
    code, out, err = node.advise()
    assert (code, err.splitlines()[0]) == (0, "Watching 1 container for 1 s")
    assert "Do not adopt" in out


def test_whole_cores_are_assumed_where_the_kubelets_options_are_unknown(node):
    node.add("idle", "1-2,9-10")
    report = node.report()
    assert (report["cpuMultiple"], report["freedCpus"]) == (2, 2)
    assert "full-pcpus-only is assumed" in report["notes"][0]


def test_a_ticket_and_an_init_container_are_known_with_no_daemon(node):
    devices = [
        {"resource_name": "openshift.io/shared-cpus", "ids": ["0"]},
        {"resource_name": "nodeplugin.io/shared-cpu-percent", "ids": list("0123456789")},
    ]
    node.add("mixed", "1-3", devices=devices, init="1-2")
    [found] = node.report()["containers"]
    assert (found["mixed"], found["presentBudget"], found["suggestedCpus"]) == (True, 10, 2)


def test_what_ends_or_does_not_run_is_left_out_and_named(node, monkeypatch):
    node.add("stays", "1")
    node.add("ends", "2")
    node.add("waits", "3", runs=False)
    after_each_window(monkeypatch, lambda _: node.end("ends"))
    report = node.report()
    assert [each["name"] for each in report["containers"]] == ["ns/stays/app"]
    assert report["leftOut"] == [
        {"name": "ns/waits/app", "reason": "it is not running"},
        {"name": "ns/ends/app", "reason": "it ended meanwhile"},
    ]


@pytest.mark.parametrize("after", [0, 1.9])
def test_ctrl_c_gives_a_report_if_it_has_seen_enough(node, monkeypatch, after):
    node.add("idle", "1")
    after_each_window(monkeypatch, lambda at: at > after and os.kill(os.getpid(), signal.SIGINT))
    code, out, _ = node.advise("--duration=1m")
    assert (code, "cut the watch short" in out) == (130, bool(after))


LACKS = {
    "no kubelet answers": lambda node, _: node.kubelet.stop(),
    "static CPU manager policy": lambda node, _: node.kubelet.restart([]),
    "no container on this node has exclusive CPUs": lambda node, _: node.kubelet.pods.Clear(),
    "ns/idle/app (it is not running)": lambda node, _: node.running.Clear(),
    "ListContainers": lambda node, _: node.runtime.stop(None).wait(),
    "set --cgroup-root": lambda node, _: (node.root / "cgroup").rename(node.root / "elsewhere"),
    "hostPID": lambda node, _: write(next(node.root.rglob("cgroup.threads")), 0),
    "schedstat": lambda _, patch: patch.setattr(thread_stats, "read_schedstat", lambda _: None),
}


@pytest.mark.parametrize("told", LACKS)
def test_it_says_what_the_node_lacks(node, monkeypatch, told):
    node.add("idle", "1")
    LACKS[told](node, monkeypatch)
    code, out, err = node.advise()
    assert (code, out) == (1, "")
    assert told in err


@pytest.mark.parametrize("duration", ["0", "500ms", "2h", "soon"])
def test_a_bad_duration_is_named(node, duration):
    code, _, err = node.advise(f"--duration={duration}")
    assert code == 2
    assert f'"{duration}" must be a time' in err


def test_the_report_and_its_drawing_need_no_node():
    script = "import sys, nodeplugin.cli.advice_report; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"grpc", "nodeplugin.host"} & set(loaded)
