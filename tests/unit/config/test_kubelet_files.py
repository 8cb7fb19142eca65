"""Kubelet configs and performance profiles, as they are found on nodes."""

import json

import pytest

from nodeplugin.config.kubelet.settings import merge
from nodeplugin.discovery.kubelet import DEFAULT_ROOT, find_kubelet, given_kubelet
from nodeplugin.errors import BadInputError
from tests.hosts import KUBELET_HEADER, saved_ways
from tests.machines import SHARED, build_machine, cpus, write, write_sysfs

SINGLE, WHOLE = "single-numa-node", "full-pcpus-only"
PROFILE = """\
apiVersion: performance.openshift.io/v2
kind: PerformanceProfile
spec:
  cpu: {reserved: 0-1, shared: 2-3, isolated: 4-8}
  workloadHints: {mixedCpus: true}
"""
PLAIN = KUBELET_HEADER + "cpuManagerPolicy: static\nreservedSystemCPUs: 0,010\n"
# Each sample file states these: reserved CPUs, topology policy, topology scope and options.
SAMPLES = {
    "kubelet-plain": ("1,3", SINGLE, "container", {}),
    "kubelet-kind-patch": ("0", SINGLE, "container", {}),
    "kubelet-openshift-wrapper": ("0-1", SINGLE, "pod", {}),
    "kubelet-openshift-rendered": ("0", SINGLE, "container", {WHOLE: True}),
    "pp-80cpu-one-socket-reserved": ("0,2,40,42", "restricted", "container", {}),
    "pp-80cpu-split-reserved": ("0-1,40-41", "restricted", "container", {}),
    "pp-80cpu-offlined": ("0-1,40-41", "restricted", "container", {}),
    "pp-kubelet-annotation": ("0-3", SINGLE, "container", {WHOLE: False}),
    "pp-shared-enhancement": ("0-3", "best-effort", "container", {}),
    "pp-v1alpha1": ("0-1", "best-effort", "container", {}),
    "pp-telco-core-placeholders": None,
}
SHARED_FILES = {path.stem: path.read_text() for path in SHARED.glob("configs/*.yaml")}
KUBELET_CASES = {name: (text, SAMPLES[name]) for name, text in SHARED_FILES.items()} | {
    "plain": (PLAIN, ("0,10", "none", "container", {})),
    "profile": (PROFILE, ("0-3", "best-effort", "container", {})),
    "profile, not mixed": (PROFILE.replace("true", "no"), ("0-1", "best-effort", "container", {})),
    "template": (PROFILE.replace("0-1", "$reserved"), None),
    "kubeadm": (f"kind: InitConfiguration\n---\n{PLAIN}", ("0,10", "none", "container", {})),
    "config map": (
        f"kind: ConfigMap\ndata:\n  kubelet: {json.dumps(PLAIN)}\n",
        ("0,10", "none", "container", {}),
    ),
    "configz": (
        '{"kubeletconfig": {"cpuManagerPolicy": "static", "reservedSystemCPUs": "5"}}\n',
        ("5", "none", "container", {}),
    ),
}


@pytest.fixture(scope="module")
def sysfs(tmp_path_factory):
    return write_sysfs(tmp_path_factory.mktemp("sys"), build_machine())


@pytest.mark.parametrize(("text", "want"), KUBELET_CASES.values(), ids=KUBELET_CASES)
def test_kubelet_settings_however_the_file_was_saved(tmp_path, text, want):
    path = tmp_path / "kubelet.yaml"
    for way, data in ({"clean": text.encode()} | saved_ways(text)).items():
        path.write_bytes(data)
        if want is None:
            with pytest.raises(BadInputError, match=r'reserved "\$reserved" is a placeholder'):
                given_kubelet(tmp_path, [path], [])
            continue
        got = given_kubelet(tmp_path, [path], []).settings
        assert got.policy == "static"
        assert (str(got.reserved), got.topology_policy, got.topology_scope, got.options) == want, (
            way
        )


def test_a_profile_is_a_config_however_it_was_saved(pools):
    listed = json.dumps({"kind": "List", "items": [{"kind": "PerformanceProfile"}]})
    listed = listed.replace('Profile"', 'Profile", "spec": {"cpu": {"shared": "2,3"}}')
    sample = SHARED_FILES.get("pp-shared-enhancement", PROFILE)
    for data in (listed, f"kind: Namespace\n---\n{PROFILE}", *saved_ways(sample).values()):
        code, out, err = pools(data)
        assert (code, err) == (0, "")
        assert json.loads(out) == {"pools": [{"name": "default", "cpus": "2-3"}]}


def refusal_of(name):
    if name.startswith("kubelet-"):
        return "the kubelet's config, not ours"
    return "is a placeholder" if "placeholders" in name else "no shared set"


REFUSED = {name: (text, refusal_of(name)) for name, text in SHARED_FILES.items()} | {
    "no shared set": (PROFILE.replace("shared: 2-3, ", ""), "no shared set; add spec.cpu.shared"),
    "placeholder": (PROFILE.replace("2-3", "<cpus>"), 'shared "<cpus>" is a placeholder'),
    "template": (PROFILE.replace("2-3", "{{ .shared }}"), "template"),
    "overlap": (PROFILE.replace("2-3", "3-4"), "overlap on CPU 4"),
    "reversed": (PROFILE.replace("2-3", "3-2"), 'spec.cpu.shared: bad "3-2"'),
    "absent": (PROFILE.replace("2-3", "99"), "CPU 99"),
    "two": (f"{PROFILE}---\n{PROFILE}", "2 profiles"),
    "kubelet": (PLAIN, "sharedCpus: auto"),
}
REFUSED.pop("pp-shared-enhancement", None)


@pytest.mark.parametrize(("text", "want"), REFUSED.values(), ids=REFUSED)
def test_a_file_that_gives_no_pool_says_why(pools, text, want):
    code, out, err = pools(text)
    assert (code, out) == (2, "")
    assert want in err


def test_the_daemon_runs_on_a_profile(rig):
    rig.start(PROFILE)
    assert rig.files(rig.run())["shared"] == "2-3"


def test_auto_is_the_reservation_less_the_system(pools, tmp_path):
    config = "sharedCpus: auto\nreservedCpus: 0\nsplitBy: numa"
    assert "found no running kubelet" in pools(config)[2]
    write(tmp_path / "config.yaml", PLAIN)
    assert json.loads(pools(config)[1])["pools"] == [{"name": "numa1", "cpus": "10"}]
    write(tmp_path / "kubeadm-flags.env", 'KUBELET_KUBEADM_ARGS="--v=2 --reserved-cpus=0"')
    code, _, err = pools(config)
    assert code == 2
    assert "leaves nothing; add the pool's CPUs in the flag --reserved-cpus" in err


def test_system_cores_need_no_cpu_list(pools, tmp_path):
    def given(reserved, count=1):
        write(tmp_path / "config.yaml", "kind: KubeletConfiguration")
        write(tmp_path / "kubeadm-flags.env", f'KUBELET_KUBEADM_ARGS="--reserved-cpus={reserved}"')
        _, out, err = pools(f"sharedCpus: auto\nsystemCores: {count}\nsplitBy: numa")
        return {pool["name"]: pool["cpus"] for pool in json.loads(out)["pools"]} if out else err

    assert given("0-1,8") == {"numa0": "1", "numa1": "8"}
    assert given("0-2,8-10", 2) == {"numa0": "1-2", "numa1": "9-10"}
    assert 'reservedSystemCPUs "0-1" has 2 cores; lower it' in given("0-1", 2)
    assert 'bring CPU "99" back' in given("0-1,99")
    for clash in ("sharedCpus: 2", "sharedCpus: auto\nreservedCpus: 0"):
        assert "goes with sharedCpus: auto" in pools(f"{clash}\nsystemCores: 1")[2]


def options(**values):
    pairs = ", ".join(f'{name}: "{value}"' for name, value in values.items())
    return f"{KUBELET_HEADER}cpuManagerPolicyOptions: {{{pairs}}}\n"


def test_drop_ins_beat_the_file_in_order_and_flags_beat_both(host):
    host.file("/k/config.yaml", options(a="true", b="true") + "cgroupDriver: systemd")
    host.file("/k/d/20-late/x.conf", options(b="false") + "reservedSystemCPUs: 0-2")
    host.file("/k/d/10.conf", options(b="true", c="true") + "reservedSystemCPUs: 0-1")
    host.file("/k/d/99.conf.bak", KUBELET_HEADER + "reservedSystemCPUs: 9")
    argv = ["--config", "/k/config.yaml", "--config-dir=/k/d", "--cpu_manager_policy=static"]
    host.process("/bin/kubelet", *argv, "--fail-swap-on", "--cgroup-driver", "cgroupfs")
    kubelet = find_kubelet(DEFAULT_ROOT, host.proc)
    got = kubelet.settings
    assert (got.policy, got.reserved, got.cgroup_driver) == ("static", cpus("0-2"), "cgroupfs")
    assert got.options == {"a": True, "b": False, "c": True}
    assert got.where("reservedSystemCPUs") == "/k/d/20-late/x.conf"
    assert (got.where("cgroupDriver"), kubelet.drop_in_dir) == ("the flag --cgroup-driver", "/k/d")


def test_rke2_passes_flags(host):
    host.file("/k.yaml", options(a="true"))
    host.process("/usr/local/bin/rke2 agent", cgroup="/system.slice/rke2-agent.service")
    host.process(
        "kubelet",
        "--kubeconfig=/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
        *("--config=/k.yaml", "--reserved-cpus=0", "--reserved-cpus=0-3"),
        "--cpu-manager-policy-options=strict-cpu-reservation=true",
        "--cpu-manager-policy-options=b=false",
        PPid=1,
    )
    kubelet = find_kubelet(DEFAULT_ROOT, host.proc)
    assert (kubelet.service, kubelet.settings.reserved) == ("rke2-agent", cpus("0-3"))
    assert kubelet.settings.options == {"strict-cpu-reservation": True, "b": False}


def test_k3s_hides_its_flags_in_its_unit_and_its_config(host):
    host.process("/usr/local/bin/k3s", "kubectl", "get", "pods")
    host.process("/usr/local/bin/k3s server")
    unit = "ExecStart=/usr/local/bin/k3s \\\n server \\\n\t'--kubelet-arg' \\\n\t'root-dir=/k' \\\n"
    host.file("/etc/systemd/system/k3s.service", unit)
    main = host.file("/etc/rancher/k3s/config.yaml", "kubelet-arg: [cpu-manager-policy=static]")
    host.file("/etc/rancher/k3s/config.yaml.d/a.yaml", "kubelet-arg+: reserved-cpus=0,2")
    host.file("/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/00.conf", options(a="true"))
    kubelet = find_kubelet(DEFAULT_ROOT, host.proc)
    got = kubelet.settings
    assert (kubelet.service, kubelet.root) == ("k3s", "/k")
    assert (got.policy, got.reserved, got.options) == ("static", cpus("0,2"), {"a": True})
    by_hand = given_kubelet(host.root, [main], ["--kubelet-arg=reserved-cpus=7"]).settings
    assert (by_hand.policy, by_hand.reserved) == ("static", cpus("7"))
    write(main, "token: hunter2: x")
    with pytest.raises(BadInputError, match=r"^/etc/rancher/k3s/config.yaml: [^2]*$"):
        find_kubelet(DEFAULT_ROOT, host.proc)


def test_only_the_nodes_own_kubelet_is_believed(host, tmp_path):
    root = tmp_path / "kubelet"
    argv = ("kubelet", f"--root-dir={root}", "--reserved-cpus=9")
    host.process(*argv, cgroup="/kubepods/pod1/x")
    host.process(*argv, Uid="1000\t1000")
    host.process(*argv, NSpid="3\t1")
    host.process("kubelet", "--root-dir=/other", "--reserved-cpus=9")
    assert find_kubelet(root, host.proc) is None
    host.process(*argv)
    assert find_kubelet(root, host.proc).settings.reserved == cpus("9")


@pytest.mark.parametrize(
    ("text", "want"),
    [
        (KUBELET_HEADER + "reservedSystemCPUs: 3-2", 'reservedSystemCPUs: bad "3-2"'),
        (KUBELET_HEADER + "cpuManagerPolicy: [static]", "must be one word"),
        (KUBELET_HEADER + "cpuManagerPolicyOptions: strict", "must be a map"),
        (PROFILE + "metadata: {annotations: {kubeletconfig.experimental: x}}", "JSON object"),
        ("kind: Pod", "no kubelet settings"),
        ("", "no kubelet settings"),
        (f"{PLAIN}---\n{PLAIN}", "2 kubelet configs"),
    ],
)
def test_a_bad_kubelet_config_is_named(tmp_path, text, want):
    with pytest.raises(BadInputError, match=f"bad.yaml: .*{want}"):
        given_kubelet(tmp_path, [write(tmp_path / "bad.yaml", text)], [])


def test_feature_gates_merge_one_by_one_and_their_flag_overrides_no_key_of_a_plan():
    files = [
        ("config.yaml", {"featureGates": {"A": "true", "B": "true", "C": "true"}}),
        ("drop-in", {"featureGates": {"B": "false"}}),
    ]
    settings = merge(files, [("feature-gates", "C=false, D=true"), ("feature-gates", "E=1")])
    assert settings.gates == {"A": True, "B": False, "C": False, "D": True, "E": True}
    assert settings.flags_in_force() == []
