"""`explain -f` foresees what the kubelet and the daemon will do with a manifest."""

import json

import pytest

from nodeplugin import names
from testbed import container, pod
from tests.admission_support import BY_CLASS, by_class
from tests.claims import claim_pod, claim_template, selector
from tests.hosts import KUBELET_HEADER, saved_ways
from tests.machines import TWO_POOLS, build_machine, write, write_sysfs
from tests.standins.rig import cpuset, eventually
from tests.standins.runtime import RefusedError

POD = """\
apiVersion: v1
kind: Pod
metadata:
  name: du
  namespace: ran
  annotations: {ANNOTATIONS}
spec:
  containers:
  - name: app
    resources:
      requests:
      limits: {cpu: 2, memory: 1Gi, openshift.io/shared-cpus: 1}
"""


def test_explain_answers_beforehand_as_the_daemon_does_afterwards(rig, command, tmp_path):
    def foresee(text="", old="", new="", data=None):
        path = tmp_path / "pod.yaml"
        path.write_bytes(data or POD.replace("ANNOTATIONS", text).replace(old, new).encode())
        code, out, err = command("explain", "-f", path, "--sysfs", rig.sysfs, "--json")
        if code == 2:
            return code, err
        (pod,) = json.loads(out)["pods"]
        return code, " ".join(pod["faults"]) or {o["place"]: o["pool"] for o in pod["outcomes"]}

    rig.start(TWO_POOLS)
    local = (0, {"numa0": "numa0", "numa1": "numa1"})
    clean = POD.replace("ANNOTATIONS", "")
    assert all(foresee(data=data) == local for data in saved_ways(clean).values())
    template = "".join(f"    {line}\n" for line in clean.splitlines()[2:])
    workload = f"kind: Service\n---\nkind: Deployment\nspec:\n  template:\n{template}"
    assert foresee(data=workload.encode()) == local
    assert foresee(old="cpu: 2", new="cpu: 6")[1] == {"the node": "numa0"}
    assert foresee(old=", openshift.io/shared-cpus: 1") == (0, {})

    write(rig.sysfs / "bus/pci/devices/0000:81:00.0/numa_node", 1)
    assert foresee("nodeplugin.io/near: 'pci:81:00.0'")[1] == {"numa0": "numa1", "numa1": "numa1"}
    rig.call("cordon", pool="numa0")
    strict = "nodeplugin.io/required-topology: numa"
    assert foresee(strict) == (0, {"numa0": None, "numa1": "numa1"})
    assert foresee("nodeplugin.io/pool: numa0") == (1, {"numa0": None, "numa1": None})
    assert foresee() == (0, {"numa0": "numa1", "numa1": "numa1"})
    assert rig.status()["containers"] == []
    assert rig.files(rig.run(exclusive="4-5"))["pool"] == "numa1"
    text = " ".join(command("explain", "-f", tmp_path / "pod.yaml")[1].split())
    assert "With its CPUs on numa0, ran/du/app would get pool numa1" in text

    for old, new, code, want in (
        ("cpu: 2", "cpu: 1500m", 1, "fractional"),
        ("cpu: 2", "cpu: 9", 1, "needs 9 exclusive CPUs, and this node has 8"),
        ("openshift.io/shared-cpus", names.PROTOTYPE_RESOURCE, 1, "does not serve"),
        ("cpu: 2", "cpu: two", 2, '"two" is not a quantity'),
        ("- name: app", "- name: [app]", 2, "not a valid pod"),
        ("kind: Pod", "kind: Service", 2, "holds no pod"),
    ):
        got = foresee(old=old, new=new)
        assert got[0] == code
        assert want in got[1]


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


def test_explain_knows_when_crio_skips_its_hook(rig, explain):
    rig.runtime.name, rig.runtime.version = "cri-o", "1.34.2"
    rig.start()
    annotations = {"cpu-shared.crio.io/app": "enable", "cpu-load-balancing.crio.io": "disable"}
    [fault] = explain(pod("du", annotations=annotations))["faults"]
    assert "would isolate the shared pool" in fault
    assert explain(pod("du", annotations=annotations, runtimeClassName="fast"))["faults"] == []


def test_explain_takes_a_class_as_a_resource_for_a_claim(dra, explain):
    dra.start({"sharedCpus": "2-3"})
    report = explain(pod("du", by_class()))
    assert (report["faults"], {each["pool"] for each in report["outcomes"]}) == ([], {"default"})
    [fault] = explain(pod("du", by_class(resource=f"{BY_CLASS}-by-resource")))["faults"]
    assert "has no seat of the class shared-cpus-by-resource" in fault


def test_explain_says_that_a_class_as_a_resource_needs_dra(rig, explain):
    rig.start()
    [fault] = explain(pod("du", by_class()))["faults"]
    assert "serves no DRA claims" in fault


def test_explain_knows_that_the_kubelet_takes_only_whole_cores(rig, explain):
    write_sysfs(rig.sysfs, build_machine(cores=4, threads=2))
    options = 'cpuManagerPolicyOptions: {full-pcpus-only: "true"}'
    write(rig.kubelet.root / "config.yaml", KUBELET_HEADER + options)
    rig.start()
    eventually(lambda: rig.status()["cpuMultiple"] == 2)
    [fault] = explain(pod("a", container(cpu="3")))["faults"]
    assert "full-pcpus-only the kubelet rejects its 3 CPUs" in fault
    assert explain(pod("a", container(cpu="4")))["faults"] == []


def test_pod_level_resources_can_be_let_through(rig, explain):
    manifest = pod("a", container(cpu="2"))
    manifest["spec"]["resources"] = {"limits": {"cpu": "4"}}
    rig.start()
    [fault] = explain(manifest)["faults"]
    assert "pod-level resources" in fault
    assert explain(manifest, flags=["--pod-level-resources"])["faults"] == []


def test_explain_warns_of_a_variable_that_the_kubelet_cannot_expand(rig, command):
    manifest = pod("du", container(args=["-l", "$(EXCLUSIVE_CPUS)"]))
    path = write(rig.start().root / "pod.json", json.dumps(manifest))
    code, out, _ = command("explain", "-f", path)
    assert code == 0
    assert "$(EXCLUSIVE_CPUS) reaches the program as that very text" in " ".join(out.split())


def test_explain_says_which_pools_only_the_scheduler_knows(rig, dra, explain, command):
    def foresee(constraints=(), **wanted):
        template = claim_template("t")
        devices = template["spec"]["spec"]["devices"]
        devices["constraints"] = constraints
        devices["requests"][0]["exactly"] |= wanted
        report = explain(template, claim_pod("du", "t"))
        said = " ".join(report["faults"] + report["unknown"])
        return said, [outcome["pool"] for outcome in report["outcomes"]]

    dra.start(TWO_POOLS)
    eventually(lambda: rig.status()["dra"])
    same_node = [{"matchAttribute": "resource.kubernetes.io/numaNode"}]
    by_socket = {"cel": {"expression": f'device.attributes["{names.DRIVER}"].socket == 1'}}
    assert foresee(count=1) == ("", ["numa0", "numa1"])
    assert foresee([{"requests": ["nic"]}]) == ("", ["numa0", "numa1"])
    assert foresee(same_node, selectors=[selector("numa1")]) == ("", ["numa1", "numa1"])
    for (said, pools), words in (
        (foresee(count=8), "more than one seat (count: 8)"),
        (foresee(deviceClassName="radio"), 'whether class "radio" selects a seat'),
        (foresee(selectors=[by_socket]), "the scheduler picks it"),
        (foresee(same_node), "the scheduler picks it"),
    ):
        assert (words in said, pools) == (True, [])
    code, out, _ = command("explain", "-f", rig.root / "pod.yaml")
    assert (code, out.startswith("Not known: "), "would" in out) == (0, True, False)


def test_explain_puts_a_pod_with_the_others_that_share_its_claim(rig, dra, explain):
    dra.start(TWO_POOLS).run(dra.prepared("cell", "numa0", shared=True), exclusive="12")
    eventually(lambda: rig.status()["dra"])
    metadata, asking = {"name": "cell", "namespace": "ran"}, claim_pod("du")
    claim = {"kind": "ResourceClaim", "metadata": metadata, **claim_template("t")["spec"]}
    asking["metadata"]["namespace"] = "ran"
    asking["spec"]["resourceClaims"] = [{"name": "pool", "resourceClaimName": "cell"}]
    assert [each["pool"] for each in explain(claim, asking)["outcomes"]] == ["numa1", "numa1"]
