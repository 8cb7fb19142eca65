"""Each finding of `doctor`, provoked on a node made of files that is otherwise clean."""

import json
import os
import socket
from dataclasses import replace
from types import SimpleNamespace

import pytest
import yaml

from nodeplugin.config.node_facts import CgroupFacts, RuntimeFacts
from nodeplugin.discovery.runtime import find_runtime
from nodeplugin.doctor import platform
from nodeplugin.doctor.facts import DaemonFacts
from tests.hosts import KUBELET_HEADER, Host
from tests.machines import build_machine, cpus, write, write_sysfs

# CPUs N and N+8 are a core. Cores 0-3 are on NUMA node 0, and cores 4-7 on node 1.
MACHINE = build_machine(cores=4, threads=2)
EXCLUSIVE = "2-3,5-7,10-11,13-15"
SYSTEMD_CGROUP = """\
version = 2
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
SystemdCgroup = true
"""
SECRET = "hunter2-not-for-bundles"
HEALTHY = {
    "config": "sharedCpus: 1,4,9,12\nsplitBy: numa\nreservedCpus: 0,8",
    "machine": MACHINE,
    "policy": "static",
    "reserved": "0-1,4,8-9,12",
    "strict": "true",
    "driver": "systemd",
    "state": {"policyName": "static", "defaultCpuSet": EXCLUSIVE},
    "kubelet": "Kubernetes v1.33.2",
    "runtime": ("containerd", "containerd github.com/containerd/containerd 1.7.24~ds1 1.7.24"),
    "runtime_files": {"/etc/containerd/config.toml": SYSTEMD_CGROUP},
    "nri": "listening",
    "cgroups": {"cgroup.controllers": "cpuset cpu io memory"},
    "kernel": "6.12.0-1-amd64",
    "cmdline": f"quiet isolcpus=managed_irq,2 ds=nocloud;password={SECRET}",
    "sshd": "0,8",
    "irq": "0,8",
    "edited": False,
}
UNPREPARED = {
    "reserved": "0,8",
    "strict": "false",
    "state": {"policyName": "static", "defaultCpuSet": "0-15"},
}
BORROWING = "sharedCpus: unallocated\nsplitBy: numa"
INSTALLED = "/etc/nodeplugin/config.yaml"


@pytest.fixture
def doctor(cli, tmp_path, short_path):
    with socket.socket(socket.AF_UNIX) as nri:

        def run(*argv, **changes):
            node = HEALTHY | changes
            nri_socket = short_path / "nri.sock"
            if node["nri"] != "absent":
                nri.bind(str(nri_socket))
            if node["nri"] == "listening":
                nri.listen()
            for name, text in node["cgroups"].items():
                write(tmp_path / "cgroup" / name, text)
            if node["config"]:
                argv += ("--config", write(tmp_path / "ours.yaml", node["config"]))
            return cli(
                *("doctor", "--procfs", build_host(Host(tmp_path), node).proc, *argv),
                *("--sysfs", write_sysfs(tmp_path / "sys", node["machine"])),
                *("--cgroup-root", tmp_path / "cgroup", "--nri-socket", nri_socket),
                *("--run-dir", short_path / "run", "--kubelet-dir", tmp_path / "kubelet"),
            )

        yield run


def build_host(host, node):
    root = host.root.parent / "kubelet"
    host.process("systemd", cpus="0,8", cgroup="/init.scope")
    host.process("kworker/1:0", cpus="1", kernel=True)
    host.process("app", cpus="0-15", cgroup="/kubepods.slice/x")
    # This is how another pod's cgroup looks from inside a pod.
    host.process("app", cpus="0-15", cgroup="/../../pod1a2b3c4d-5e/x")
    host.process("sshd", cpus=node["sshd"])
    for path, text in node["runtime_files"].items():
        host.file(path, text)
    if node["runtime"]:
        runtime = host.process(node["runtime"][0], version=node["runtime"][1])
    if "oci" in node:  # the OCI runtime runs under a containerd that has a mask of its own
        name, version = node["oci"]
        write(runtime / "environ", "PATH=/bin\0")
        host.file(f"/bin/{name}", f"#!/bin/sh\necho version {version}").chmod(0o755)
        host.file("/etc/containerd/config.toml", f'{SYSTEMD_CGROUP}BinaryName = "{name}"')
    else:
        write(host.root.parent / "cgroup/system.slice/cpuset.cpus.effective", "0")
    settings = (
        f"{KUBELET_HEADER}cpuManagerPolicy: {node['policy']}\ncgroupDriver: {node['driver']}\n"
        f"reservedSystemCPUs: '{node['reserved']}'\n"
        f"cpuManagerPolicyOptions: {{strict-cpu-reservation: '{node['strict']}'}}\n"
        f"staticPodURLHeader: {{Authorization: [{SECRET}]}}\n{node.get('extra', '')}"
    )
    if node["kubelet"]:
        file = host.file("/etc/kubelet.yaml", settings)
        argv = ("--config=/etc/kubelet.yaml", f"--root-dir={root}", f"--token={SECRET}")
        if node["runtime"] and node["runtime"][0] == "crio":
            argv += ("--container-runtime-endpoint=unix:///var/run/crio/crio.sock",)
        host.process("kubelet", *argv, *node.get("flags", ()), version=node["kubelet"])
        if node["edited"]:
            os.utime(file, (2**34, 2**34))
    else:
        write(root / "config.yaml", settings)
    if node["state"]:
        host.file(f"{root}/cpu_manager_state", json.dumps(node["state"]))
    write(host.proc / "sys/kernel/osrelease", node["kernel"])
    write(host.proc / "cmdline", node["cmdline"])
    host.interrupt(24, "eth0-rx", node["irq"])
    host.interrupt(25, "nvme0q3", "2")
    host.interrupt(26, "managed", "3").chmod(0o444)
    return host


def state(default, policy="static", **entries):
    return {"policyName": policy, "defaultCpuSet": default, "entries": {"uid": entries}}


IMPORTED = {
    "/etc/containerd/config.toml": f'imports = ["d/*.toml"]\n{SYSTEMD_CGROUP}',
    "/etc/containerd/d/a.toml": '[plugins."io.containerd.grpc.v1.cri"]\nsandbox_image = "a"',
}
V1 = {"cgroups": {"cpu/tasks": "", "cpuset/tasks": ""}}
NEW_ON_V1 = V1 | {"kubelet": "Kubernetes v1.35.0"}
WHOLE_POD = state("2-3,5-7", app="10-11") | {"podEntries": {"uid": {"cpuSet": "10-11,13-15"}}}
LOOSE = {"strict": "false", "state": state("0-15")}
ERRORS = {
    "kernel-cannot-borrow",
    *("nri-off", "nri-too-old", "cpu-manager-policy", "pool-not-reserved", "pool-isolated"),
    *("stale-cpu-manager-state", "cgroup-driver-mismatch", "cgroup-controller-missing"),
    *("kubelet-stopped", "kubelet-config-unreadable", "config-invalid"),
    *("kubelet-config-invalid", "pool-out-of-reach"),
}
# Each case is a change to the healthy node, and the findings that follow. Each finding has some
# words of its message or its fix.
CASES = [
    ({}, {}),
    ({"nri": "absent"}, {"nri-off": "disable = false"}),
    ({"nri": "left behind"}, {"nri-off": "/etc/containerd/config.toml"}),
    ({"nri": "absent", "runtime": ("crio", "crio version 1.29.1")}, {"nri-off": "enable_nri"}),
    ({"runtime": ("containerd", "containerd v1.6.20")}, {"nri-too-old": "containerd 1.7 or later"}),
    ({"runtime": ("crio", "crio version 1.25.4")}, {"nri-too-old": "cri-o 1.25.4"}),
    (
        {"policy": "none", "state": state("", "none")},
        {"cpu-manager-policy": "static in /etc/kubelet.yaml", "pods-on-pool": "CPU 1,4,9,12"},
    ),
    (
        {"reserved": "0-1,8-9", "state": state("2-7,10-15")},
        {"pool-not-reserved": 'reservedSystemCPUs: "0-1,4,8-9,12"', "pods-on-pool": "CPU 4,12"},
    ),
    (
        {"reserved": "1,4,9,12", "state": state(f"0,8,{EXCLUSIVE}")},
        {"system-not-reserved": "CPU 0,8"},
    ),
    (LOOSE, {"pods-on-pool": 'strict-cpu-reservation: "true"'}),
    (LOOSE | {"state": None}, {"pods-on-pool": "CPU 1,4,9,12"}),
    (LOOSE | {"kubelet": "v1.32.3"}, {"pods-on-pool": "CPUManagerPolicyAlphaOptions"}),
    (LOOSE | {"kubelet": "v1.31.0"}, {"pods-on-pool": "upgrade kubelet 1.31.0"}),
    ({"sshd": "0-1,8"}, {"daemons-on-pool": "1 host program can run on pool CPU 1: sshd"}),
    ({"config": "sharedCpus: 1,4,12\nsplitBy: numa"}, {"pool-splits-core": "CPUs 1,9"}),
    ({"machine": replace(MACHINE, isolated=cpus("2-4"))}, {"pool-isolated": "CPU 4"}),
    (
        {"config": HEALTHY["config"] + ",1,9"},
        {"pool-overlaps-system": "pool CPU 1,9"},
    ),
    ({"config": "sharedCpus: 1,9"}, {"numa-without-pool": "NUMA node 1 "}),
    ({"config": "sharedCpus: 1,4,9,12"}, {"numa-without-pool": "NUMA node 0-1 "}),
    ({"irq": "0-2"}, {"irqs-off-system": "pool CPU 1 and exclusive CPU 2: 24 (eth0-rx)"}),
    ({"machine": replace(MACHINE, nohz_full=cpus(EXCLUSIVE))}, {}),
    (
        {"machine": replace(MACHINE, nohz_full=cpus("1-7"))},
        {"nohz-full-on-pool": f"nohz_full={EXCLUSIVE}", "nohz-full-incomplete": "10-11,13-15"},
    ),
    (V1, {"cgroup-v1": "unified"}),
    (V1 | {"kubelet": "v1.34.3"}, {"cgroup-v1": "from 1.35"}),
    (V1 | {"kubelet": "?"}, {"cgroup-v1": "failCgroupV1: false"}),
    (NEW_ON_V1, {"kubelet-config-invalid": "failCgroupV1: false in /etc/kubelet.yaml"}),
    (NEW_ON_V1 | {"extra": "failCgroupV1: false"}, {"cgroup-v1": "unified"}),
    (NEW_ON_V1 | {"extra": "failCgroupV1: no"}, {"cgroup-v1": "unified"}),
    (NEW_ON_V1 | {"flags": ["--fail-cgroupv1=0"]}, {"cgroup-v1": "unified"}),
    (
        NEW_ON_V1 | {"extra": "failCgroupV1: false", "flags": ["--fail-cgroupv1"]},
        {"kubelet-config-invalid": "the flag --fail-cgroupv1"},
    ),
    (V1 | {"extra": "failCgroupV1: true"}, {"kubelet-config-invalid": "on cgroup v1"}),
    ({"kubelet": "v1.35.0", "extra": "failCgroupV1: true"}, {}),
    ({"extra": 'failCgroupV1: "false"'}, {"kubelet-config-invalid": "without quotes"}),
    ({"extra": "failCgroupV1: 0"}, {"kubelet-config-invalid": "true or false"}),
    ({"extra": "failCgroupV1:"}, {}),
    ({"kubelet": "v1.36.0"}, {"containerd-unsupported": "containerd 2.2 or later"}),
    ({"kubelet": "v1.36.0", "runtime": ("containerd", "v2.2.0")}, {}),
    ({"kubelet": "v1.36.0", "runtime": ("crio", "crio version 1.36.0")}, {}),
    ({"cgroups": {"cgroup.controllers": "cpu io"}}, {"cgroup-controller-missing": "cpuset"}),
    ({"driver": "cgroupfs"}, {"cgroup-driver-mismatch": "cgroupDriver: systemd"}),
    # This kubelet asks the runtime for the driver, so its own setting does not matter.
    ({"driver": "cgroupfs", "runtime": ("containerd", "v2.1.9")}, {}),
    ({"driver": "cgroupfs", "runtime_files": {}}, {"cgroupfs-under-systemd": "SystemdCgroup"}),
    (
        {
            "runtime_files": {
                "/etc/containerd/config.toml": 'imports = ["conf.d/*.toml"]',
                "/etc/containerd/conf.d/a.toml": SYSTEMD_CGROUP,
            }
        },
        {},
    ),
    (
        {
            "runtime": ("crio", "crio version 1.34.0"),
            "runtime_files": {"/etc/crio/crio.conf.d/9": 'crio.runtime.cgroup_manager="cgroupfs"'},
        },
        {"cgroupfs-under-systemd": 'cgroup_manager = "systemd"'},
    ),
    ({"kernel": "5.14.0-427.el9"}, {"kernel-erases-pinning": "Linux 5.14.0"}),
    ({"state": state("2-3,5-7", app="10-11,13-15")}, {}),
    ({"state": state("", "none")}, {"stale-cpu-manager-state": 'policy "none"'}),
    ({"state": state(EXCLUSIVE, app="4")}, {"stale-cpu-manager-state": "reserved CPU 4"}),
    ({"state": state(f"0,{EXCLUSIVE}")}, {"stale-cpu-manager-state": "run on CPU 0"}),
    ({"state": state(f"{EXCLUSIVE},16")}, {"stale-cpu-manager-state": "13-16"}),
    ({"state": ["half"]}, {"stale-cpu-manager-state": "damaged"}),
    ({"state": WHOLE_POD}, {}),
    ({"state": {"data": json.dumps(WHOLE_POD), "dataChecksum": 7}}, {}),
    ({"state": state("", "none") | {"data": json.dumps(WHOLE_POD)}}, {}),
    ({"state": state(EXCLUSIVE) | {"data": "{"}}, {"stale-cpu-manager-state": "damaged"}),
    ({"state": state(EXCLUSIVE) | {"dataChecksum": 7}}, {"stale-cpu-manager-state": "damaged"}),
    ({"state": state(EXCLUSIVE) | {"podEntries": {"uid": {}}}}, {}),
    (
        {"state": state(EXCLUSIVE) | {"podEntries": {"uid": {"cpuSet": "4"}}}},
        {"stale-cpu-manager-state": "reserved CPU 4"},
    ),
    ({"edited": True}, {"kubelet-config-not-loaded": "/etc/kubelet.yaml"}),
    ({"kubelet": None, "driver": "systemd"}, {"kubelet-stopped": "systemctl start kubelet"}),
    (
        {"config": None, "runtime_files": HEALTHY["runtime_files"] | {INSTALLED: "sharedCpus: 99"}},
        {"config-invalid": "CPU 99"},
    ),
    ({"runtime": ("crio", "crio version 1.26.1")}, {"nri-too-old": "cri-o 1.26.2 or later"}),
    ({"extra": "cpuManagerPolicy: none\ncpuManagerPolicy: static"}, {}),
    ({"extra": "cpumanagerpolicy: none\n---\ncpuManagerPolicy: none"}, {}),
    ({"extra": "kubeReservedCgroup: /runtime"}, {"kubelet-config-invalid": "kubeReservedCgroup"}),
    (
        {"policy": "Static", "state": None},
        {"kubelet-config-invalid": "lower case", "cpu-manager-policy": "", "pods-on-pool": ""},
    ),
    ({"extra": "topologyManagerPolicy: no"}, {"kubelet-config-invalid": 'write "no"'}),
    ({"extra": "featureGates:\n\tA: true"}, {"kubelet-config-invalid": "yaml: line 9"}),
    ({"reserved": "0-1, 4,8-9,12"}, {"kubelet-config-invalid": 'written as "0-1,8"'}),
    ({"strict": "true', full-pcpus-only: true, a: 'true"}, {"kubelet-config-invalid": "pcpus"}),
    ({"strict": "true', a: 'yes"}, {"kubelet-config-invalid": '"a" is "yes"'}),
    (
        {"cgroups": HEALTHY["cgroups"] | {"kubepods.slice/cpuset.cpus.effective": "2-15"}},
        {"pool-out-of-reach": "no pod can run on pool CPU 1"},
    ),
    ({"cgroups": HEALTHY["cgroups"] | {"kubepods/cpuset.cpus.effective": "1-7,9-15"}}, {}),
    *(
        ({"runtime": ("containerd", version), "runtime_files": IMPORTED}, want)
        for version, want in (
            ("v1.7.27", {"cgroup-driver-mismatch": "that of containerd is cgroupfs"}),
            ("v2.0.1", {}),
            ("", {}),
        )
    ),
    ({"driver": "cgroupfs", "kubelet": "?", "runtime": ("containerd", "v2.1.9")}, {}),
    ({"oci": ("runc", "1.2.6")}, {"containers-inherit-affinity": "bound to CPU 0"}),
    ({"oci": ("runc", "1.3.0")}, {"containers-inherit-affinity": "runc 1.2.7, 1.3.1"}),
    ({"oci": ("crun", "1.9.1")}, {"containers-inherit-affinity": "crun 1.9.2"}),
    ({"oci": ("runc", "1.2.7")}, {}),
    ({"oci": ("runc", "1.1.5"), "kernel": "6.1.0"}, {"kernel-erases-pinning": "6.1"}),
    (UNPREPARED | {"config": BORROWING}, {}),
    (
        UNPREPARED | {"config": f"{BORROWING}\nreservedCpus: 0-3"},
        {"system-not-reserved": "remove reservedCpus"},
    ),
    (UNPREPARED | {"config": BORROWING, "reserved": "", "irq": "0-15"}, {}),
    (UNPREPARED | {"config": BORROWING, "kernel": "6.1.0"}, {"kernel-cannot-borrow": "6.2"}),
    (UNPREPARED | {"config": "sharedCpus: unallocated"}, {"numa-without-pool": "splitBy: numa"}),
    ({"reserved": "3-2"}, {"kubelet-config-unreadable": '"3-2"'}),
]


@pytest.mark.parametrize(("changes", "want"), CASES, ids=["+".join(c[1]) or "clean" for c in CASES])
def test_each_fault_gives_its_finding_and_no_other(doctor, changes, want):
    code, out, _ = doctor("--json", **changes)
    findings = {finding["code"]: finding for finding in json.loads(out)["findings"]}
    assert set(findings) == set(want)
    assert code == (1 if ERRORS & set(want) else 0)
    for name, words in want.items():
        found = findings[name]
        assert found["fix"]
        assert words in f"{found['message']} {found['fix']} {found['command']}"


@pytest.mark.parametrize(
    ("version", "want"), [("v1.34.3", "cgroup-v1"), ("v1.35.0", "kubelet-config-invalid")]
)
def test_a_kubelet_that_cannot_start_is_judged_by_the_installed_program(
    doctor, short_path, monkeypatch, version, want
):
    write(short_path / "bin/kubelet", f"#!/bin/sh\necho Kubernetes {version}").chmod(0o755)
    monkeypatch.setenv("PATH", str(short_path / "bin"))
    report = json.loads(doctor("--json", kubelet=None, **V1)[1])
    assert {finding["code"] for finding in report["findings"]} == {"kubelet-stopped", want}


@pytest.mark.parametrize(
    ("extra", "want"),
    [
        ("", []),
        ("maxPods:\t110\t# enough", []),
        ("featureGates:\n\tA: true", ["kubelet-config-invalid"]),
        ("topologyManagerPolicy: no", ["kubelet-config-invalid"]),
    ],
)
def test_the_kubelets_file_is_judged_alike_without_libyaml(doctor, monkeypatch, extra, want):
    monkeypatch.delattr(yaml, "CBaseLoader")
    report = json.loads(doctor("--json", extra=extra)[1])
    assert [finding["code"] for finding in report["findings"]] == want


QUIET = (
    f"nohz_full={EXCLUSIVE} rcu_nocbs={EXCLUSIVE} irqaffinity=0,8 "
    f"isolcpus=managed_irq,{EXCLUSIVE} workqueue.unbound_cpus=0,8"
)
TICKLESS = {"machine": replace(MACHINE, nohz_full=cpus(EXCLUSIVE)), "cmdline": QUIET}
TICKLESS["strict"] = "true', full-pcpus-only: 'true"


@pytest.mark.parametrize(
    ("flag", "changes", "want"),
    [
        ("--low-latency", {}, {}),
        ("--low-latency", {"cmdline": QUIET.replace("unbound_cpus=0,8", 'unbound-cpus="8,0"')}, {}),
        ("--low-latency", {"cmdline": QUIET.replace("rcu_nocbs", "other")}, {}),
        ("--low-latency", {"cmdline": f"{QUIET} -- irqaffinity=1"}, {}),
        ("--low-latency", {"cmdline": f"{QUIET} irqaffinity=1"}, {"kernel-arguments": "y=0,8"}),
        ("--low-latency", {"cmdline": "quiet"}, {"kernel-arguments": "unbound_cpus=0,8"}),
        ("--no-balancing", {}, {"kernel-arguments": f"isolcpus=domain,managed_irq,{EXCLUSIVE}"}),
        ("--low-latency", {"machine": MACHINE}, {"nohz-full-ignored": "CONFIG_NO_HZ_FULL"}),
        ("--low-latency", {"strict": "true"}, {"cores-can-be-split": "in /etc/kubelet.yaml"}),
    ],
)
def test_the_running_kernel_is_held_against_the_plan(doctor, flag, changes, want):
    report = json.loads(doctor("--json", flag, **TICKLESS | changes)[1])
    fixes = {finding["code"]: finding["fix"] for finding in report["findings"]}
    assert set(fixes) == set(want)
    assert all(fixes[code].endswith(words) for code, words in want.items())
    assert want or {"kernel-arguments", "whole-cores"} <= set(report["passed"])


E = EXCLUSIVE
# Each is a change to the plan's arguments, and the arguments that the fix then names.
BOOTS = {
    "more flags": ("=managed_irq,", "=nohz,domain,managed_irq,", ""),
    "a flag that the kernel skips": ("=managed_irq,", "=managed_irq,future,", ""),
    "nohz as a flag": (f"nohz_full={E} rcu_nocbs={E}", f"isolcpus=nohz,{E}", ""),
    "flags in two arguments": ("isolcpus=", f"isolcpus={E} isolcpus=", ""),
    "N": (f"nohz_full={E}", f"nohz_full={E.replace('15', 'N')}", ""),
    "groups": (f"managed_irq,{E}", "managed_irq,2-N:2/8,5-15:3/8", ""),
    "blanks": (f"nohz_full={E}", f'nohz_full="{E.replace(",", " ")},"', ""),
    "all": (f"rcu_nocbs={E}", "rcu_nocbs=all", ""),
    "nohz_full adds to rcu_nocbs": (f"rcu_nocbs={E}", "rcu_nocbs=2", ""),
    "managed interrupts off the pool too": (f"managed_irq,{E}", "managed_irq,1-7,9-15", ""),
    "fewer CPUs for interrupts": ("irqaffinity=0,8", "irqaffinity=0", ""),
    "workqueues that nohz_full narrows": ("unbound_cpus=0,8", "unbound_cpus=0,2-3", ""),
    "the first nohz_full counts": ("rcu_nocbs=", "nohz_full=2 rcu_nocbs=", ""),
    "an earlier nohz_full": ("nohz_full=", "nohz_full=2 nohz_full=", f"nohz_full={E}"),
    "too few in a group": (f"managed_irq,{E}", "managed_irq,2-N:2/8", f"isolcpus=managed_irq,{E}"),
    "no flag means domain": ("=managed_irq,", "=", f"isolcpus=domain,managed_irq,{E}"),
    "a flag in capitals": ("=managed_irq,", "=MANAGED_IRQ,", f"isolcpus=domain,managed_irq,{E}"),
    "a bad list": (f"nohz_full={E}", f"nohz_full={E},3-2", f"nohz_full={E}"),
    "an empty group": (f"nohz_full={E}", "nohz_full=0-N:0/0", f"nohz_full={E}"),
    "nohz on other CPUs voids isolcpus": (
        f"=managed_irq,{E}",
        "=nohz,managed_irq,2-15",
        f"nohz_full={E} isolcpus=managed_irq,{E}",
    ),
    "workqueues on the pool": ("unbound_cpus=0,8", "unbound_cpus=2", "workqueue.unbound_cpus=0,8"),
}


@pytest.mark.parametrize(("old", "new", "want"), BOOTS.values(), ids=BOOTS)
def test_kernel_arguments_are_compared_by_what_they_do(doctor, old, new, want):
    assert old in QUIET
    node = TICKLESS | {"cmdline": QUIET.replace(old, new)}
    report = json.loads(doctor("--json", "--low-latency", **node)[1])
    assert [f["fix"].partition("boot with ")[2] for f in report["findings"]] == [want] * bool(want)
    assert ("kernel-arguments" in report["passed"]) == (not want)


@pytest.mark.parametrize(
    ("binary", "want"), [("", (1, 1, 15)), ("/opt/runc", (1, 4, 1)), ("/opt/crun", None)]
)
def test_runc_is_the_one_that_containerd_would_start(host, binary, want):
    write(host.process("containerd") / "environ", "HOME=/\0PATH=/sbin:/bin:/opt\0")
    host.file("/etc/containerd/config.toml", f'{SYSTEMD_CGROUP}BinaryName = "{binary}"')
    for path, version in (
        ("/bin/runc", "1.1.15+ds1"),
        ("/opt/runc", "1.4.1"),
        ("/opt/crun", "1.1"),
    ):
        host.file(path, f"#!/bin/sh\necho version {version}").chmod(0o755)
    assert find_runtime(host.proc).runc == want


def test_a_clean_node_skips_nothing_but_the_daemon(doctor):
    report = json.loads(doctor("--json", "--strict")[1])
    assert [skip["check"] for skip in report["skipped"]] == ["daemon"]
    assert report["kubelet"]["version"] == "1.33.2"
    assert report["kubelet"]["reservedSystemCPUs"] == "0-1,4,8-9,12"


@pytest.mark.parametrize(
    ("changes", "is_offered"),
    [
        (UNPREPARED, True),
        (UNPREPARED | {"config": None}, True),
        (UNPREPARED | {"kernel": "6.1.0"}, False),
        (UNPREPARED | {"policy": "none"}, False),
        ({}, False),
    ],
)
def test_a_node_that_is_not_prepared_is_offered_pools_that_borrow(doctor, changes, is_offered):
    notes = json.loads(doctor("--json", **changes)[1])["notes"]
    assert ["sharedCpus: unallocated" in note for note in notes] == [True] * is_offered


def test_what_cannot_be_checked_is_not_passed(doctor):
    report = json.loads(doctor("--json", config=None, runtime=None, state=None)[1])
    assert report["passed"] == ["nri", "cgroups", "kernel", "kubelet"]


def test_a_person_gets_the_fix_in_80_columns(doctor):
    code, out, _ = doctor("--strict", sshd="0-15", irq="0-15")
    assert code == 1
    assert "AllowedCPUs=0,8" in out
    assert "2 warnings" in out
    assert max(len(line) for line in out.splitlines() if "/tmp" not in line) <= 80


def test_kubelet_settings_can_be_given_by_hand(doctor, tmp_path):
    main = write(tmp_path / "k.yaml", f"{KUBELET_HEADER}reservedSystemCPUs: 0")
    write(tmp_path / "d/1.conf", f"{KUBELET_HEADER}reservedSystemCPUs: 0-1,8-9")
    argv = ("--kubelet-config", main, "--kubelet-config", tmp_path / "d", "--json")
    config = "sharedCpus: auto\nreservedCpus: 0,8"
    out = doctor(*argv, "--kubelet-flags=--cpu-manager-policy static", config=config)[1]
    report = json.loads(out)
    assert report["kubelet"]["cpuManagerPolicy"] == "static"
    assert report["pools"] == [{"name": "default", "cpus": "1,9"}]


@pytest.mark.parametrize(
    "argv", [("--kubelet-config", "/nowhere.yaml"), ("--kubelet-flags=--a='b",)]
)
def test_bad_input_is_not_a_finding(doctor, argv):
    code, out, err = doctor(*argv)
    assert (code, out) == (2, "")
    assert argv[-1][-6:] in err


@pytest.mark.parametrize("extra", ["", f"password: {SECRET}: not YAML"])
def test_the_bundle_has_the_facts_and_no_secret(doctor, tmp_path, monkeypatch, extra):
    monkeypatch.setenv("TOKEN", SECRET)
    path = tmp_path / "bundle.json"
    doctor("--bundle", path, extra=extra, irq="0-15")
    assert SECRET not in path.read_text()
    bundle = json.loads(path.read_text())
    assert bundle["kernelArguments"] == ["isolcpus=managed_irq,2"]
    assert bundle["machine"]["numa"] == {"0": "0-3,8-11", "1": "4-7,12-15"}
    assert "irqs-off-system" in [finding["code"] for finding in bundle["doctor"]["findings"]]
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("flags", [("--bundle", "-"), ("--bundle",)])
def test_the_bundle_is_printed_when_asked_or_when_no_file_can_be_made(doctor, monkeypatch, flags):
    monkeypatch.chdir("/proc/self")  # not even root writes here
    assert json.loads(doctor(*flags, nri="absent")[1])["doctor"]["findings"]


def test_the_bundle_replaces_no_file(doctor, tmp_path):
    mine = write(tmp_path / "mine", "mine")
    code, _, err = doctor("--bundle", mine)
    assert (code, mine.read_text()) == (2, "mine\n")
    assert str(mine) in err


@pytest.mark.parametrize(
    ("containerd", "oci", "budgets", "want"),
    [
        ((2, 1), {"crun": (1, 27)}, True, ["crun-loses-budgeted"]),
        ((2, 3, 4), {"crun": (1, 27)}, True, []),
        ((2, 1), {"crun": (1, 27)}, False, []),
        ((2, 1), {"runc": (1, 1, 5)}, True, ["runc-loses-budgeted"]),
        ((2, 1), {"runc": (1, 2)}, True, []),
    ],
)
def test_a_runtime_that_trips_over_a_budget_is_named(containerd, oci, budgets, want):
    runtime = RuntimeFacts("containerd", containerd, "", "systemd", **oci)
    daemon = DaemonFacts(has_budgets=budgets)
    facts = SimpleNamespace(cgroups=CgroupFacts(2), runtime=runtime, daemon=daemon)
    assert [finding.code for finding in platform.cgroups(facts)] == want
