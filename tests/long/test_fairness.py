"""A crowded pool in the guest: faults, budgets, the switch, and nodes where a cap is not safe."""

import pytest

from nodeplugin.host.cgroups import CAP_NAME
from nodeplugin.names import BUDGET_RESOURCE
from testbed import container, pod, wait_for
from tests import crowding, real
from tests.long.test_old_runc import old_runc

CONFIG = {"sharedCpus": "2"}


@pytest.fixture
def node(cluster):
    with real.tidy(cluster):
        real.start_daemon(cluster, CONFIG)
        yield cluster.node


def crowd(cluster, **small):
    return real.run_pods(
        cluster, crowding.tenant("small", 1, **small), crowding.tenant("large", 16, cpu=4)
    )


def has_cap(app):
    return not app.node.run("test", "-e", app.cgroup / CAP_NAME, check=False).returncode


def test_a_hold_through_faults_and_the_switch(cluster, node):
    small, large = crowd(cluster)
    crowding.wait_held(large)
    real.kill_daemon(cluster)
    assert crowding.cap(large) >= 0.5
    assert crowding.use([small, large], 5) == pytest.approx([0.5, 0.5], abs=0.1)

    real.write_config(node, CONFIG | {"fairness": False})
    real.start_daemon(cluster)
    wait_for(lambda: not has_cap(large), "the next daemon to remove the cap")
    assert crowding.use([small, large], 8)[0] < 0.3
    assert (has_cap(large), "held_back" in real.problems(node)) == (False, False)

    real.reload(node, CONFIG)
    crowding.wait_held(large)
    node.restart(node.runtime.name)
    real.wait_ready(cluster)
    crowding.wait_held(large)
    large.assert_untouched()
    large = real.restart_container(cluster, large)
    crowding.wait_held(large)

    node.stop_daemon()
    assert crowding.cap(large) is None


def test_a_budget_is_a_floor_and_leaves_the_least_share(cluster, node):
    small, large = crowd(cluster, limits={BUDGET_RESOURCE: 75})
    crowding.wait_held(large)
    assert crowding.use([small, large], 8) == pytest.approx([0.75, 0.25], abs=0.075)
    cluster.delete_pods()

    # Four CPUs against one would leave the small pod a fifth, so its weight is lowered further.
    full = crowding.tenant("full", 16, cpu=4, limits={BUDGET_RESOURCE: 100})
    small, full = real.run_pods(cluster, crowding.tenant("small", 1), full)
    node.write(small.cgroup.parent / "cpu.weight", "1")
    wait_for(lambda: 0 < (crowding.cap(full) or 0) < 1, "the budget to give way", 60)
    assert crowding.use([small, full], 8)[0] >= 0.035
    cluster.delete_pods("small")
    wait_for(lambda: crowding.cap(full) == 1, "the whole budget")


def test_with_an_old_runc_the_crowding_is_told_and_nobody_is_capped(cluster, node):
    with old_runc(cluster):
        real.start_daemon(cluster)
        _, large = crowd(cluster)
        told = wait_for(lambda: real.problems(node).get("crowds_pool"), "the report", 60)
        assert told.startswith("default/large/app: it crowds pool")
        assert "runc 1.2 or later" in told
        assert not has_cap(large)
        cluster.delete_pods("small")
        wait_for(lambda: "crowds_pool" not in real.problems(node), "the report to clear")
        cluster.delete_pods()


def test_threads_that_may_run_on_exclusive_cpus_are_never_held_back(cluster, node):
    command = ["/bin/threads", *["loose:any:spin"] * 16]
    manual = {"nodeplugin.io/threads": "manual"}
    large = pod("large", container(command=command), annotations=manual)
    small, large = real.run_pods(cluster, crowding.tenant("small", 1), large)
    node.write(small.cgroup.parent / "cpu.weight", "1")
    told = wait_for(lambda: real.problems(node).get("crowds_pool"), "the report", 60)
    assert "may run on its exclusive CPUs too" in told
    assert not has_cap(large)


def test_a_container_with_cgroups_of_its_own_keeps_them_usable(cluster, node):
    [large] = real.run_pods(cluster, crowding.tenant("large", 16, cpu=4))
    node.run("mkdir", own := large.cgroup / "own")
    real.run_pods(cluster, crowding.tenant("small", 1))
    told = wait_for(lambda: real.problems(node).get("crowds_pool"), "the report", 60)
    assert "cgroups of its own" in told
    assert node.read(own / "cgroup.type").strip() == "domain"
