"""`doctor` on other distributions' nodes.

It asks what is running first, and never takes a default for a fact.
"""

import json
import shutil

import pytest
import yaml

from nodeplugin.discovery.config_source import ConfigSource
from nodeplugin.discovery.kubelet import DEFAULT_ROOT, find_kubelet, given_kubelet
from nodeplugin.discovery.runtime import find_runtime
from nodeplugin.errors import BadInputError
from nodeplugin.kubelet.pod_resources import allocatable_cpus_blocking
from nodeplugin.stubs import cri_pb2 as cri
from tests.hosts import KUBELET_HEADER, Host
from tests.machines import SHARED, build_machine, cpus, write, write_sysfs
from tests.standins.kubelet import Kubelet, serve

STATIC = KUBELET_HEADER + 'cpuManagerPolicy: static\nreservedSystemCPUs: "0-1,16-17"\n'
PROFILE = {
    "kind": "PerformanceProfile",
    "spec": {"cpu": {"reserved": "0,16", "shared": "1,17"}, "workloadHints": {"mixedCpus": True}},
}
LIVE = "the pod resources API"


@pytest.fixture
def host(short_path):
    host = Host(short_path)
    host.process("systemd", cgroup="/init.scope")
    return host


@pytest.fixture
def sysfs(tmp_path):
    return write_sysfs(tmp_path / "sys", build_machine(cores=8, threads=2))


@pytest.fixture
def doctor(cli, host, sysfs, tmp_path):
    def run(*argv):
        paths = {"--procfs": host.proc, "--sysfs": sysfs, "--run-dir": tmp_path / "run"}
        paths |= {"--nri-socket": tmp_path / "nri", "--cgroup-root": tmp_path / "cgroup"}
        flags = (f"{flag}={path}" for flag, path in paths.items())
        report = json.loads(cli("doctor", "--json", "--shared-cpus=1,17", *flags, *argv)[1])
        errors = {f["code"] for f in report["findings"] if f["severity"] == "error"} - {"nri-off"}
        return report | {"errors": errors, "skipped": {s["check"] for s in report["skipped"]}}

    return run


@pytest.fixture
def answering(host):
    kubelet = Kubelet(host.root / "var/lib/kubelet")
    kubelet.allocatable = list(cpus("2-15,18-31"))
    kubelet.start()
    yield kubelet
    kubelet.stop()


def essentials(report):
    return report["kubelet"]["cpuManagerPolicy"], report["kubelet"]["reservedSystemCPUs"]


def test_the_kubelets_word_beats_its_files(doctor, host, answering):
    host.file("/k.yaml", KUBELET_HEADER + "cgroupDriver: systemd")
    host.process("kubelet", "--config=/k.yaml")
    report = doctor()
    assert (essentials(report), report["errors"]) == (("static", "0-1,16-17"), set())
    sources = report["kubelet"]["sources"]
    assert (sources["reservedSystemCPUs"], sources["cgroupDriver"]) == (LIVE, "/k.yaml")
    assert sources["topologyManagerScope"] == "the kubelet's default"
    answering.allocatable = []
    host.file("/k.yaml", STATIC)
    assert doctor()["errors"] == {"cpu-manager-policy"}


def test_a_kubelet_inside_a_strange_program_is_only_asked(cli, doctor, answering, sysfs, tmp_path):
    report = doctor("--kubelet-dir", answering.root)
    assert (essentials(report), report["errors"]) == (("static", "0-1,16-17"), set())
    assert report["kubelet"]["cgroupDriver"] is report["kubelet"]["sources"]["cgroupDriver"] is None
    config = write(tmp_path / "auto.yaml", "sharedCpus: auto\nreservedCpus: 0,16")
    argv = "pools", "--config", config, "--sysfs", sysfs, "--kubelet-dir", answering.root, "--json"
    assert json.loads(cli(*argv)[1])["pools"] == [{"name": "default", "cpus": "1,17"}]


def test_a_broken_file_does_not_keep_the_kubelet_from_being_asked(doctor, host, answering):
    host.file("/k.yaml", "{")
    host.process("kubelet", "--config=/k.yaml", f"--root-dir={answering.root}")
    report = doctor("--kubelet-dir", answering.root)
    assert (report["errors"], "reservation" in report["passed"]) == (
        {"kubelet-config-unreadable"},
        True,
    )


def test_what_nobody_tells_is_unknown_and_gives_no_error(doctor, host):
    host.process("/usr/local/bin/k3s agent")
    report = doctor()
    assert (essentials(report), report["errors"]) == ((None, None), set())
    assert {"kubelet", "reservation", "ordinary-pods", "host-daemons"} <= report["skipped"]
    host.file("/var/lib/kubelet/cpu_manager_state", '{"policyName":"none","defaultCpuSet":""}')
    report = doctor()
    assert report["errors"] == {"cpu-manager-policy"}
    assert report["kubelet"]["sources"]["cpuManagerPolicy"] == "cpu_manager_state"


def test_a_script_around_the_kubelet_is_not_the_kubelet(doctor, host):
    host.file("/k.yaml", STATIC)
    write(host.process("/bin/sh", "/bin/kubelet", version="0.5.12") / "comm", "kubelet")
    host.process("/opt/kubelet", "--config", "k.yaml", version="v1.33.1")
    report = doctor()
    assert (essentials(report), report["errors"]) == (("static", "0-1,16-17"), set())
    assert report["kubelet"]["version"] == "1.33.1"


def test_kubelite_has_its_flags_in_a_file_and_is_never_run(doctor, host):
    host.file("/args", "# ours\n--config=${DATA}/k.yaml\n--reserved-cpus='0-1,16-17'")
    host.file("/data/k.yaml", STATIC.replace("16-17", "5"))
    kubelite = host.process("kubelite", "--kubelet-args-file=/args", version="1.2.3")
    write(kubelite / "environ", "DATA=/data\0")
    report = doctor()
    assert (essentials(report), report["errors"]) == (("static", "0-1,16-17"), set())
    assert report["kubelet"]["version"] is None


def test_k3s_gives_the_kubelet_its_own_copy_of_the_drop_ins(doctor, host):
    host.process("/usr/local/bin/k3s server")
    host.file("/etc/rancher/k3s/config.yaml", "kubelet-arg: [config-dir=/mine, config=/gone]")
    host.file("/mine/a.conf", KUBELET_HEADER + "cpuManagerPolicy: none")
    host.file("/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/9.conf", STATIC)
    assert essentials(doctor()) == ("static", "0-1,16-17")


def test_options_are_not_split_at_commas(doctor, host):
    host.file("/k.yaml", STATIC)
    host.process("kubelet", "--config=/k.yaml", "--cpu-manager-policy-options=a=true,b=true")
    report = doctor()
    assert report["kubelet"]["cpuManagerPolicyOptions"] == {"a": False}
    assert "repeat the flag for each option" in [finding["fix"] for finding in report["findings"]]


def test_the_containerd_of_k3s_has_no_command_line(host):
    host.process("containerd", version="1.6.1")  # this containerd is Docker's
    host.process("k3s-server", "server")
    host.process("containerd ", PPid=3, version="2.0.5")
    config = "/var/lib/rancher/k3s/agent/etc/containerd/config.toml"
    found = find_runtime(host.proc)
    assert (found.config, found.cgroup_driver) == (config, None)
    options = "[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]"
    host.file(config, f"{options}\nSystemdCgroup = true")
    assert find_runtime(host.proc).cgroup_driver == "systemd"


@pytest.mark.parametrize(("tells", "want"), [(False, "systemd"), (True, "cgroupfs")])
def test_the_runtime_behind_the_kubelets_endpoint_is_asked(doctor, host, tells, want):
    host.process("crio", version="1.30.0")  # this runtime is not the kubelet's
    host.process("kubelet", "--container-runtime-endpoint=unix:///var/run/odd.sock")
    runtimes = {"defaultRuntimeName": "x", "runtimes": {"x": {"options": {"SystemdCgroup": True}}}}
    replies = {
        "Version": cri.VersionReply(runtime_name="containerd", runtime_version="v1.7.9-k0s"),
        "Status": cri.StatusReply(info={"config": json.dumps({"containerd": runtimes})}),
    } | ({"RuntimeConfig": cri.RuntimeConfigReply(linux={"cgroup_driver": 1})} if tells else {})
    methods = {k: lambda *_, v=v: v.SerializeToString() for k, v in replies.items()}
    server = serve(host.root / "run/odd.sock", "runtime.v1.RuntimeService", **methods)
    try:
        report = doctor()
    finally:
        server.stop(None).wait()
    runtime = report["runtime"]
    assert (runtime["name"], runtime["version"], runtime["cgroupDriver"]) == (
        "containerd",
        "1.7.9",
        want,
    )
    assert (runtime["sources"]["cgroupDriver"], "cri" in report["passed"]) == ("CRI", True)
    assert "cri-unreachable" in doctor("--cri-socket", host.root / "run/odd.sock")["errors"]


@pytest.mark.parametrize(
    ("flags", "config"),
    [
        (["--address=/run/k.sock"], ""),
        (["-a", "/run/k.sock"], ""),
        ([], '[grpc]\naddress = "/run/k.sock"'),
        ([], 'imports = ["address.toml"]'),
        ([], 'version = 4\n[plugins."io.containerd.server.v1.grpc"]\naddress = "/run/k.sock"'),
    ],
)
def test_a_runtime_that_cannot_be_asked_is_known_by_its_address(doctor, host, flags, config):
    host.process("containerd", version="1.7.19")  # this containerd is Docker's
    host.file("/k.toml", config)
    host.file("/address.toml", 'grpc.address = "/var/run/k.sock"')
    host.process("containerd", "--config=/k.toml", *flags, version="1.7.28")
    host.process("kubelet", "--container-runtime-endpoint=unix:///run/k.sock")
    assert doctor()["runtime"]["version"] == "1.7.28"


@pytest.mark.parametrize(
    ("endpoint", "want"),
    [
        ("unix:///run/k.sock", "cri-o"),
        ("unix:/var/run/k.sock", "cri-o"),
        ("/run/k.sock", "cri-o"),
        ("unix:///run/cri-dockerd.sock", None),
        ("unix:///run/containerd/containerd.sock", None),
    ],
)
@pytest.mark.parametrize("runs", [True, False])
def test_a_runtime_that_is_not_the_kubelets_is_never_reported(doctor, host, endpoint, want, runs):
    host.process("containerd", version="1.7.19")
    host.file("/etc/containerd/config.toml", 'disabled_plugins = ["cri"]')  # as Docker has it
    host.process("crio", version="1.34.0")
    host.file("/etc/crio/crio.conf.d/1", 'crio.api.listen = "/run/k.sock"')
    config = host.file("/k/config.yaml", f"{STATIC}containerRuntimeEndpoint: {endpoint}")
    if runs:
        host.process("kubelet", "--config=/k/config.yaml", "--root-dir=/k")
    runtime = doctor("--kubelet-dir", config.parent)["runtime"]
    assert (runtime and runtime["name"]) == want


@pytest.mark.parametrize(
    ("for_pods", "errors"),
    [
        ("2-15,18-31", set()),
        ("1-7,9-15,17-23,25-31", {"pool-not-reserved"}),
        ("2-15,17-31", {"pool-not-reserved", "stale-cpu-manager-state"}),
        ("2-15,18-35", {"stale-cpu-manager-state"}),
    ],
)
def test_a_strict_reservation_by_amount_is_read_from_the_state(doctor, host, for_pods, errors):
    strict = 'cpuManagerPolicyOptions: {strict-cpu-reservation: "true"}'
    host.file("/k.yaml", f"{KUBELET_HEADER}{strict}\nkubeReserved: {{cpu: '4'}}")
    state = {"policyName": "static", "defaultCpuSet": for_pods}
    host.file("/var/lib/kubelet/cpu_manager_state", json.dumps(state))
    host.process("kubelet", "--config=/k.yaml", "--cpu-manager-policy=static")
    assert doctor()["errors"] == errors


AMOUNTS = {
    "both keys": ("kubeReserved: {cpu: 1500m}\nsystemReserved: {cpu: '2.5'}", [], 4),
    "rounded up once": ("kubeReserved: {cpu: 100m}\nsystemReserved: {cpu: 100m}", [], 1),
    "other quantities": ("kubeReserved: {cpu: '+.5'}\nsystemReserved: {cpu: '15e-1'}", [], 2),
    "micro": ("systemReserved: {cpu: 2000001u, memory: 1Gi}", [], 3),
    "flags": ("", ["--kube-reserved=memory=1Gi, cpu=1", "--system_reserved", "cpu=2"], 3),
    "a flag twice": ("", ["--kube-reserved=cpu=3", "--kube-reserved=memory=1Gi"], 3),
    "a flag drops the file's map": ("kubeReserved: {cpu: '9'}", ["--kube-reserved=pid=9"], None),
    "a drop-in adds to the map": ("kubeReserved: {cpu: '2'}", ["--config-dir=/d"], 3),
    "an emptied list": (
        "reservedSystemCPUs: '5'",
        ["--reserved-cpus=", "--kube-reserved=cpu=2"],
        2,
    ),
    "a list beats amounts": ("reservedSystemCPUs: '5'\nkubeReserved: {cpu: '2'}", [], None),
    "no static policy": ("kubeReserved: {cpu: '2'}", ["--cpu-manager-policy=none"], None),
}


@pytest.mark.parametrize(("text", "flags", "want"), AMOUNTS.values(), ids=AMOUNTS)
def test_each_way_to_state_an_amount_is_counted(host, text, flags, want):
    host.file("/k.yaml", f"{KUBELET_HEADER}cpuManagerPolicy: static\n{text}")
    host.file("/d/1.conf", KUBELET_HEADER + "kubeReserved: {pid: '9'}\nsystemReserved: {cpu: 1m}")
    host.process("kubelet", "--config=/k.yaml", *flags)
    assert find_kubelet(DEFAULT_ROOT, host.proc).settings.reserved_count == want


@pytest.mark.parametrize(
    ("amount", "errors"),
    [
        ("'4'", set()),
        ("900m", {"pool-not-reserved"}),
        ("'0'", {"pool-not-reserved"}),
        ("4", {"kubelet-config-invalid"}),
    ],
)
def test_cpus_that_the_kubelet_picks_are_unknown_unless_it_tells(doctor, host, amount, errors):
    host.file("/k.yaml", f"{KUBELET_HEADER}kubeReserved: {{cpu: {amount}}}")
    state = {"policyName": "static", "defaultCpuSet": "0-31"}
    host.file("/var/lib/kubelet/cpu_manager_state", json.dumps(state))
    host.process("kubelet", "--config=/k.yaml", "--cpu-manager-policy=static")
    report = doctor()
    assert (report["errors"], "reservation" in report["passed"]) == (errors, False)
    assert "cpu-manager-state" in report["passed"]


def test_a_kubelet_that_reserves_by_amount_is_asked_for_the_pool(doctor, host, answering, sysfs):
    host.file("/k.yaml", KUBELET_HEADER + "cpuManagerPolicy: static\nkubeReserved: {cpu: 3500m}")
    host.process("kubelet", "--config=/k.yaml")
    assert "reservation" in doctor()["passed"]
    source = ConfigSource(
        sysfs,
        DEFAULT_ROOT,
        host.file("/ours.yaml", "sharedCpus: auto\nreservedCpus: 0,16"),
        kubelet=find_kubelet(DEFAULT_ROOT, host.proc),
        ask_allocatable=allocatable_cpus_blocking,
    )
    assert source.load().cpus == cpus("1,17")


WRAPPERS = {
    "template": {"kind": "Template", "objects": [PROFILE]},
    "text": {"kind": "ConfigMap", "data": {"a": "b", "c": yaml.dump(PROFILE)}},
    "text in text": {"raw": yaml.dump([{"objectDefinition": {"data": json.dumps(PROFILE)}}])},
    "among references": {
        "metadata": {"annotations": {"last-applied": json.dumps(PROFILE)}},
        "target": {"kind": "PerformanceProfile", "name": "old"},
        "all": [{"complianceType": "mustnothave", "it": PROFILE}, {"it": PROFILE}],
    },
}


@pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)
def test_a_profile_is_found_inside_whatever_wraps_it(cli, doctor, sysfs, tmp_path, wrapper):
    file = write(tmp_path / "wrapped.yaml", json.dumps(wrapper))
    pools = json.loads(cli("pools", "--config", file, "--sysfs", sysfs, "--json")[1])["pools"]
    assert pools == [{"name": "default", "cpus": "1,17"}]
    assert essentials(doctor("--kubelet-config", file)) == ("static", "0-1,16-17")


def test_many_wrapped_profiles_are_refused_unread(tmp_path):
    file = write(tmp_path / "many.yaml", json.dumps([json.dumps(PROFILE)] * 100))
    with pytest.raises(BadInputError, match="over 8 profiles"):
        given_kubelet(tmp_path, [file], [])


@pytest.mark.parametrize(
    ("spec", "annotation", "want"),
    [
        ({"cpu": {"reserved": "0-1", "ovsDpdk": "16-17"}}, "enable-rps", ("static", "0-1,16-17")),
        ({}, "dra-resource-management", ("none", None)),
        ({}, "not-yet-invented", (None, None)),
        ({"cpu": {"reserved": "0", "lent": "1"}}, "enable-rps", (None, None)),
    ],
)
def test_a_profiles_fields_are_translated_or_make_it_unknown(
    doctor, tmp_path, spec, annotation, want
):
    metadata = {"annotations": {f"performance.openshift.io/{annotation}": "true"}}
    profile = PROFILE | {"spec": PROFILE["spec"] | spec, "metadata": metadata}
    report = doctor("--kubelet-config", write(tmp_path / "p.yaml", json.dumps(profile)))
    assert (essentials(report), report["kubelet"]["cgroupDriver"]) == (want, None)
    assert report["errors"] == ({"cpu-manager-policy"} if want[0] == "none" else set())


REPORTED = {"04": {"pool-not-reserved"}, "09": {"cgroup-driver-mismatch"}}


def test_the_nodes_from_public_reports(doctor, host):
    """`doctor` finds the expected errors, and no others, on nodes rebuilt from public reports.

    Those nodes are in ../shared, which is not always there, so a node made here is checked first.
    """
    host.file("/k.yaml", STATIC + "cpuManagerPolicy: static")
    host.process("kubelet", "--config=/k.yaml")
    assert doctor()["errors"] == set()
    for listing in sorted(SHARED.glob("cases/*/processes.yaml")):
        shutil.rmtree(host.root)
        shutil.rmtree(host.proc)
        shutil.copytree(listing.with_name("node"), host.root)
        for each in yaml.safe_load(listing.read_text()):
            directory = host.process(*each["argv"], version=each.get("version", ""))
            write(directory / "comm", each["name"])
            write(
                directory / "environ",
                "".join(f"{k}={v}\0" for k, v in each.get("environment", {}).items()),
            )
            (directory / "cwd").unlink()
            (directory / "cwd").symlink_to(host.root / each.get("cwd", "/").lstrip("/"))
        report, want = doctor(), REPORTED.get(listing.parent.name[:2], set())
        assert report["errors"] == want, listing
        assert want or essentials(report) == ("static", "0-1,16-17"), listing
