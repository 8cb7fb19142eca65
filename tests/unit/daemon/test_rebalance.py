"""Moving containers home. numa0 is 2-3, beside CPUs 4-7, and numa1 is 10-11, beside 12-15."""

import json

import pytest

from tests.machines import TWO_POOLS
from tests.standins.preludes import kernel
from tests.standins.rig import cpuset

ONE_SEAT_AT_HOME = {
    "pools": [
        {"name": "numa0", "cpus": "2-3", "maxContainers": 1},
        {"name": "numa1", "cpus": "10-11"},
    ]
}


@pytest.fixture
def rebalance(rig, cli):
    def run(*argv):
        code, out, err = cli("rebalance", *argv, "--grace=0", "--json", "--run-dir", rig.run_dir)
        return code, [(s["pod"], s["toPool"]) for s in json.loads(out)["moved"]] if out else err

    return run


def drained_and_opened(rig):
    rig.call("drain", pool="numa0", grace=0)
    assert rig.problems() == {}  # being away is no problem while the home pool has no room
    rig.call("uncordon", pool="numa0")


def test_a_drained_pod_is_reported_and_brought_home(rig, rebalance):
    rig.start(TWO_POOLS, prelude=kernel("6.12"))
    du, cu, local = (
        rig.run(rig.pod(name), cpu) for name, cpu in (("du", "4"), ("cu", "5"), ("l", "12"))
    )
    drained_and_opened(rig)
    assert "numa0 could take it now" in rig.problems()["misplaced"]
    assert rebalance("--dry-run") == (0, [("du", "numa0"), ("cu", "numa0")])
    assert cpuset(du) == "4,10-11"
    assert rebalance("ran/cu") == (0, [("cu", "numa0")])
    assert (cpuset(du), cpuset(cu), rig.files(cu)["pool"]) == ("4,10-11", "2-3,5", "numa0")
    assert rebalance() == (0, [("du", "numa0")])
    assert (cpuset(du), cpuset(local), rig.problems(), rebalance()) == ("2-4", "10-12", {}, (0, []))
    assert rebalance("ran/nobody") == (
        2,
        'nodeplugin: pod "ran/nobody" has no pool here; see status\n',
    )


def test_only_as_many_come_home_as_there_is_room_for(rig, rebalance):
    rig.start(ONE_SEAT_AT_HOME, prelude=kernel("6.12")).call("cordon", pool="numa0")
    for name, cpu in (("old", "4"), ("new", "5")):
        rig.run(rig.pod(name), cpu)
    rig.call("uncordon", pool="numa0")
    assert [problem["message"][:11] for problem in rig.status()["problems"]] == ["ran/old/app"]
    assert (rebalance(), rig.problems()) == ((0, [("old", "numa0")]), {})


@pytest.mark.parametrize(
    ("cpus", "moved"), [(("4", "5", "12"), 3), (("4", "12"), 0), (("4", "12", "13"), 0)]
)
def test_a_group_moves_whole_and_only_when_most_of_it_gains(rig, rebalance, cpus, moved):
    rig.start(TWO_POOLS, prelude=kernel("6.12"))
    for number, cpu in enumerate(cpus):
        rig.run(rig.pod(f"m{number}", group="cell"), cpu)
    drained_and_opened(rig)
    assert rebalance("ran/m0") == (0, [(f"m{number}", "numa0") for number in range(moved)])
    assert rig.problems() == {}


def test_a_list_of_pools_beats_nearness_and_load_moves_nothing(rig, rebalance):
    pools = [{"name": name, "cpus": cpu} for name, cpu in (("a", 2), ("b", 3), ("far", 10))]
    rig.start({"pools": pools}, prelude=kernel("6.12"))
    for closed in ("b", "far"):
        rig.call("cordon", pool=closed)
    for pod, cpu in ((rig.pod("listed", pool="far,*"), "4"), (rig.pod(), "5"), (rig.pod(), "6")):
        rig.run(pod, cpu)
    for closed in ("b", "far"):
        rig.call("uncordon", pool=closed)
    assert (rebalance(), rebalance()) == ((0, [("listed", "far")]), (0, []))


def test_an_old_kernel_takes_force(rig, rebalance):
    rig.start(TWO_POOLS, prelude=kernel("6.1")).call("cordon", pool="numa0")
    app = rig.run(rig.pod("du"), "4")
    rig.call("uncordon", pool="numa0")
    assert (rebalance(), cpuset(app)) == ((1, []), "4,10-11")
    assert (rebalance("--force"), cpuset(app)) == ((0, [("du", "numa0")]), "2-4")
