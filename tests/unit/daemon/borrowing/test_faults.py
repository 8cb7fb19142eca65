"""Borrowed cores are given back though daemons die, files go and the runtime fails."""

import json
import shutil
import threading
import time
from unittest import mock

import pytest

from nodeplugin.stubs import nri_pb2 as nri
from tests import lending
from tests.lending import NEW_KERNEL, start
from tests.standins.rig import cpuset, eventually, eventually_equal
from tests.unit.daemon.borrowing.node import in_kernel, list_as, plain, pools


@pytest.mark.parametrize("by_keeper", [False, True])
def test_a_late_update_of_ours_does_not_bring_the_core_back(rig, by_keeper):
    app = start(rig).run(exclusive="1")
    plain(rig, "3")
    eventually(lambda: "3,11" not in (rig.run_dir / "loans.json").read_text())
    if by_keeper:
        rig.kill()
        rig.spawn_keeper()
        rig.runtime.accept()
    rig.runtime.update(app, "1-3,10-11", quota=-1)
    assert cpuset(app) == "1-2,10"


def test_what_the_runtime_skipped_is_written_before_the_owner_starts_and_then_told_to_it(rig):
    app = start(rig).run(exclusive="1")
    with rig.runtime.lock:
        with mock.patch.object(rig.runtime, "_apply_updates"):
            rig.runtime.create(owner := rig.container(exclusive="3", mixed=False))
        assert in_kernel(rig, app) == "1,3,11"
        rig.runtime.event("StartContainer", owner)
        assert in_kernel(rig, app) == "1-2,10"
    eventually_equal(lambda: cpuset(app), "1-2,10")
    eventually(lambda: not json.loads((rig.run_dir / "loans.json").read_text())["returning"])


def test_a_borrower_that_was_in_creation_meanwhile_starts_on_the_new_core(rig):
    start(rig).runtime.create(app := rig.container(exclusive="1"))
    with mock.patch.object(rig.runtime, "_apply_updates"):
        rig.runtime.create(rig.container(exclusive="3", mixed=False))
    rig.runtime.event("StartContainer", app)
    assert in_kernel(rig, app) == "1-2,10"


def test_the_keeper_gives_back_holds_that_and_the_daemon_borrows_again(rig):
    app, other = start(rig).run(exclusive="1"), rig.run(exclusive="4")
    rig.kill()
    keeper = rig.spawn_keeper()
    assert rig.runtime.accept() == []
    plain(rig, "11")
    rig.runtime.update(app, "1")
    assert (rig.runtime.history[app.id], cpuset(other)) == (["1,3,11", "0-1"], "4,7,15")
    keeper.kill()
    rig.restart(prelude=NEW_KERNEL)
    assert (cpuset(app), rig.files(app)["shared"], rig.problems()) == ("1-2,10", "2,10", {})


def test_with_both_down_whoever_returns_first_repairs_and_the_daemon_tells(rig):
    first, second = start(rig).run(exclusive="1"), rig.run(exclusive="4")
    rig.kill()
    rig.runtime.slip_in(rig.container(exclusive="3", mixed=False))
    keeper = rig.spawn_keeper()
    rig.runtime.accept(parts=2)
    assert cpuset(first) == "0-1"
    keeper.kill()
    rig.runtime.slip_in(owner := rig.container(rig.pod("late"), exclusive="7", mixed=False))
    rig.restart(prelude=NEW_KERNEL)
    assert (cpuset(first), cpuset(second)) == ("1-2,10", "4,6,14")
    assert "ran/late/app started while" in rig.problems()["late_hand_back"]
    rig.runtime.stop(owner)
    assert rig.problems() == {}


def test_a_restart_moves_nothing_even_while_the_kubelet_is_away(rig):
    app, owner = start(rig).run(exclusive="1"), plain(rig, "3")
    rig.runtime.stop(owner)
    rig.kubelet.stop()
    rig.kill()
    rig.spawn(prelude=NEW_KERNEL)
    assert (rig.runtime.accept(), cpuset(app)) == ([], "1-2,10")
    plain(rig, "2")
    assert cpuset(app) == "1,3,11"


def test_a_new_daemon_borrows_nothing_until_it_has_heard_of_the_owners(rig):
    app = start(rig).run(exclusive="1")
    plain(rig, "2-3")
    rig.kill()
    rig.spawn(prelude=NEW_KERNEL)
    eventually_equal(lambda: rig.status() and pools(rig), ["6,14 far", "7,15 home"])
    assert rig.files(app)["shared"] == "6,14"
    assert rig.runtime.accept() == []


def test_a_borrower_whose_record_is_lost_lends_none_of_its_own_cpus(rig):
    first, second = start(rig).run(exclusive="3,11"), rig.run(exclusive="1")
    rig.kill()
    shutil.rmtree(rig.run_dir)
    rig.spawn(prelude=NEW_KERNEL)
    eventually(rig.status)
    time.sleep(1)  # the kubelet answers first, so a pool borrows before any grant is rebuilt
    assert rig.runtime.accept() == []
    assert (rig.files(first)["exclusive"], cpuset(second)) == ("3,11", "1-2,10")


def test_the_record_for_the_keeper_is_written_again_if_it_is_removed(rig):
    start(rig).run(exclusive="1")
    (record := rig.run_dir / "loans.json").unlink()
    eventually(record.exists)


def test_a_resize_that_is_heard_of_only_afterwards_takes_the_core(rig):
    app, owner = start(rig).run(exclusive="4"), plain(rig, "5")
    owner.linux.resources.cpu.MergeFrom(nri.Resources.Cpu(cpus="5,7", shares={"value": 2048}))
    rig.runtime.event("PostUpdateContainer", owner)
    eventually_equal(lambda: cpuset(app), "4,6,14")


def test_a_container_in_its_grace_time_gives_back_a_core_that_no_event_names(rig):
    app, other = start(rig).run(exclusive="1"), rig.run(exclusive="5")
    with rig.begin("drain", pool="numa0", grace=600):
        eventually_equal(lambda: cpuset(app), "1,3,7,11,15")
        list_as(rig, other, "3")
        rig.runtime.link.close()
        rig.runtime.accept()
        eventually_equal(lambda: in_kernel(rig, app), "1,7,15")


def test_a_core_is_taken_back_from_a_move_whose_last_step_is_slow(rig):
    app, reached, go_on = start(rig).run(exclusive="1"), threading.Event(), threading.Event()

    def hold_up(_, asked):
        if asked == "0-1":
            reached.set()
            go_on.wait(10)

    rig.reload({"sharedCpus": "0"})
    rig.before_cri_update = hold_up
    with rig.begin("apply", grace=0):
        assert reached.wait(10)
        plain(rig, "3")
        assert in_kernel(rig, app) == "0-1"
        go_on.set()


def test_no_owner_starts_on_a_borrowed_core_whatever_fails():
    seen = lending.run(10_000, seed=1)
    assert min(seen.values()) >= 5, seen
    assert len(seen) == 9, seen
