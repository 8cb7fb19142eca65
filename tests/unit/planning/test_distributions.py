"""`plan` on other distributions' nodes: each gets steps and files in its own form."""

import json

import pytest
import yaml

from nodeplugin.discovery.kubelet import given_kubelet
from nodeplugin.planning.distributions import DISTRIBUTIONS
from tests.hosts import KUBELET_HEADER
from tests.machines import build_machine, write, write_sysfs

RESERVED = "0-1,4,8-9,12"
SETTINGS = {
    "cpuManagerPolicy": "static",
    "reservedSystemCPUs": RESERVED,
    "kubeReservedCgroup": "",
    "systemReservedCgroup": "",
    "cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"},
}


@pytest.fixture
def plan(cli, tmp_path):
    sysfs = write_sysfs(tmp_path / "sys", build_machine(cores=4, threads=2))

    def run(*argv):
        out = tmp_path / "out"
        code, text, err = cli("plan", "--sysfs", sysfs, "--out", out, "--json", "--force", *argv)
        assert code == 0, err
        report = json.loads(text)
        steps = {
            step["name"]: " ".join([step["text"], *step["commands"]]) for step in report["steps"]
        }
        return report | {"steps": steps, "files": {p.name: p.read_text() for p in out.iterdir()}}

    return run


@pytest.mark.parametrize(
    ("name", "file", "path", "words"),
    [
        ("k0s", "k0s.yaml", ("spec", "workerProfiles", 0, "values"), "/k0s/kubelet/cpu_manager"),
        ("eks", "nodeconfig.yaml", ("spec", "kubelet", "config"), "replace its nodes"),
        ("talos", "talos.yaml", ("machine", "kubelet", "extraConfig"), "talosctl"),
        ("talos", "talos-1.14.yaml", ("config",), "talosctl"),
        ("k3s", "kubelet.conf", (), "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/90-"),
        ("rke2", "kubelet.conf", (), "systemctl stop rke2-agent"),
        ("kubeadm", "kubelet.conf", (), "in KUBELET_EXTRA_ARGS"),
    ],
)
def test_the_settings_come_in_the_distributions_own_form(plan, name, file, path, words):
    report = plan("--distribution", name)
    value = yaml.safe_load(report["files"][file])
    for key in path:
        value = value[key]
    assert {k: v for k, v in value.items() if k not in ("apiVersion", "kind")} == SETTINGS
    assert file in report["steps"]["kubelet"]
    assert words in report["steps"]["kubelet"]


def test_talos_is_patched_in_either_form_and_then_rebooted(plan):
    report = plan("--distribution=talos")
    document = yaml.safe_load(report["files"]["talos-1.14.yaml"])
    assert document == {"apiVersion": "v1alpha1", "kind": "KubeletConfig", "config": SETTINGS}
    assert list(report["steps"]) == ["drain", "kubelet", "reboot", "daemon", "check"]
    assert "--mode" not in report["files"]["steps.txt"]
    assert report["steps"]["reboot"].endswith("talosctl -n NODE reboot")
    assert "irqaffinity=0,8" in report["steps"]["reboot"]


@pytest.mark.parametrize("name", ["eks", "kubeadm"])
def test_claims_on_eks_go_through_the_daemonset(plan, name):
    report = plan("--distribution", name, "--dra", "--low-latency")
    said, is_eks = " ".join(report["steps"].values()), name == "eks"
    assert ("DaemonSet" in report["steps"]["dra"], "exec" in report["steps"]["dra"]) == (True, True)
    assert ("helm install nodeplugin" in report["steps"]["daemon"]) == is_eks
    for only_under_systemd in ("--kubeconfig", "HTTPS_PROXY", "enable --now", "tuning.conf"):
        assert (only_under_systemd in said) != is_eks


def test_flags_are_written_one_option_to_a_flag(plan, tmp_path):
    argv = plan("--distribution=MicroK8s", "--low-latency")["files"]["kubelet.args"].splitlines()[
        1:
    ]
    plan("--distribution=k3s", "--kubelet-version=1.31", "--low-latency")
    for kubelet, options in (
        (given_kubelet(tmp_path, [], argv), 2),
        (given_kubelet(tmp_path, [tmp_path / "out/rancher.yaml"], []), 1),
    ):
        got = kubelet.settings
        assert (got.policy, str(got.reserved), got.faults) == ("static", RESERVED, ())
        assert list(got.options.values()) == [True] * options


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_the_steps_name_only_what_the_node_has(plan, name):
    report = plan("--distribution", name)
    said, values = (
        " ".join(report["steps"].values()),
        yaml.safe_load(report["files"]["values.yaml"]),
    )
    assert ("systemctl" in said) == (name not in ("talos", "openshift"))
    assert ("systemctl stop kubelet" in said) == (name == "kubeadm")
    assert ("runtime.slice" in said) == (name == "eks")
    assert ("criSocket" in values) == ("kubeletDir" in values) == (name in ("k0s", "microk8s"))


def test_openshifts_own_form_names_its_gate(cli, plan, tmp_path):
    for flags, shared in (((), None), (("--mixed-cpus",), "1,4,9,12")):
        report = plan("--distribution=openshift", *flags)
        profile = tmp_path / "out/performance-profile.yaml"
        assert yaml.safe_load(profile.read_text())["spec"]["cpu"].get("shared") == shared
        assert ("MixedCPUsAllocation" in " ".join(report["notes"])) == bool(shared)
        assert str(given_kubelet(tmp_path, [profile], []).settings.reserved) == RESERVED
        pools = cli("pools", "--sysfs", tmp_path / "sys", "--config", profile, "--json")[1]
        assert [pool["cpus"] for pool in json.loads(pools)["pools"]] == ["1,9", "4,12"]


@pytest.mark.parametrize(
    ("argv", "want"),
    [
        ("kubelet --kubeconfig=/etc/kubernetes/kubelet.conf", "kubeadm"),
        ("kubelet --config=/etc/kubernetes/kubelet.conf", "openshift"),
        ("kubelet --config=/etc/kubernetes/kubelet/config.json", "eks"),
        ("kubelet --config=/run/k0s/kubelet/config.yaml", "k0s"),
        ("kubelet --kubeconfig=/var/lib/rancher/rke2/agent/kubelet.kubeconfig", "rke2"),
        ("kubelet --kubeconfig=/etc/kubernetes/kubeconfig-kubelet", "talos"),
        ("k3s-agent agent", "k3s"),
        ("kubelite", "microk8s"),
        ("kubelet --kubeconfig=/srv/kubeconfig", None),
    ],
)
def test_the_running_kubelet_tells_the_distribution(plan, host, argv, want):
    host.process(*argv.split())
    if "--config=" in argv:
        host.file(argv.partition("=")[2], KUBELET_HEADER)
    assert plan("--procfs", host.proc)["distribution"] == want


def test_reserved_cgroups_are_blanked_with_what_enforces_them(plan, host, tmp_path):
    enforced = "enforceNodeAllocatable: [pods, system-reserved]"
    main = host.file("/k.yaml", f"{KUBELET_HEADER}systemReservedCgroup: /s\n{enforced}")
    host.process("kubelet", "--config=/k.yaml", "--kube-reserved-cgroup=/k", "--cgroup-driver=x")
    report = plan("--procfs", host.proc)
    assert "Remove the flag --kube-reserved-cgroup, as" in report["steps"]["kubelet"]
    assert "blanks kubeReservedCgroup and systemReservedCgroup" in " ".join(report["notes"])
    got = given_kubelet(tmp_path, [main, tmp_path / "out/kubelet.conf"], []).settings
    assert (got.faults, got.enforced) == ((), ("pods",))


@pytest.mark.parametrize(
    ("marker", "runc", "want"),
    [
        ("cgroup.controllers", "1.1.5", "set-property $unit AllowedCPUs=0,8"),
        ("cpu/tasks", "1.3.1", "install -D -m 644 systemd.conf"),
        ("cpu/tasks", "1.1.5", None),
    ],
)
def test_no_container_inherits_the_mask_of_the_hosts_daemons(
    plan, host, tmp_path, marker, runc, want
):
    write(tmp_path / "cgroup" / marker, "")
    write(host.process("containerd", version="1.7.24") / "environ", "PATH=/bin\0")
    host.file("/bin/runc", f"#!/bin/sh\necho {runc}").chmod(0o755)
    step = plan("--procfs", host.proc, "--cgroup-root", tmp_path / "cgroup")["steps"]["systemd"]
    commands = ("set-property $unit AllowedCPUs=0,8", "install -D -m 644 systemd.conf")
    assert [each for each in commands if each in step] == [want] * bool(want)
