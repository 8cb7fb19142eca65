"""Budgets on cgroup v2 with a runc that cannot bear their cap."""

import contextlib

import pytest

from nodeplugin.host.cgroups import CAP_NAME
from nodeplugin.names import BUDGET_RESOURCE
from testbed import container, pod, wait_for
from testbed.guest import image
from tests import real
from tests.machines import TWO_POOLS
from tests.reports import findings, report

BUDGETED = container(command=["/bin/threads", "plain:any:idle"], limits={BUDGET_RESOURCE: 20})


@pytest.fixture(autouse=True)
def _daemon(cluster):
    with real.tidy(cluster):
        real.start_daemon(cluster, TWO_POOLS)
        yield


def warns_of_runc(node):
    return "runc-loses-budgeted" in findings(report(node, "doctor"))


@contextlib.contextmanager
def old_runc(cluster):
    """Uncover Debian's runc 1.1, and stop the daemon, which would not notice that."""
    node, runc = cluster.node, f"{image.PROGRAMS}/runc"
    node.run("mv", runc, f"{runc}.new")
    node.stop_daemon()
    try:
        yield
    finally:
        node.run("mv", f"{runc}.new", runc)


def test_a_budget_waits_for_a_runc_that_can_bear_its_cap(cluster):
    with old_runc(cluster):
        real.start_daemon(cluster)
        cluster.create(pod("budgeted", BUDGETED))
        assert "use runc 1.2 or later" in real.wait_event(cluster, "budgeted", "with runc 1.1")
    app = real.Running(cluster, "budgeted")
    wait_for(lambda: app.thread_cgroups().get("plain") == CAP_NAME, "the cap")
    assert not warns_of_runc(cluster.node)

    cluster.node.stop_daemon()
    cluster.node.restart(cluster.node.runtime.name)
    real.start_daemon(cluster)
    assert [each["id"] for each in real.status(cluster.node)["containers"]] == [app.id]
    assert app.thread_cgroups()["plain"] == CAP_NAME


def test_a_pod_that_has_a_budget_already_goes_on_restarting_with_an_old_runc(cluster):
    """Making a cap can race the container's end. Holding up the shim makes that certain."""
    node = cluster.node
    [app] = real.run_pods(cluster, pod("racer", BUDGETED))
    with old_runc(cluster):
        node.sh(f"""
            shim=$(ps -o ppid= -p {app.pid}); kill -STOP $shim; kill -KILL {app.pid}
            while [ -d {app.cgroup} ]; do sleep 0.1; done
            mkdir -p {app.cgroup}/{CAP_NAME}; echo threaded >{app.cgroup}/{CAP_NAME}/cgroup.type
            kill -CONT $shim""")
        refusal = f"{app.id}.scope/{CAP_NAME}/cgroup.procs: operation not supported"
        wait_for(lambda: refusal in node.log("containerd"), "runc 1.1 to trip over the cap")
        real.start_daemon(cluster)
        wait_for(lambda: real.container_state(cluster, "racer")["restartCount"], "the restart")
        assert node.run("test", "-e", app.cgroup, check=False).returncode
        assert real.Running(cluster, "racer").shared()
        assert warns_of_runc(node)
        cluster.delete_pods()
