"""Where pools that borrow are, and how budgets, moves and tuning work on them."""

import pytest

from nodeplugin.names import BUDGET_RESOURCE
from testbed import ClusterError
from tests.lending import NEW_KERNEL, start
from tests.machines import UNALLOCATED, cpus
from tests.standins.kernel import Kernel
from tests.standins.preludes import kernel
from tests.standins.rig import cpuset, eventually, eventually_equal
from tests.standins.runtime import RefusedError
from tests.unit.daemon.borrowing.node import fallbacks, in_kernel, plain, pools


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
    rig.kill()
    assert "repaired" not in rig.log()  # none of it was drift, so no Event warns of it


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


def test_a_container_whose_pool_is_gone_is_moved_once_it_has_lost_its_core(rig):
    app = start(rig, {"sharedCpus": "unallocated"}).run(exclusive="1")
    rig.reload(UNALLOCATED)
    assert cpuset(app) == "1,7,15"
    plain(rig, "7")
    eventually_equal(lambda: rig.files(app)["pool"], "numa0")
    # If the owner starts just as the move begins, the daemon writes the cpuset before the runtime.
    assert cpus("1,3,11") <= cpus(in_kernel(rig, app)) <= cpus("0-1,3,11")
    eventually_equal(lambda: cpuset(app), "1,3,11")


def test_a_drain_leaves_alone_another_pool_that_has_the_same_core(rig):
    start(rig).run(exclusive="4")
    plain(rig, "1-3,5-6")
    assert pools(rig) == ["7,15 far", "7,15 home"]
    report = rig.call("drain", pool="numa0", grace=0)
    assert (report["moved"], report["stuck"]) == ([], [])


@pytest.mark.parametrize(
    ("release", "allocatable", "reason"),
    [("6.1.0", [1], "needs Linux 6.2"), ("6.12", [], "cpuManagerPolicy: static")],
)
def test_without_what_it_needs_the_daemon_says_why(rig, release, allocatable, reason):
    rig.kubelet.allocatable = allocatable
    rig.launch(UNALLOCATED, prelude=kernel(release))
    eventually(lambda: reason in (rig.status().get("reason") or ""))
    with pytest.raises(RefusedError, match=reason):
        rig.run(exclusive="1")
