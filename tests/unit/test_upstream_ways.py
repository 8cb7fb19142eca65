"""What kubelets, runtimes and kernels do that a simple picture of them leaves out."""

import msgspec
import pytest

from nodeplugin.admission import rules
from nodeplugin.admission.objects import Pod
from nodeplugin.host.devices import Devices
from testbed import container, pod
from tests.hosts import KUBELET_HEADER
from tests.machines import TWO_POOLS, build_machine, write, write_sysfs
from tests.standins.rig import QUICK_UPKEEP, RESOURCE, cpuset, eventually, kernel
from tests.standins.runtime import RefusedError

QUICK_LAPSES = "import nodeplugin.daemon.granting.lapses as l; l.LOOK_SECONDS = 0.2\n"


def test_each_registration_has_a_new_socket_and_leaves_none(rig):
    rig.start()
    first = rig.kubelet.plugins[RESOURCE]
    first.stream.cancel()
    eventually(lambda: rig.kubelet.plugins[RESOURCE] is not first and rig.tickets())
    rig.restart()
    current = {plugin.path for plugin in rig.kubelet.plugins.values()}
    assert set(rig.kubelet.plugin_dir.glob("nodeplugin*")) == current


@pytest.mark.parametrize("at_first", [True, False])
def test_a_pool_that_an_ancestor_withholds_is_a_problem(rig, at_first):
    def limit(cpus):
        for path in ("/kubepods", app.linux.cgroups_path):
            write(rig.runtime.cgroup_root / path.lstrip("/") / "cpuset.cpus.effective", cpus)

    rig.start(prelude="" if at_first else QUICK_UPKEEP)
    app = rig.container()
    limit("3-15" if at_first else "0-15")
    rig.runtime.run(app)
    limit("3-15")
    assert "off pool CPU 2;" in eventually(lambda: rig.problems().get("pool_out_of_reach"))
    if not at_first:
        limit("0-15")
        eventually(lambda: not rig.problems())


def test_openshifts_variable_can_be_left_out(rig):
    given = {
        entry.partition(b"=")[0] for entry in rig.start(None, "--no-openshift-variable").run().env
    }
    assert given == {b"SHARED_CPUS", b"EXCLUSIVE_CPUS", b"OPENSHIFT_ISOLATED_CPUS"}


@pytest.mark.parametrize("patience", [600, 1])
def test_a_refused_pod_that_goes_unannounced_stops_waiting(rig, patience):
    rig.start(prelude=f"{QUICK_LAPSES}l.UNTRIED_SECONDS = {patience}")
    for name in ("stays", "goes"):
        rig.kubelet.pods.pods.add(name=name, namespace="ran")
        with pytest.raises(RefusedError):
            rig.run(rig.pod(name, pool="absent"))
    del rig.kubelet.pods.pods[1]
    left = ["stays"] if patience == 600 else []
    eventually(lambda: [each["pod"] for each in rig.status()["waiting"]] == left)


def test_exclusive_cpus_can_grow(rig):
    own = rig.start().pod()
    app = rig.container(own)
    rig.list_pod(own, app, [4, 5])
    rig.runtime.run(app)
    settled = rig.container(other := rig.pod(), "12")  # once it is corrected, both were confirmed
    rig.list_pod(other, settled, [13])
    rig.runtime.create(settled)
    eventually(lambda: rig.files(settled)["exclusive"] == "13")
    rig.kubelet.pods.pods[0].containers[0].cpu_ids.extend([6, 7])
    rig.runtime.update(app, "4-7")
    eventually(lambda: (cpuset(app), rig.files(app)["exclusive"]) == ("2-7", "4-7"))


def test_the_runtime_is_reached_at_the_kubelets_endpoint(rig, host):
    flags = rig.flags()
    endpoint = f"--container-runtime-endpoint=unix://{rig.root}/cri.sock"
    host.process("kubelet", f"--root-dir={rig.kubelet.root}", endpoint)
    rig.flags = lambda: [flag for flag in flags if not flag.startswith("--cri-socket")]
    app = rig.start(TWO_POOLS, f"--procfs={host.proc}", prelude=kernel("6.12")).run()
    rig.call("drain", pool="numa0", grace=0)
    assert cpuset(app) == "4-5,10-11"


def test_a_device_can_be_on_any_bus(tmp_path):
    parent = write(tmp_path / "devices/pci0000:80/0000:81:00.0/numa_node", 1).parent
    for bus, name in (("auxiliary", "ice.sf.2"), ("mdev", "83b8f4f2-509f-382f-3c1e-e6bfe0fa1001")):
        (parent / name).mkdir()
        (tmp_path / "bus" / bus / "devices").mkdir(parents=True)
        (tmp_path / "bus" / bus / "devices" / name).symlink_to(parent / name)
        assert Devices(tmp_path).resource("a.io/b", {"PCIDEVICE_A_IO_B": name}, []) == {1}
    assert (
        Devices(tmp_path).resource("a.io/b", {"PCIDEVICE_A_IO_B": "*,..,../devices"}, []) == set()
    )


@pytest.mark.parametrize("runtime", ["cri-o", "containerd"])
def test_explain_refuses_crios_annotation_as_creation_does(rig, explain, runtime):
    annotations = {"cpu-load-balancing.crio.io": "disable"}
    rig.runtime.name = runtime
    own = rig.start().pod()
    own.annotations.update(annotations)
    faults = explain(pod("du", container(cpu="2"), annotations=annotations))["faults"]
    if runtime == "cri-o":
        with pytest.raises(RefusedError) as refusal:
            rig.run(own)
        reason = rig.status()["waiting"][0]["reason"]
        assert [fault.partition(": ")[2] for fault in faults] == [reason]
        assert reason in str(refusal.value)
    else:
        assert (faults, cpuset(rig.run(own))) == ([], "2-5")


def test_explain_knows_that_the_kubelet_takes_only_whole_cores(rig, explain):
    write_sysfs(rig.sysfs, build_machine(cores=4, threads=2))
    options = 'cpuManagerPolicyOptions: {full-pcpus-only: "true"}'
    write(rig.kubelet.root / "config.yaml", KUBELET_HEADER + options)
    rig.start()
    eventually(lambda: rig.status()["cpuMultiple"] == 2)
    [fault] = explain(pod("a", container(cpu="3")))["faults"]
    assert "full-pcpus-only the kubelet rejects its 3 CPUs" in fault
    assert explain(pod("a", container(cpu="4")))["faults"] == []


def test_a_pod_is_refused_only_if_every_node_would():
    manifest = msgspec.convert(pod("a", container(cpu="3")), Pod)
    whole, any_count = rules.NodeTraits({}, cpu_multiple=2), rules.NodeTraits({})
    assert "request 4" in rules.local_faults(manifest, rules.Policy(), [whole, whole])[0]
    assert rules.local_faults(manifest, rules.Policy(), [whole, any_count]) == []


def test_pod_level_resources_can_be_let_through(rig, explain):
    manifest = pod("a", container(cpu="2"))
    manifest["spec"]["resources"] = {"limits": {"cpu": "4"}}
    rig.start()
    [fault] = explain(manifest)["faults"]
    assert "pod-level resources" in fault
    assert explain(manifest, flags=["--pod-level-resources"])["faults"] == []
