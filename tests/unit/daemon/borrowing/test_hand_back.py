"""Which containers take a borrowed core back, and when."""

from unittest import mock

import pytest

from nodeplugin.daemon.enforcement.sweep.followers import keep_off_new_cpus
from nodeplugin.host import threads
from nodeplugin.stubs import nri_pb2 as nri
from tests.lending import start
from tests.machines import cpus
from tests.standins.rig import cpuset, eventually, eventually_equal
from tests.standins.runtime import variables
from tests.unit.daemon.borrowing.node import EITHER_ORDER, add_keeper, list_as, plain, pools, resize


def test_an_owner_takes_the_whole_core_back_in_the_answer_to_its_creation(rig):
    near, far = start(rig).run(exclusive="1"), rig.run(exclusive="4")
    assert (cpuset(near), cpuset(far), rig.problems()) == ("1,3,11", "4,7,15", {})
    reply = rig.runtime.create(owner := rig.container(exclusive="11", mixed=False))
    assert [(u.container_id, u.linux.resources.cpu.cpus) for u in reply.update] == [
        (near.id, "1-2,10")
    ]
    assert (reply.HasField("adjust"), cpuset(owner)) == (False, "11")
    assert (rig.files(near)["shared"], variables(near)["SHARED_CPUS"]) == ("2,10", "3,11")
    assert (pools(rig), rig.problems()) == (["2,10 home", "7,15 home"], {})


def test_an_owner_that_asks_for_a_pool_gets_the_new_one(rig):
    first, second = start(rig).run(exclusive="1"), rig.run(exclusive="3")
    assert (cpuset(first), cpuset(second)) == ("1-2,10", "2-3,10")


@pytest.mark.parametrize(
    ("parent", "shares", "default"),
    [
        ("/kubepods/burstable/pod1", 2048, "3,11"),
        ("/kubepods/besteffort/pod1", 2, "3,11"),
        ("/kubepods/pod1", 1536, "3,11"),
        ("/kubepods/pod1", 3072, "0,3,11"),  # with pod-level resources, on the default cpuset
    ],
)
def test_a_container_with_no_exclusive_cpus_takes_nothing(rig, parent, shares, default):
    app = start(rig).run(exclusive="1")
    rig.spawn_keeper()
    for runtime in (rig.runtime, rig.runtime.accept_beside()):
        other = rig.container(rig.pod(parent=parent), default, mixed=False)
        other.linux.resources.cpu.shares.value = shares
        other.env.append(b"EXCLUSIVE_CPUS=3,11")
        runtime.run(other)
        runtime.update(other, default)
    assert rig.runtime.history[app.id] == ["1,3,11"]


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("by_keeper", [False, True])
def test_a_resize_takes_the_core_back_in_its_own_answer(rig, mixed, by_keeper):
    app, resized = start(rig).run(exclusive="4"), rig.run(exclusive="5", mixed=mixed)
    if by_keeper:
        rig.kill()
        rig.spawn_keeper()
        rig.runtime.accept()
    requested = nri.Resources(cpu={"cpus": "5,7", "shares": {"value": 2048}})
    event = nri.Event(pod=rig.runtime.pods[resized.pod_sandbox_id], container=resized)
    event.requested.CopyFrom(requested)
    updates = nri.Updates.FromString(rig.runtime.call("UpdateContainer", event)).update
    sent = {each.container_id: each.linux.resources.cpu.cpus for each in updates}
    assert (sent[app.id], len(sent)) == ("0,4" if by_keeper else "4,6,14", 1 + mixed)
    assert 15 not in cpus(sent.get(resized.id, ""))


@EITHER_ORDER
@pytest.mark.parametrize("mixed", [False, True])
def test_a_pool_comes_home_when_an_owner_shrinks(rig, mixed, keeper_is_first):
    add_keeper(start(rig), keeper_is_first)
    owner, app = rig.run(exclusive="2-3", mixed=mixed), rig.run(exclusive="1")
    eventually(lambda: '"returning":{}' in (rig.run_dir / "loans.json").read_text())
    assert cpuset(app) == "1,6,14"
    list_as(rig, owner, "2")
    resize(rig, owner, 1, "2")
    eventually_equal(lambda: cpuset(app), "1,3,11")


@EITHER_ORDER
def test_a_default_cpuset_that_passed_for_exclusive_is_given_up(rig, keeper_is_first):
    """Under strict-cpu-reservation it has no reserved CPU, and it can shrink to any size."""
    add_keeper(start(rig, {"sharedCpus": "unallocated"}), keeper_is_first)
    app, other = rig.run(exclusive="1"), rig.container(rig.pod(), "2-15", mixed=False)
    other.linux.resources.cpu.shares.value = 4096
    rig.runtime.run(other)
    list_as(rig, other, "")
    plain(rig, "2-5,8-13")
    rig.runtime.update(other, "6-7,14-15")
    assert cpuset(app) == "0-1"
    eventually_equal(lambda: cpuset(app), "1,7,15")


@EITHER_ORDER
def test_under_crio_a_resize_of_memory_takes_no_core(rig, keeper_is_first):
    """CRI-O then names the pool alone, which has as many CPUs as the container."""
    rig.runtime.name = "cri-o"
    add_keeper(start(rig), keeper_is_first)
    app, other = rig.run(exclusive="1,9"), rig.run(exclusive="2")
    resize(rig, app, 2)
    assert (cpuset(app), rig.runtime.history[other.id]) == ("1,3,9,11", ["2-3,11"])


@EITHER_ORDER
def test_under_crio_a_borrower_that_grows_onto_its_pool_takes_the_core(rig, keeper_is_first):
    rig.runtime.name = "cri-o"
    add_keeper(start(rig), keeper_is_first)
    app, grown = rig.run(exclusive="4"), rig.run(exclusive="5")
    list_as(rig, grown, "5,7")
    resize(rig, grown, 2, "5,7")
    assert not cpus(cpuset(app)) & cpus("7,15")
    eventually_equal(lambda: (cpuset(app), cpuset(grown)), ("4,6,14", "5-7,14"))


def test_after_a_resize_only_the_threads_on_the_pool_are_pinned_anew():
    """CPU 6 has joined CPU 5. Thread 1 has chosen it, and thread 2 has it by its wide mask."""
    masks = {1: {6}, 2: {6, 7}, 3: {5, 6, 7}}
    with (
        mock.patch.object(threads, "affinity", masks.get),
        mock.patch.object(threads, "pin", masks.__setitem__),
    ):
        keep_off_new_cpus(list(masks), {5}, {7}, {0, 7})
    assert masks == {1: {6}, 2: {0, 7}, 3: {5, 6, 7}}


def test_a_container_that_keeps_a_borrowed_core_under_a_new_config_still_gives_it_back(rig):
    app = start(rig).run(exclusive="1")
    rig.reload({"sharedCpus": "0", "splitBy": "numa"})
    plain(rig, "11")
    assert (rig.runtime.history[app.id], rig.problems()) == (["1,3,11", "0-1"], {})


def test_in_a_drain_a_core_is_taken_from_either_pool(rig):
    app = start(rig).run(exclusive="1")
    with rig.begin("drain", pool="numa0", grace=600):
        eventually_equal(lambda: cpuset(app), "1,3,7,11,15")
    plain(rig, "7")
    plain(rig, "3")
    assert rig.runtime.history[app.id][-2:] == ["1,3,6,11,14", "1,6,14"]
