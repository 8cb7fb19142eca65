"""Pools with no reservation, on a kubelet that reserves CPU 0 alone."""

from contextlib import contextmanager

from nodeplugin.cpuset import CpuSet
from testbed import container, pod, wait_for
from tests import borrowers, real, releases
from tests.machines import UNALLOCATED
from tests.reports import findings, report

RESERVED = CpuSet.parse("0")
FREE = 13  # beside the reserved CPU and two borrowers


def test_helm_alone_gives_a_verified_pod(cluster):
    node = cluster.node
    [before] = real.run_pods(cluster, pod("before", container(cpu="2", mixed=False)))
    assert "sharedCpus: unallocated" in " ".join(report(node, "doctor")["notes"])
    assert "sharedCpus: unallocated" in " ".join(report(node, "plan")["notes"])
    with releases.daemonset(cluster, "config.sharedCpus=unallocated"):
        [app] = real.run_pods(cluster, pod("du"))
        assert str(app.shared()) == app.file("shared") == "14-15"
        before.assert_untouched()

        def errors(command):
            return findings(report(node, command), "error")

        wait_for(lambda: not errors("verify"), "the kubelet to narrow other pods", 90)
        assert errors("doctor") == {}
        cluster.delete_pods("du", "before")


@contextmanager
def no_fault(cluster):
    yield


@contextmanager
def without_daemon(cluster):
    real.kill_daemon(cluster)
    yield
    real.start_daemon(cluster)


@contextmanager
def without_keeper(cluster):
    borrowers.end_keeper(cluster.node)
    yield
    real.start_keeper(cluster.node)


@contextmanager
def new_kubelet(cluster):
    cluster.node.restart("kubelet")
    yield


@contextmanager
def new_runtime(cluster):
    cluster.node.restart("containerd")
    real.wait_ready(cluster)
    yield


@contextmanager
def new_kubelet_without_daemon(cluster):
    with without_daemon(cluster):
        yield
        real.restart_kubelet(real.Running(cluster, "a"))


def test_the_node_is_filled_and_emptied_and_no_owner_starts_on_a_borrowed_core(cluster):
    node = cluster.node
    faults = [no_fault, without_daemon, without_keeper, new_kubelet, new_runtime]
    faults += [new_kubelet_without_daemon, without_keeper, no_fault]
    assert len(faults) * FREE >= 100
    with real.tidy(cluster):
        real.start_daemon(cluster, UNALLOCATED)
        real.start_keeper(node)
        manifests = borrowers.borrower("a", "numa0"), borrowers.borrower("b", "numa1")
        apps = real.run_pods(cluster, *manifests)
        for number, fault in enumerate(faults):
            borrowers.wait_on_their_pools(apps)
            owners = borrowers.owners(f"owners{number}", [1] * FREE, apps)
            with fault(cluster):
                borrowers.assert_alone_from_the_start(cluster, owners, apps, RESERVED)
            assert [app.shared() for app in apps] == [RESERVED] * 2, fault
            assert (borrowers.places(node), apps[0].file("shared")) == (["reserved"] * 2, "0")
            cluster.delete_pods(f"owners{number}")
            wait_for(
                lambda: (
                    borrowers.places(node) == ["home"] * 2
                    and all(len(app.shared()) == 2 for app in apps)
                ),
                "the pools to come home",
                120,
            )
            borrowers.assert_no_thread_strayed(apps)
            assert real.problems(node) == {}
        borrowers.end_keeper(node)
