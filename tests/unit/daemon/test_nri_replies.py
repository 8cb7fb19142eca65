"""What the daemon answers the runtime.

As in the scenarios, the pool is CPUs 2-3 and the container's exclusive CPUs are 4-5.
"""

import os
import stat
from pathlib import Path

import pytest

from nodeplugin.daemon.nri import describe
from nodeplugin.stubs import nri_pb2 as nri
from tests.machines import cpus, write
from tests.standins.preludes import full_disk
from tests.standins.rig import RESOURCE, cpuset, eventually, quota
from tests.standins.runtime import RefusedError


@pytest.mark.parametrize("named_events", [False, True])
def test_a_mixed_container_from_creation_to_removal(rig, named_events):
    rig.runtime.named_events = named_events
    rig.start(umask=0o077)
    assert rig.runtime.events & ~0x7FF == 0
    pod = rig.pod()
    app = rig.container(pod)
    adjust = rig.runtime.create(app).adjust
    assert adjust.linux.resources == nri.Resources(cpu={"cpus": "2-5", "quota": {"value": -1}})
    assert [(v.key, v.value) for v in adjust.env] == [
        ("SHARED_CPUS", "2-3"),
        ("OPENSHIFT_SHARED_CPUS", "2-3"),
        ("EXCLUSIVE_CPUS", "4-5"),
        ("OPENSHIFT_ISOLATED_CPUS", "4-5"),
    ]
    assert rig.pod_quota(pod) == "max"
    assert rig.status()["containers"][0]["state"] == "assumed"
    assert rig.files(app) == {"shared": "2-3", "exclusive": "4-5", "pool": "default"}
    directory = Path(app.mounts[0].source)
    assert [stat.S_IMODE(p.stat().st_mode) for p in (directory, directory / "pool")] == [
        0o755,
        0o644,
    ]
    rig.runtime.start(app)
    assert rig.status()["containers"][0]["state"] == "bound"
    rig.runtime.stop(app)
    assert (rig.status()["containers"], rig.problems(), rig.files(app)) == ([], {}, {})
    assert directory.is_dir()
    assert rig.runtime.link.ask("Unheard", b"").status.code == 12


def test_updates_never_take_the_pool_or_bring_the_quota_back(rig):
    """Scenarios 1 and 10, and the cpusets that CRI-O puts in a request."""
    pod = rig.start().pod()
    app = rig.run(pod)
    for requested in ("4-5", "4-5", "4-5", "2-3", "0,2-5"):
        rig.runtime.update(app, requested)
    write(rig.pod_quota_file(pod), "200000 100000")  # as a resize does
    rig.runtime.update(app, quota=200_000)
    assert (rig.runtime.history[app.id], quota(app)) == (["2-5"], -1)
    eventually(lambda: rig.pod_quota(pod) == "max")


def test_each_container_of_a_pod_gets_its_own(rig):
    """Scenario 11."""
    pod = rig.start().pod()
    a, b = rig.run(pod, "4-5", name="a"), rig.run(pod, "6-7", name="b")
    c = rig.container(pod, "8-9", name="c", mixed=False)
    assert rig.runtime.create(c) == nri.CreateReply()
    assert [cpuset(each) for each in (a, b, c)] == ["2-5", "2-3,6-7", "8-9"]
    assert b"EXCLUSIVE_CPUS=6-7" in b.env


def test_a_successor_keeps_the_files_when_its_predecessor_goes(rig):
    """Scenario 6."""
    pod = rig.start().pod()
    first, second = rig.run(pod, ticket=0), rig.run(pod, ticket=0)
    rig.runtime.update(first, "4-5")
    rig.runtime.stop(first)
    first.state = nri.Container.STOPPED
    rig.runtime.containers[first.id] = first
    for _ in range(2):
        rig.runtime.update(second, "4-5")
        assert (cpuset(second), rig.files(second)["shared"]) == ("2-5", "2-3")
        assert [c["id"] for c in rig.status()["containers"]] == [second.id]
        rig.restart()
    other = rig.run(exclusive="6-7", ticket=0)  # another pod gets the same ticket
    rig.runtime.stop(second)
    assert rig.files(other)["exclusive"] == "6-7"


def test_only_our_mount_proves_a_request(rig):
    """Scenario 14."""
    pod = rig.start().pod(pool="../nonsense")
    forger = rig.container(pod, mixed=False)
    forger.env.extend([b"OPENSHIFT_SHARED_CPUS=2-3", b"NOT_TEXT=\xff"])
    forger.mounts.add(
        destination="/run/shared-cpus", source=f"/tmp{rig.run_dir}/tickets/{RESOURCE}/0"
    )
    forger.mounts.add(destination="/run/shared-cpus", source=f"{rig.run_dir}/tickets-not/0")
    assert rig.runtime.create(forger) == nri.CreateReply()
    rig.runtime.start(forger)
    assert rig.restart() == []
    assert (cpuset(forger), quota(forger)) == ("4-5", 200_000)
    assert rig.pod_quota(pod) == "200000 100000\n"


def test_each_refusal_names_its_cause(rig):
    rig.start()

    def refused(container, *texts):
        with pytest.raises(RefusedError) as refusal:
            rig.runtime.create(container)
        for text in texts:
            assert text in str(refusal.value)

    refused(rig.container(rig.pod(parent="/kubepods/burstable/pod1")), "ran/pod", "not Guaranteed")
    for shares, given, cause in [(1536, "0-15", "fractional"), (2048, "", "policy is none")]:
        app = rig.container()
        app.linux.resources.cpu.shares.value, app.linux.resources.cpu.cpus = shares, given
        refused(app, cause)
    refused(rig.container(mixed=False, budget=20), "budget but no shared pool")
    refused(rig.container(ticket="../../../etc"), "cannot read its allocation")  # scenario 19
    refused(rig.container(name=""), "gave no name")  # scenario 20
    refused(
        rig.container(rig.pod(required_topology="rack\n\x1b[2J")),
        'nodeplugin.io/required-topology: bad "rack\\n\\x1b[2J"; use one of l3, numa, socket',
    )
    assert "\x1b" not in rig.log()

    # A bad value is one container's fault, and an unknown key is nobody's.
    pod = rig.pod(**{"near.a": "moon", "novel": "1"})
    refused(rig.container(pod, name="a"), "nodeplugin.io/near.a", "nic:NAME")
    assert cpuset(rig.run(pod, name="b")) == "2-5"
    assert '"nodeplugin.io/novel"' in rig.problems()["unknown_annotation"]
    assert len(rig.status()["containers"]) == 1


def test_nameless_containers_are_told_apart_by_their_labels(rig):
    """Scenario 20."""
    pod = rig.start().pod()
    for name, exclusive in (("a", "4"), ("b", "5")):
        app = rig.container(pod, exclusive, name="")
        app.labels["io.kubernetes.container.name"] = name
        rig.runtime.create(app)
    assert [c["container"] for c in rig.status()["containers"]] == ["a", "b"]


SLICE = "kubepods-pod1a_2b.slice"


@pytest.mark.parametrize("v2", [False, True])
def test_the_pods_quota_is_lifted_in_every_path_form(rig, v2):
    """Scenario 9."""
    root = rig.runtime.cgroup_root
    if not v2:
        (root / "cgroup.controllers").unlink()
        root /= "cpu"
    file, finite, lifted = ("cpu.max", "2 1", "max") if v2 else ("cpu.cfs_quota_us", "2", "-1")
    forms = {
        "/kubepods/pod1a-2b": "kubepods/pod1a-2b",
        SLICE: f"kubepods.slice/{SLICE}",
        f"/kubepods.slice/{SLICE}": f"kubepods.slice/{SLICE}",
        f"my-{SLICE}": f"my.slice/my-kubepods.slice/my-{SLICE}",
    }
    rig.start()

    def create(parent, own_quota=200_000):
        app = rig.container(rig.pod(parent=parent))
        app.linux.cgroups_path, app.linux.resources.cpu.quota.value = "", own_quota
        rig.runtime.create(app)
        return app

    for parent, directory in forms.items():
        own, above = (
            write(d / file, finite) for d in (root / directory, (root / directory).parent)
        )
        create(parent)
        assert (own.read_text(), above.read_text()) == (lifted, f"{finite}\n")
    for parent in ("/kubepods", "/kubepods/pod1a-2b/.."):
        with pytest.raises(RefusedError, match="no pod cgroup"):
            create(parent)
    with pytest.raises(RefusedError, match=f"{root}/kubepods/podgone/{file}"):
        create("/kubepods/podgone")
    assert cpuset(create("/kubepods/podgone", own_quota=-1)) == "2-5"
    assert not (root / "kubepods/podgone").exists()
    assert len(rig.status()["containers"]) == len(forms) + 1


def test_a_stalled_cgroup_write_is_refused_before_the_runtime_gives_up(rig):
    """Scenario 17."""
    pod = rig.start().pod()
    rig.pod_quota_file(pod).unlink()
    os.mkfifo(rig.pod_quota_file(pod))
    app = rig.container(pod)
    with pytest.raises(RefusedError, match=r"no answer within 0\.7s"):
        rig.runtime.create(app, timeout=1)
    assert (rig.status()["containers"], rig.files(app)) == ([], {})
    assert cpuset(rig.run(exclusive="6-7")) == "2-3,6-7"


def test_a_creation_that_cannot_be_recorded_is_refused(rig):
    gate = rig.start(prelude=full_disk(rig.root / "full")).kubelet.plugins[RESOURCE].gate
    write(rig.root / "full", "")
    assert f"cannot write in {rig.run_dir}: No space left" in gate("0")
    with pytest.raises(RefusedError, match="No space left"):
        # This container passed the gate before the disk filled.
        rig.runtime.create(app := rig.container())
    assert (rig.status()["containers"], rig.files(app)) == ([], {})
    rig.run(exclusive="6", mixed=False)
    (rig.root / "full").unlink()
    assert (gate("0"), rig.files(rig.run())["shared"], rig.problems()) == (None, "2-3", {})


def test_nothing_starts_without_its_files(rig):
    rig.start(prelude=full_disk(rig.root / "full", only="/tickets/"))
    write(rig.root / "full", "")
    rig.runtime.create(app := rig.container())
    with pytest.raises(RefusedError, match="cannot write its files"):
        rig.runtime.start(app)
    assert list(rig.problems()) == ["run_dir"]
    (rig.root / "full").unlink()
    rig.runtime.start(app)
    assert (rig.files(app)["shared"], rig.problems()) == ("2-3", {})


def test_a_cpu_given_out_exclusively_leaves_the_pool_in_the_same_reply(rig):
    app = rig.start().run()
    intruder = rig.container(exclusive="3,6", mixed=False)
    reply = rig.runtime.create(intruder)
    assert (reply.HasField("adjust"), len(reply.update)) == (False, 1)
    assert (cpuset(app), rig.files(app)["shared"]) == ("2,4-5", "2")
    assert "CPU 3 exclusively" in rig.problems()["pool_cpu_taken"]
    rig.restart()
    assert cpuset(rig.run(exclusive="7")) == "2,7"
    rig.runtime.stop(intruder)
    assert cpuset(rig.run(exclusive="12")) == "2-3,12"
    assert cpuset(rig.run(exclusive="2")) == "2-3"  # a mixed container can be the holder too
    assert 2 not in cpus(cpuset(app))


def test_crio_hazards(rig):
    rig.runtime.name, rig.runtime.crio_shared_cpus = "cri-o", "1"
    rig.start()

    def annotated(key, value):
        pod = rig.pod()
        pod.annotations[key] = value
        return pod

    theirs = rig.container(annotated("cpu-shared.crio.io/app", "enable"))
    assert rig.runtime.create(theirs) == nri.CreateReply()
    rig.runtime.start(theirs)
    assert rig.status()["containers"][0]["state"] == "cri-o"
    with pytest.raises(RefusedError, match=r"workload\.openshift\.io/enable-shared-cpus"):
        rig.run(annotated("cpu-load-balancing.crio.io", "disable"), "6")
    rig.run(annotated("cpu-c-states.crio.io", "disable"), "7")
    assert "cpu-c-states.crio.io" in rig.problems()["crio_annotation"]


def test_the_go_prototypes_flags(rig):
    rig.start(None, "--mutual-cpus", "2-3", "--name", "mixedcpus", "--idx", "7")
    assert rig.runtime.registration == nri.Registration(plugin_name="mixedcpus", plugin_idx="07")
    eventually(lambda: rig.tickets("openshift.io/mutualcpu"))
    assert b"OPENSHIFT_MUTUAL_CPUS=2-3" in rig.run().env


def test_openshifts_variable_can_be_left_out(rig):
    given = {
        entry.partition(b"=")[0] for entry in rig.start(None, "--no-openshift-variable").run().env
    }
    assert given == {b"SHARED_CPUS", b"EXCLUSIVE_CPUS", b"OPENSHIFT_ISOLATED_CPUS"}


def test_it_serves_where_protobuf_has_no_c_part(rig):
    """The variable makes protobuf use its pure-Python implementation."""
    rig.start(env=os.environ | {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"})
    assert cpuset(rig.run()) == "2-5"


@pytest.mark.parametrize(
    ("namespaces", "pid", "path"),
    [
        ({"ipc": "", "network": "/run/netns/a"}, 70, "/run/netns/a"),
        ({"network": ""}, 70, "/proc/70/ns/net"),
        ({"ipc": "", "mount": ""}, 70, None),  # on the host's network
        ({}, 70, "/proc/70/ns/net"),  # from containerd 2.3, for a pod that 2.2 started
        ({}, 0, None),
    ],
)
def test_a_pods_network_namespace(namespaces, pid, path):
    listed = [{"type": kind, "path": given} for kind, given in namespaces.items()]
    assert describe.netns(nri.Pod(pid=pid, linux={"namespaces": listed})) == path
