"""The daemon is killed, cut off or lied to, and puts things right."""

import os
import signal
import socket

import pytest

from nodeplugin.host.cgroups import CAP_NAME
from nodeplugin.stubs import nri_pb2 as nri
from tests.machines import TWO_POOLS, write
from tests.standins.preludes import (
    KILL_AFTER_A_CREATION,
    PLAIN_FILE_CGROUPS,
    QUICK_REPAIRS,
    SHORT_NRI_HANDSHAKE,
)
from tests.standins.rig import RESOURCE, cpuset, eventually, quota
from tests.standins.runtime import RefusedError

NO_SUCH_THREAD = str(2**30)


def written(root):
    files = (p for d in ("run/tickets", "run/grants", "cgroup") for p in (root / d).rglob("*"))
    return {p: (p.stat().st_ino, p.stat().st_mtime_ns) for p in files}


def wait_for_drift_check(rig):
    # Only the drift check rolls back a container that never starts, so its end marks a check.
    rig.runtime.create(marker := rig.container(exclusive="6"))
    eventually(lambda: marker.id not in [each["id"] for each in rig.status()["containers"]])


def test_a_restart_changes_nothing_when_nothing_has_drifted(rig):
    """Scenario 28."""
    rig.start(TWO_POOLS)
    rig.run(rig.pod(group="du", guard="1h"))
    rig.run(exclusive="12-13")
    before = rig.status()["containers"], written(rig.root)
    assert rig.restart(prelude=QUICK_REPAIRS) == []
    rig.daemon.send_signal(signal.SIGHUP)
    wait_for_drift_check(rig)
    after = written(rig.root)
    assert rig.status()["containers"] == before[0]
    assert {p: after[p] for p in before[1] if p.is_file()} == {
        p: stamp for p, stamp in before[1].items() if p.is_file()
    }


def test_synchronize_in_parts_repairs_what_it_can_and_reports_the_rest(rig):
    """Scenarios 2 and 19."""
    rig.start()
    drifted, gone = rig.run(), rig.run(exclusive="7")
    rig.kill()
    rig.runtime.update(drifted, "4-5")
    del rig.runtime.containers[gone.id]
    pod = rig.pod()
    slipped, unreadable = rig.container(pod, "12-13"), rig.container(exclusive="6", ticket="?")
    for container in (slipped, unreadable, nri.Container(id="bare")):
        rig.runtime.slip_in(container)
    rig.spawn()
    updates = rig.runtime.accept(parts=3)
    assert {update.container_id for update in updates} == {drifted.id, slipped.id}
    assert (cpuset(drifted), cpuset(slipped), quota(slipped)) == ("2-5", "2-3,12-13", -1)
    assert (rig.files(slipped)["shared"], rig.files(gone)) == ("2-3", {})
    eventually(lambda: rig.pod_quota(pod) == "max")
    problems = rig.problems()
    assert "environment cannot be" in problems["started_without_pool"]
    assert "cannot read its allocation" in problems["without_pool"]


def test_a_reply_of_many_frames(rig):
    containers = [rig.container(exclusive="4") for _ in range(250)]
    for container in containers:
        rig.runtime.slip_in(container)
    rig.runtime.listen()
    rig.spawn()
    assert len(rig.runtime.accept(parts=4)) == 250


def test_a_container_in_neither_the_list_nor_a_creation_is_caught_as_it_starts(rig):
    """Scenario 2b."""
    late = rig.start().container()
    rig.runtime.slip_in(late)
    rig.runtime.event("PostStartContainer", late)
    eventually(lambda: (cpuset(late), quota(late)) == ("2-5", -1))
    assert "started_without_pool" in rig.problems()


def test_a_kill_just_after_the_answer_leaves_the_record_and_the_files(rig):
    rig.start(TWO_POOLS, prelude=KILL_AFTER_A_CREATION)
    rig.runtime.create(app := rig.container(rig.pod(pool="numa1")))
    assert rig.daemon.wait() == -9
    assert cpuset(app) == "4-5,10-11"
    assert rig.files(app) == {"shared": "10-11", "exclusive": "4-5", "pool": "numa1"}
    assert (rig.run_dir / f"grants/{app.id}.json").exists()
    app.state = nri.Container.RUNNING
    assert (rig.restart(), rig.problems()) == ([], {})
    assert rig.status()["containers"][0]["reason"].startswith("choice 1 of its list")


def test_a_leftover_that_never_started_leaves_its_tickets_next_holder_alone(rig):
    rig.start(TWO_POOLS)
    rig.runtime.create(leftover := rig.container(exclusive="12", ticket=0))
    rig.runtime.event("StopPodSandbox", pod=rig.runtime.pods[leftover.pod_sandbox_id])
    write(rig.runtime.cgroup(leftover) / "cgroup.threads", NO_SUCH_THREAD)  # as under CRI-O
    app = rig.run(ticket=0)
    rig.restart(prelude=QUICK_REPAIRS)
    wait_for_drift_check(rig)
    assert rig.files(app) == {"shared": "2-3", "exclusive": "4-5", "pool": "numa0"}
    assert [each["id"] for each in rig.status()["containers"]] == [app.id]


def test_a_start_whose_first_half_we_missed_binds_the_grant(rig):
    rig.start().runtime.create(app := rig.container())
    rig.restart()
    rig.runtime.event("PostStartContainer", app)
    assert rig.status()["containers"][0]["state"] == "bound"


def test_a_running_container_whose_start_we_never_heard_of_is_not_rolled_back(rig):
    app = rig.start(prelude=QUICK_REPAIRS).container()
    write(rig.runtime.cgroup(app) / "cgroup.threads", NO_SUCH_THREAD)
    rig.runtime.create(app)
    eventually(lambda: [each["state"] for each in rig.status()["containers"]] != ["assumed"])
    assert [each["state"] for each in rig.status()["containers"]] == ["bound"]
    assert rig.files(app)["shared"] == "2-3"


def test_a_container_found_unstarted_is_served_once_it_runs_even_with_no_event(rig):
    rig.runtime.slip_in(app := rig.container())
    app.state = nri.Container.CREATED
    rig.start(prelude=QUICK_REPAIRS)
    wait_for_drift_check(rig)
    assert (rig.status()["containers"], rig.problems()) == ([], {})
    write(rig.runtime.cgroup(app) / "cgroup.threads", NO_SUCH_THREAD)
    eventually(lambda: (cpuset(app), rig.files(app).get("shared")) == ("2-5", "2-3"))
    assert list(rig.problems()) == ["started_without_pool"]


def test_a_start_that_is_reported_after_the_stop_takes_no_pool(rig):
    app = rig.start().run()
    rig.runtime.event("StopContainer", app)
    rig.runtime.event("PostStartContainer", app)
    assert (rig.status()["containers"], rig.files(app)) == ([], {})


def test_drift_with_no_event_is_found(rig):
    """Scenario 8, where systemd could not be told."""
    pod = rig.start(prelude=QUICK_REPAIRS).pod()
    app = rig.run(pod)
    write(rig.pod_quota_file(pod), "200000 100000")
    file = write(rig.runtime.cgroup(app) / "cpuset.cpus", "4-5")
    os.unlink(f"{app.mounts[0].source}/shared")
    eventually(lambda: file.read_text() == "2-5\n" and "shared" in rig.files(app))
    eventually(lambda: rig.pod_quota(pod) == "max")


@pytest.mark.parametrize("stop_is_heard", [True, False])
def test_a_cap_goes_when_its_container_ends(rig, stop_is_heard):
    app = rig.start(prelude=PLAIN_FILE_CGROUPS).container(budget=20)
    cap = rig.runtime.cgroup(app) / CAP_NAME
    rig.runtime.create(app)
    for name in ("cgroup.threads", "cgroup.type", "cpu.max"):
        write(cap / name, "")
    write(cap.parent / "cgroup.subtree_control", "cpu")
    threads = write(cap.parent / "cgroup.threads", NO_SUCH_THREAD)
    rig.runtime.start(app)
    eventually(lambda: (cap / "cpu.max").read_text() == "20000 100000")
    if stop_is_heard:
        rig.runtime.stop(app)
    else:
        write(threads, "")
    eventually(lambda: not cap.exists())


def test_a_grant_that_never_starts_is_rolled_back(rig):
    rig.start({"pools": [{"name": "one", "cpus": 2, "maxContainers": 1}]}, prelude=QUICK_REPAIRS)
    slow = rig.container()
    rig.runtime.create(slow)
    eventually(lambda: not rig.status()["containers"])
    assert rig.files(slow) == {}
    rig.runtime.start(slow)  # the container was only slow to start
    assert (rig.files(slow)["shared"], rig.problems()) == ("2", {})
    with pytest.raises(RefusedError, match="one: full"):
        rig.run(exclusive="6")
    rig.runtime.event("StopPodSandbox", pod=rig.runtime.pods[slow.pod_sandbox_id])
    assert cpuset(rig.run(exclusive="6")) == "2,6"


@pytest.mark.parametrize("damage", [b"", b'{"version": 1}', b"\xff" * 100, b"[" * 100_000], ids=len)
def test_damaged_files_are_set_aside_and_nothing_moves(rig, damage):
    app = rig.start(TWO_POOLS).run(rig.pod(pool="numa1"))
    rig.call("cordon", pool="numa0")
    rig.kill()
    names = ("cordons.json", "history.json", "configs.json")
    files = [*rig.run_dir.rglob("*.json"), *(rig.state_dir / name for name in names)]
    for file in files:
        file.write_bytes(damage)
    assert rig.restart() == []
    assert [file.with_suffix(".damaged").read_bytes() for file in files] == [damage] * 8
    [found] = rig.status()["containers"]
    assert (found["id"], found["pool"], found["exclusive"]) == (app.id, "numa1", "4-5")
    assert list(rig.problems()) == ["damaged_file"]


def test_it_reconnects_once_after_bad_data_or_a_restart(rig):
    """Scenario 5."""
    app = rig.start().run()
    rig.runtime.link.socket.sendall(b"\0\0\0\1\xff\xff\xff\xff")
    assert rig.runtime.accept() == []
    rig.runtime.close()
    gate = rig.kubelet.plugins[RESOURCE].gate
    eventually(lambda: "not connected to the runtime" in (gate("0") or ""))
    assert not rig.status()["ready"]
    rig.runtime.listen()
    rig.runtime.listen()
    rig.runtime.accept()
    rig.wait_ready()
    assert rig.kubelet.plugins[RESOURCE].gate("0") is None
    assert len(rig.kubelet.plugins[RESOURCE].lists) == 1  # the tickets never changed
    assert (cpuset(app), cpuset(rig.run(exclusive="6"))) == ("2-5", "2-3,6")
    rig.runtime._listener.settimeout(0.3)
    with pytest.raises(TimeoutError):
        rig.runtime.greet()


def test_a_runtime_that_never_synchronises_is_dialled_again(rig):
    rig.runtime.listen()
    rig.spawn(prelude=SHORT_NRI_HANDSHAKE)
    rig.runtime.greet()
    assert rig.runtime.accept() == []
    rig.wait_logged("never synchronised")


def test_a_blocked_log_pipe_holds_up_nothing(rig):
    ours, theirs = socket.socketpair()
    theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1024)
    with ours, theirs:
        pod = rig.start(stderr=theirs).pod()
        for _ in range(600):
            rig.runtime.create(app := rig.container(pod, ticket=0))
        assert cpuset(app) == "2-5"
        rig.daemon.terminate()
        assert rig.daemon.wait(10) == 0


def test_the_kubelet_has_the_last_word_on_exclusive_cpus(rig):
    pod = rig.start().pod()
    app = rig.run(pod)
    rig.list_pod(pod, app, [7, 6], budget=30)  # the kubelet lost its state and allocated afresh
    rig.runtime.update(app, "6-7")
    eventually(lambda: cpuset(app) == "2-3,6-7")
    assert (rig.files(app)["exclusive"], rig.status()["containers"][0]["budget"]) == ("6-7", 30)

    fooled_pod = rig.pod()
    # With pod-level resources, this container gets all that is left of the default cpuset.
    fooled = rig.container(fooled_pod, "12-15")
    rig.list_pod(fooled_pod, fooled, [])
    rig.runtime.run(fooled)
    eventually(lambda: cpuset(fooled) == "12-15")
    rig.runtime.update(fooled, "14-15")
    assert cpuset(fooled) == "14-15"
    assert "pod-level resources" in rig.problems()["without_pool"]


def test_containers_start_while_the_pod_resources_api_is_no_help(rig):
    """Scenario 15."""
    finished = rig.pod()
    rig.list_pod(finished, rig.container(finished), [6])
    rig.kubelet.exhausted = True
    rig.start()
    assert (cpuset(rig.run()), cpuset(rig.run(exclusive="7", mixed=False))) == ("2-5", "7")
    rig.kubelet.exhausted = False
    rig.restart()
    assert len(rig.status()["containers"]) == 1


def test_exclusive_cpus_can_grow(rig):
    own = rig.start().pod()
    app = rig.container(own)
    rig.list_pod(own, app, [4, 5])
    rig.runtime.run(app)
    # Once this second container is corrected, the daemon has confirmed both with the kubelet.
    settled = rig.container(other := rig.pod(), "12")
    rig.list_pod(other, settled, [13])
    rig.runtime.create(settled)
    eventually(lambda: rig.files(settled).get("exclusive") == "13")
    rig.kubelet.pods.pods[0].containers[0].cpu_ids.extend([6, 7])
    rig.runtime.update(app, "4-7")
    eventually(lambda: (cpuset(app), rig.files(app)["exclusive"]) == ("2-7", "4-7"))
