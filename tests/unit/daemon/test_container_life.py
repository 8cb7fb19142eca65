"""Creation and adoption pass the same checks, and a container's end undoes the daemon's changes."""

import json
import os
import time

import pytest

from nodeplugin.stubs import nri_pb2 as nri
from tests.machines import TWO_POOLS, write
from tests.standins.preludes import default_grace, full_disk, kernel, refusals_expire_after
from tests.standins.rig import cpuset, eventually, quota
from tests.standins.runtime import RefusedError


def test_a_container_that_started_unseen_falls_back_in_time(rig):
    rig.start(TWO_POOLS).call("cordon", pool="numa1")
    app = rig.container(rig.pod(pool="numa1,numa0", fallback_after="1s"))
    rig.runtime.slip_in(app)
    rig.runtime.event("PostStartContainer", app)
    assert "waiting up to 1s" in rig.problems()["without_pool"]
    assert rig.status()["waiting"] == []  # `waiting` lists only creations that the kubelet retries
    eventually(lambda: cpuset(app) == "2-5")


def test_adoption_gives_out_no_cpu_that_the_kubelet_could(rig):
    rig.start()
    rig.kubelet.restart(range(3, 16))
    eventually(lambda: "pool_not_reserved" in rig.problems())
    rig.runtime.slip_in(app := rig.container())
    rig.runtime.update(app, "4-5")
    assert (cpuset(app), rig.status()["containers"]) == ("4-5", [])
    assert "reservedSystemCPUs" in rig.problems()["without_pool"]
    rig.kubelet.restart(range(4, 16))
    eventually(lambda: cpuset(app) == "2-5")


def fooled(rig, pod):
    """Run a container that seems to have exclusive CPUs, though the kubelet lists none for it.

    Its cpuset is really the default cpuset, which happens to be as large as its request.
    """
    app = rig.container(pod, "12-13")
    rig.list_pod(pod, app, [])
    return rig.runtime.run(app)


def test_a_disowned_container_never_sees_the_files_of_its_tickets_last_holder(rig, command):
    rig.start(TWO_POOLS, prelude=kernel("6.12"))
    # The daemon never hears of this container's stop.
    rig.runtime.run(rig.container(rig.pod(), "4-5", ticket=0))
    app = rig.container(pod := rig.pod(), "12-13", ticket=0)
    rig.list_pod(pod, app, [])
    rig.runtime.run(app)
    eventually(lambda: "without_pool" in rig.problems())
    assert command("drain", "numa0", "--grace=0s")[0] == 0
    assert rig.files(app) == {}


def test_a_disowned_container_gets_its_quotas_back_for_good(rig):
    pod = rig.start().pod()
    app = fooled(rig, pod)
    eventually(lambda: rig.pod_quota(pod) == "200000 100000")
    assert (cpuset(app), quota(app), rig.files(app)) == ("12-13", 200_000, {})
    rig.runtime.update(app, "12-15")
    assert rig.restart() == []
    rig.runtime.event("PostUpdateContainer", app)
    assert (rig.status()["containers"], cpuset(app), quota(app)) == ([], "12-15", 200_000)
    assert "pod-level resources" in rig.problems()["without_pool"]
    with pytest.raises(RefusedError, match="pod-level resources"):
        rig.run(pod, "12-13")
    rig.runtime.event("StopPodSandbox", pod=pod)
    assert (rig.problems(), rig.status()["waiting"]) == ({}, [])
    eventually(lambda: [path.name for path in rig.run_dir.rglob("*.json")] == ["offer.json"])


def test_the_next_daemon_finishes_giving_back(rig):
    def fail(*_):
        raise RuntimeError("busy")

    rig.before_cri_update = fail
    pod = rig.start().pod()
    app = fooled(rig, pod)
    eventually(lambda: "busy" in rig.problems().get("repair_pending", ""))
    rig.kill()
    rig.before_cri_update = lambda *_: None
    rig.restart()
    eventually(lambda: rig.pod_quota(pod) == "200000 100000")
    assert (cpuset(app), quota(app)) == ("12-13", 200_000)


def test_a_pods_quota_stays_lifted_while_the_pod_needs_it(rig):
    pod = rig.start().pod()
    true = rig.run(pod, name="true")
    app = fooled(rig, pod)
    # The daemon decides on the pod's quota after the container's, and then owes it nothing more.
    notes = rig.run_dir / "disowned"
    eventually(lambda: [json.loads(p.read_text())["owed"] for p in notes.glob("*.json")] == [None])
    assert (quota(app), rig.pod_quota(pod)) == (200_000, "max")
    rig.runtime.stop(true)  # the kubelet will restart this container
    rig.restart()
    assert rig.pod_quota(pod) == "max"
    rig.runtime.event("StopPodSandbox", pod=pod)
    eventually(lambda: rig.pod_quota(pod) == "200000 100000")


def test_a_quota_that_somebody_else_has_set_is_not_overwritten(rig):
    pod = rig.start().pod()
    rig.runtime.stop(rig.run(pod))
    write(rig.pod_quota_file(pod), "300000 100000")
    rig.kill()
    del rig.runtime.pods[pod.id]
    assert list((rig.run_dir / "journal").iterdir())
    rig.restart()
    eventually(lambda: not list((rig.run_dir / "journal").iterdir()))
    assert rig.pod_quota(pod) == "300000 100000\n"


def test_an_old_sandboxs_removal_leaves_the_pods_new_one_alone(rig):
    old = rig.start().pod()
    rig.runtime.stop(rig.run(old))
    rig.runtime.event("StopPodSandbox", pod=old)
    new = nri.Pod()
    new.CopyFrom(old)
    new.id = "second"
    rig.runtime.pods[new.id] = new
    app = rig.run(new)
    rig.runtime.event("RemovePodSandbox", pod=old)
    assert [each["id"] for each in rig.status()["containers"]] == [app.id]
    assert rig.pod_quota(new) == "max"


@pytest.mark.parametrize(("grace", "state"), [(60, "moving"), (6, "bound")])
def test_a_restart_keeps_the_rest_of_the_grace_time(rig, grace, state):
    prelude = kernel("6.12") + default_grace(0.0)
    app = rig.start(TWO_POOLS, prelude=prelude).run()
    with rig.begin("drain", pool="numa0", grace=grace):
        eventually(lambda: rig.files(app)["pool"] == "numa1")
        told_at = time.monotonic()
        rig.restart(prelude=prelude)
    time.sleep(1)
    if state == "bound":
        eventually(lambda: cpuset(app) == "4-5,10-11")
        assert time.monotonic() - told_at > 5
        assert not list((rig.run_dir / "moves").iterdir())
        eventually(lambda: rig.status()["containers"][0]["state"] == "bound")
    assert rig.status()["containers"][0]["state"] == state
    assert rig.runtime.history[app.id][:2] == ["2-5", "2-5,10-11"]


def test_a_missed_deadline_is_a_refusal_like_any_other(rig):
    pod = rig.start().pod("du")
    rig.pod_quota_file(pod).unlink()
    os.mkfifo(rig.pod_quota_file(pod))
    with pytest.raises(RefusedError):
        rig.runtime.create(rig.container(pod), timeout=0.5)
    [waiting] = rig.status()["waiting"]
    assert (waiting["pod"], waiting["code"], "quota" in waiting["reason"]) == ("du", "host", True)
    eventually(lambda: "ran/du/app: refused: " in rig.log())


@pytest.mark.parametrize("only", ["", "/tickets/"])
def test_no_container_starts_with_the_files_of_its_tickets_last_holder(rig, only):
    rig.start(prelude=full_disk(rig.root / "full", only)).run(ticket=0)
    write(rig.root / "full", "")
    app = rig.container(exclusive="6-7", ticket=0)
    if only:  # the container's record can be saved, so only its start is refused
        rig.runtime.create(app)
        assert rig.files(app) == {}
    with pytest.raises(RefusedError, match="No space left"):
        (rig.runtime.start if only else rig.runtime.create)(app)


def test_any_number_of_containers_can_wait_for_their_first_choice(rig):
    rig.start(TWO_POOLS | {"maxContainers": 2000}).call("cordon", pool="numa1")
    wishes = {"quota": "max 100000", "pool": "numa1,numa0", "fallback_after": "1s"}
    containers = [rig.container(rig.pod(**wishes), "4") for _ in range(1100)]
    for container in containers:
        with pytest.raises(RefusedError):
            rig.runtime.create(container)
    time.sleep(1)
    for container in containers:
        rig.runtime.create(container)
    assert {cpuset(container) for container in containers} == {"2-4"}


def test_a_running_container_takes_the_place_of_one_that_never_started(rig):
    pod = rig.start().pod()
    rig.runtime.create(rig.container(pod, ticket=0))
    rig.kill()
    rig.runtime.slip_in(app := rig.container(pod, ticket=0))
    rig.restart()
    assert (cpuset(app), [each["id"] for each in rig.status()["containers"]]) == ("2-5", [app.id])


@pytest.mark.parametrize("patience", [600, 1])
def test_a_refused_pod_that_goes_unannounced_stops_waiting(rig, patience):
    rig.start(prelude=refusals_expire_after(patience))
    for name in ("stays", "goes"):
        rig.kubelet.pods.pods.add(name=name, namespace="ran")
        with pytest.raises(RefusedError):
            rig.run(rig.pod(name, pool="absent"))
    del rig.kubelet.pods.pods[1]
    left = ["stays"] if patience == 600 else []
    eventually(lambda: [each["pod"] for each in rig.status()["waiting"]] == left)
