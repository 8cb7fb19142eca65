"""Runs every command that has --json, so that its lists are filled and its nulls are seen."""

import contextlib
import json
import os
import subprocess
import sys

from tests.compatibility import scenario
from tests.compatibility.scenario import printed, report
from tests.hosts import KUBELET_HEADER, Host
from tests.machines import write

_DISTRIBUTIONS = ("eks", "k0s", "k3s", "kubeadm", "microk8s", "openshift", "rke2", "talos")
_MANIFEST = """\
kind: Pod
metadata: {{name: du, annotations: {{nodeplugin.io/pool: {pool}}}}}
spec:
  containers: [{{name: app, resources: {{limits: {{cpu: {cpu}, memory: 1Gi, {resource}: 1}}}}}}]
"""


def of_the_machine(rig):
    node = ("--sysfs", rig.sysfs, "--kubelet-dir", rig.kubelet.root)
    yield "topology", printed("topology", "--sysfs", rig.sysfs)
    yield "pools", printed("pools", "--config", rig.config_file, *node)
    yield "plan", printed("plan", *node)
    yield "plan", printed("plan", "--pods=9", "--out", rig.root / "plan", *node)
    for flag in ("--low-latency", "--dra", *(f"--distribution={n}" for n in _DISTRIBUTIONS)):
        yield "plan", printed("plan", flag, "--out", rig.root / "plan-with" / flag, *node)


def of_the_daemon(rig):
    yield "status", report(rig, "status")
    for pod in ("leader", "refused"):
        yield "explain", report(rig, "explain", f"ran/{pod}")
    pods = (
        _MANIFEST.format(pool=pool, cpu=cpu, resource=scenario.RESOURCE)
        for pool, cpu in (("a", "1"), ("absent", "1"), ("a", "500m"))
    )
    manifest = write(rig.root / "pods.yaml", "---\n".join(pods))
    yield "explain-f", report(rig, "explain", "-f", manifest, "--sysfs", rig.sysfs)


def of_maintenance(rig):
    for command in ("cordon", "uncordon"):
        yield command, report(rig, command, "b")
    move = ("--grace=0", "--force")
    yield "drain", report(rig, "drain", "a", "--dry-run", *move)
    yield "drain", report(rig, "drain", "own", *move)
    rig.configure(scenario.config({"a": "0", "b": "2-3", "c": "8", "d": "9"}))
    yield "apply", report(rig, "apply", *move)
    yield "rebalance", report(rig, "rebalance", "--dry-run", *move)


def of_threads(rig):
    paths = ("--sysfs", rig.sysfs, "--cgroup-root", rig.runtime.cgroup_root)
    cgroup = rig.runtime.cgroup(rig.runtime.containers["plain"])
    with _busy_process(avoiding={4}) as pid:
        write(cgroup / "cgroup.threads", pid)
        yield "top", report(rig, "top", "--interval=0.3", *paths)
        yield "top", _without_noise(report(rig, "top", "--noise", "--interval=0.3", *paths))
        write(cgroup / "cpuset.cpus.effective", "4")
        # This quota is above the pod's cgroup, so the daemon never lifts it.
        write(cgroup.parents[1] / "cpu.max", "100000 100000")
        yield "verify", _without_noise(report(rig, "verify", "--interval=1", *paths))
        write(cgroup / "cgroup.threads", "")


def _without_noise(found):
    """Empty the report's lists of noise, which depend on the machine that runs the tests."""
    for cpu in found["noise"]:
        cpu["pollers"].clear()
        cpu["sources"].clear()
    return found


def of_doctor(rig):
    host, bundle = Host(rig.root), rig.root / "bundle.json"
    doctor = (
        *("doctor", "--procfs", host.proc, "--sysfs", rig.sysfs),
        *("--kubelet-dir", rig.kubelet.root, "--cgroup-root", rig.runtime.cgroup_root),
        *("--nri-socket", rig.runtime.path),
    )
    yield "doctor", report(rig, *doctor, "--kubelet-dir", rig.root / "no-kubelet")
    host.process("systemd", cpus="0-15")
    host.process("containerd", version="containerd 1.7.24")
    argv = ("--config=/etc/kubelet.yaml", f"--root-dir={rig.kubelet.root}")
    host.process("kubelet", *argv, version="Kubernetes v1.33.2")
    host.file(
        "/etc/kubelet.yaml",
        f"{KUBELET_HEADER}cpuManagerPolicy: static\nreservedSystemCPUs: 0-3\n"
        "cgroupDriver: systemd\ncpuManagerPolicyOptions: {strict-cpu-reservation: 'true'}",
    )
    state = {"policyName": "static", "defaultCpuSet": "0-15"}
    host.file(f"{rig.kubelet.root}/cpu_manager_state", json.dumps(state))
    write(host.proc / "sys/kernel/osrelease", "6.12.0")
    write(host.proc / "cmdline", "nohz_full=4-7")
    yield "doctor", report(rig, *doctor, "--bundle", bundle)
    content = json.loads(bundle.read_text())
    # The reports of `doctor` and `status` are listed under their own names.
    yield "bundle", content | {key: {} for key in content.keys() & {"doctor", "status"}}


@contextlib.contextmanager
def _busy_process(avoiding):
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            os.sched_setaffinity(process.pid, os.sched_getaffinity(0) - avoiding)
            yield process.pid
        finally:
            process.kill()
