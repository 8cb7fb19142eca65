"""Short runs of the soak, and a limit of containerd that the soak has to allow for."""

import pytest

from testbed import container, pod, wait_for
from tests import real
from tests.soak.limits import has_second_shim
from tests.soak.run import soak


def test_a_short_run_of_faults_breaks_no_promise(cluster):
    outcome = soak(cluster, count=8, seed=cluster.flavour)
    assert (outcome.faults.total(), outcome.violations) == (8, [])


@pytest.mark.parametrize("cluster", ["1.34-1.7", "crio"], indirect=True)
def test_nor_does_one_with_claims(cluster):
    outcome = soak(cluster, count=8, seed=1, with_claims=True)
    assert (outcome.faults.total(), outcome.violations) == (8, [])


@pytest.mark.parametrize("cluster", ["1.32"], indirect=True)
def test_with_no_daemon_at_all_containerd_replaces_a_pod_that_has_a_second_shim(cluster):
    node = cluster.node
    with real.tidy(cluster):
        [first] = real.run_pods(cluster, pod("plain", container(cpu=None, mixed=False)))
        assert not has_second_shim(first)
        address = node.read(node.runtime.pid_file(first.id).replace("init.pid", "address"))
        node.run("rm", address.removeprefix("unix://"))  # as containerd does after a slow dial
        second = real.restart_container(cluster, first)
        assert has_second_shim(second)
        node.restart(node.runtime.name)
        real.wait_event(cluster, "plain", "Pod sandbox changed")
        wait_for(lambda: node.run("kill", "-0", str(second.pid), check=False).returncode, "its end")
