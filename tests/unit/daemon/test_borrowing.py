"""Pools that borrow. Core N has CPUs N and N+8, NUMA node 0 has cores 0 to 3, and 0 is reserved."""

import json
import threading
from unittest import mock

import pytest

from nodeplugin.names import BUDGET_RESOURCE
from nodeplugin.stubs import nri_pb2 as nri
from testbed import ClusterError
from tests import lending
from tests.machines import UNALLOCATED, cpus
from tests.standins.kernel import Kernel
from tests.standins.pages import scrape
from tests.standins.plugin_chain import Chain, Keeper
from tests.standins.preludes import kernel
from tests.standins.rig import cpuset, eventually, eventually_equal, temporary_rig
from tests.standins.runtime import RefusedError, variables

NEW_KERNEL = kernel("6.12")


@pytest.fixture
def rig():
    with temporary_rig(lending.MACHINE) as made:
        made.kubelet.allocatable = list(range(1, 16))
        yield made
        print(made.log())


def start(rig, config=UNALLOCATED, *flags):
    return rig.start(config, *flags, prelude=NEW_KERNEL)


def pools(rig):
    return [f"{pool['cpus']} {pool['borrowed']}" for pool in rig.status()["pools"]]


def fallbacks(port):
    return [scrape(port)[f"pool_{name} numa0"] for name in ("away", "on_reserved")]


def plain(rig, exclusive):
    return rig.run(exclusive=exclusive, mixed=False)


def in_kernel(rig, container):
    return (rig.runtime.cgroup(container) / "cpuset.cpus").read_text().strip()


def add_keeper(rig, is_first):
    chain, both = Chain(), [rig.runtime.link, Keeper(rig.run_dir, rig.runtime.name)]
    chain.plugins, rig.runtime.link = both[::-1] if is_first else both, chain


def list_as(rig, container, exclusive):
    rig.list_pod(rig.runtime.pods[container.pod_sandbox_id], container, list(cpus(exclusive)))


def resize(rig, container, count, named=""):
    rig.runtime.update(container, named, quota=100_000 * count, shares=1024 * count)


EITHER_ORDER = pytest.mark.parametrize("keeper_is_first", [False, True])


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


def test_a_pool_falls_back_says_so_and_comes_home(rig, port, command):
    app = start(rig, UNALLOCATED, f"--metrics-address=127.0.0.1:{port}").run(exclusive="1")
    neighbour = plain(rig, "2-3")
    assert (cpuset(app), pools(rig)) == ("1,6,14", ["6,14 far", "7,15 home"])
    assert "further away" in command("status")[1]
    assert fallbacks(port) == [1, 0]
    rest = plain(rig, "4-7")
    assert (cpuset(app), pools(rig)) == ("0-1", ["0 reserved"] * 2)
    assert fallbacks(port) == [1, 1]
    assert (rig.status()["ready"], rig.problems()) == (True, {})
    rig.runtime.stop(rest)
    eventually_equal(lambda: cpuset(app), "1,6,14")
    rig.runtime.stop(neighbour)
    eventually_equal(lambda: (cpuset(app), rig.files(app)["shared"]), ("1,3,11", "3,11"))


def test_a_full_node_keeps_its_budgets_and_its_choice_of_pools(rig):
    start(rig)
    plain(rig, "2-7")
    rig.run(exclusive="1", budget=150)
    rig.run(exclusive="12", budget=150)
    found = [(each["containers"], each["budgetTotal"]) for each in rig.status()["pools"]]
    assert (found, len(rig.tickets(BUDGET_RESOURCE))) == ([(1, 200)] * 2, 400)
    with pytest.raises(RefusedError, match="out of budget"):
        rig.run(exclusive="9", budget=60)


def test_a_core_that_the_kubelet_holds_for_a_waiting_pod_is_not_borrowed(rig):
    app, crashing = start(rig).run(exclusive="1"), plain(rig, "2-3")
    listed = [{"name": "app", "cpu_ids": [2, 3]}]
    rig.kubelet.pods.pods.add(name="crashing", namespace="ran", containers=listed)
    rig.runtime.stop(crashing)
    with pytest.raises(ClusterError, match="in vain"):
        eventually(lambda: cpuset(app) != "1,6,14", timeout=5)
    rig.kubelet.pods.Clear()
    eventually_equal(lambda: cpuset(app), "1,3,11")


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


def test_a_pool_offers_no_budget_for_cores_that_it_can_never_borrow(rig):
    start(rig, UNALLOCATED | {"coresPerPool": 100})
    assert [pool["budgetTotal"] for pool in rig.status()["pools"]] == [600, 800]


@pytest.mark.parametrize("config", [{}, {"reservedCpus": "1"}])
def test_interrupts_go_to_the_cpus_that_the_kubelet_has_reserved(rig, config):
    node = Kernel(rig.root / "proc", rig.sysfs)
    node.add_irq(31, "1")
    start(rig, UNALLOCATED | {"allowTuning": ["interrupts"]} | config, *node.flags)
    rig.run(rig.pod(interrupts="avoid"), "1,9")
    eventually_equal(lambda: node.mask(31).read_text().strip(), "0")


def test_a_reason_speaks_of_a_pools_home_and_of_what_borrowing_rules_out(rig):
    plain(start(rig), "1-3")
    rig.run(rig.pod("du"), "9")
    [app] = rig.status()["containers"]
    assert (app["shared"], app["reason"]) == ("6,14", "on the same NUMA node as CPU 9 when at home")
    with pytest.raises(RefusedError, match="needs reserved pools"):
        rig.run(rig.pod(exclusive_pool="true"), "4")


def test_an_offline_cpu_takes_its_core_out_of_the_pool(rig):
    app = start(rig).run(exclusive="1")
    rig.set_online("0-10,12-15")
    eventually_equal(lambda: cpuset(app), "1-2,10")


def test_a_change_of_the_kind_of_pool_is_a_move_like_any_other(rig):
    reserved = {"sharedCpus": "0"}
    app = start(rig, reserved).run(exclusive="1")
    rig.reload({"sharedCpus": "unallocated"})
    plain(rig, "7")
    assert (cpuset(app), list(rig.problems())) == ("0-1", ["outdated"])
    rig.restart(prelude=NEW_KERNEL)
    assert cpuset(app) == "0-1"
    rig.call("apply", grace=0)
    assert (cpuset(app), rig.problems()) == ("1,6,14", {})
    plain(rig, "6")
    assert cpuset(app) == "1,5,13"

    rig.reload(reserved)
    assert (cpuset(app), list(rig.problems())) == ("1,5,13", ["outdated"])
    rig.call("apply", grace=0)
    assert (cpuset(app), rig.problems()) == ("0-1", {})
    eventually(lambda: not (rig.run_dir / "loans.json").exists())


def test_a_container_that_keeps_a_borrowed_core_under_a_new_config_still_gives_it_back(rig):
    app = start(rig).run(exclusive="1")
    rig.reload({"sharedCpus": "0", "splitBy": "numa"})
    plain(rig, "11")
    assert (rig.runtime.history[app.id], rig.problems()) == (["1,3,11", "0-1"], {})


def test_a_container_whose_pool_is_gone_is_moved_once_it_has_lost_its_core(rig):
    app = start(rig, {"sharedCpus": "unallocated"}).run(exclusive="1")
    rig.reload(UNALLOCATED)
    assert cpuset(app) == "1,7,15"
    plain(rig, "7")
    eventually_equal(lambda: rig.files(app)["pool"], "numa0")
    assert cpus("1,3,11") <= cpus(cpuset(app)) <= cpus("0-1,3,11")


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


def test_a_drain_leaves_alone_another_pool_that_has_the_same_core(rig):
    start(rig).run(exclusive="4")
    plain(rig, "1-3,5-6")
    assert pools(rig) == ["7,15 far", "7,15 home"]
    report = rig.call("drain", pool="numa0", grace=0)
    assert (report["moved"], report["stuck"]) == ([], [])


def test_in_a_drain_a_core_is_taken_from_either_pool(rig):
    app = start(rig).run(exclusive="1")
    with rig.begin("drain", pool="numa0", grace=600):
        eventually_equal(lambda: cpuset(app), "1,3,7,11,15")
    plain(rig, "7")
    plain(rig, "3")
    assert rig.runtime.history[app.id][-2:] == ["1,3,6,11,14", "1,6,14"]


@pytest.mark.parametrize(
    ("release", "allocatable", "reason"),
    [("6.1.0", [1], "needs Linux 6.2"), ("6.12", [], "cpuManagerPolicy: static")],
)
def test_without_what_it_needs_the_daemon_says_why(rig, release, allocatable, reason):
    rig.configure(UNALLOCATED)
    rig.kubelet.allocatable = allocatable
    rig.runtime.listen()
    rig.kubelet.start()
    rig.spawn(prelude=kernel(release))
    rig.runtime.accept()
    eventually(lambda: reason in (rig.status().get("reason") or ""))
    with pytest.raises(RefusedError, match=reason):
        rig.run(exclusive="1")


def test_no_owner_starts_on_a_borrowed_core_whatever_fails():
    seen = lending.run(10_000, seed=1)
    assert min(seen.values()) >= 5, seen
    assert len(seen) == 9, seen
