"""Four daemons between stand-ins, against the real API server and the plain YAML for systemd."""

import contextlib
import threading
import time

import pytest

from nodeplugin.apiserver import fleet as api
from testbed import fixtures, wait_for
from tests import fleet
from tests.fleet import conditions, policy, reported
from tests.standins.fleet_node import fleet_node
from tests.standins.rig import cpuset
from tools import chart

NAMESPACE = "nodeplugin"


@pytest.fixture(scope="module")
def cluster():
    with fixtures.only_cluster("1.34", node=False) as running:
        running.kubectl("create", "namespace", NAMESPACE)
        for name in ("crds.yaml", "fleet-systemd.yaml"):
            running.kubectl("apply", "-f", str(chart.RENDERED / name))
        yield running


@pytest.fixture(scope="module")
def operator(cluster):
    with fleet.users(cluster) as (_, user):
        yield user


def change(operator, cpus, **spec):
    config = {"sharedCpus": cpus, "splitBy": "numa", "onChange": "move"}
    operator.apply(policy("all", config, **spec))


@pytest.fixture
def nodes(cluster, operator):
    """Yield four nodes, each with one container on exclusive CPU 4 and pool CPU 2."""
    change(operator, "2,10")
    with contextlib.ExitStack() as stack:
        made = [
            stack.enter_context(fleet_node(cluster, f"n{n}", NAMESPACE, {"n": str(n)}))
            for n in range(4)
        ]
        for node in made:
            node.app = node.start().run(node.pod("du"), "4")
        assert operator.run("rollout", "all")[0] == 0
        yield made
    wait_for(
        lambda: not cluster.api.get(api.NODES)["items"] and not turns(cluster),
        "their objects to go",
        90,
    )


def turns(cluster):
    path = f"{api.leases_path(NAMESPACE)}?labelSelector={api.TURN_LABEL}"
    return [each["spec"]["holderIdentity"] for each in cluster.api.get(path)["items"]]


def moving(nodes):
    """Return the nodes whose runtime shows the container on the CPUs of both pools."""
    return [node for node in nodes if cpuset(node.app) == "2-4"]


@contextlib.contextmanager
def most_at_once(nodes):
    counts, done = {0}, threading.Event()

    def sample():
        while not done.wait(0.01):
            counts.add(len(moving(nodes)))

    threading.Thread(target=sample).start()
    try:
        yield counts
    finally:
        done.set()


@pytest.mark.parametrize("allowed", [1, 2])
def test_no_more_nodes_move_at_a_time_than_allowed(cluster, operator, nodes, allowed):
    with most_at_once(nodes) as counts:
        change(operator, "3,10", maxUnavailable=allowed)
        code, said = operator.run("rollout", "all")
    assert (code, max(counts), "waiting" in said, "4 of 4" in said) == (0, allowed, True, True)
    assert [cpuset(node.app) for node in nodes] == ["3-4"] * 4
    wait_for(lambda: not turns(cluster), "the last turn to be given back")


def test_a_daemon_that_is_killed_in_its_turn_keeps_it_and_is_told_dead(cluster, operator, nodes):
    with most_at_once(nodes) as counts:
        change(operator, "3,10")
        [first] = wait_for(lambda: moving(nodes), "a move", interval=0.01)
        first.kill()
        began, (code, said) = time.monotonic(), operator.run("rollout", "all")
        assert (code, f"{first.name}: its daemon has not been heard from" in said) == (1, True)
        assert time.monotonic() - began < 120
        assert (turns(cluster), sorted(cpuset(n.app) for n in nodes)) == (
            [first.name],
            ["2,4"] * 3 + ["2-4"],
        )
        assert "dead" in operator.run("status", first.name)[1]
        first.restart()
        wait_for(lambda: operator.run("rollout", "all")[0] == 0, "the rollout to go on")
    assert (max(counts), [cpuset(node.app) for node in nodes]) == (1, ["3-4"] * 4)


def test_a_node_whose_move_fails_holds_the_rest_back(cluster, operator, nodes):
    def refuse(container_id, cpus):
        raise RuntimeError("the runtime says no")

    bad, *rest = nodes
    for node in rest:
        node.kill()
    bad.before_cri_update = refuse
    change(operator, "3,10", maxUnavailable=2)
    wait_for(lambda: conditions(reported(cluster, bad.name))["ConfigApplied"] == "MoveFailed", "it")
    for node in rest:
        node.restart()
    code, said = operator.run("rollout", "all")
    assert (code, "the runtime says no" in said) == (1, True)
    time.sleep(6)
    assert ([cpuset(node.app) for node in rest], turns(cluster)) == (["2,4"] * 3, [bad.name])
    bad.before_cri_update = lambda container_id, cpus: None
    wait_for(lambda: operator.run("rollout", "all")[0] == 0, "the rollout to go on")


def test_drain_and_rebalance_by_label(cluster, operator, nodes):
    assert operator.run("drain", "numa0", "-l", "n in (0,1)") == (
        0,
        "n0: drained numa0\nn1: drained numa0\n",
    )
    assert [cpuset(node.app) for node in nodes] == ["4,10", "4,10", "2,4", "2,4"]
    assert operator.json("uncordon", "numa0", "-l", "n")["skipped"] == []
    assert "rebalance moves it" in operator.run("status")[1]
    planned = operator.json("rebalance", "--dry-run")["moved"]
    assert ([each["node"] for each in planned], cpuset(nodes[0].app)) == (["n0", "n1"], "4,10")
    assert operator.run("rebalance", "n1", "--pod=ran/du") == (
        0,
        "n1: ran/du/app moved from numa1 to numa0\n",
    )
    assert operator.run("rebalance")[0] == 0
    assert [cpuset(node.app) for node in nodes] == ["2,4"] * 4
