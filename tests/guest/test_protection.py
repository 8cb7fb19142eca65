"""Guard and budget on cgroup v2, under the systemd driver."""

import contextlib

import pytest

from nodeplugin.host.cgroups import CAP_NAME
from nodeplugin.names import BUDGET_RESOURCE
from testbed import container, pod, wait_for
from testbed.guest import image
from tests import protection, real
from tests.machines import TWO_POOLS
from tests.reports import findings, report
from tests.standins.preludes import IMPORT_SET_UNIT_QUOTA

BUDGETED = container(command=["/bin/threads", "plain:any:idle"], limits={BUDGET_RESOURCE: 20})


@pytest.fixture(scope="module")
def _daemon(cluster):
    with real.tidy(cluster):
        real.start_daemon(cluster, TWO_POOLS)
        yield


@pytest.fixture(autouse=True)
def _no_pods_left(cluster, _daemon):
    yield
    cluster.delete_pods()


def warns_of_runc(node):
    return "runc-loses-budgeted" in findings(report(node, "doctor"))


def test_the_guard_moves_unpinned_threads_but_no_real_time_one(cluster):
    app = protection.check_guard(cluster)
    cluster.node.sh(f"chrt --fifo --pid 1 {app.pid}; taskset -pc 0-15 {app.pid}")

    def reported():
        return "real_time_thread" in [p["kind"] for p in real.status(cluster.node)["problems"]]

    wait_for(reported, "the real-time thread to be reported")
    assert app.masks()["threads"] == app.cpuset()


def test_a_budget_caps_the_pool_and_spares_the_poller(cluster):
    protection.check_budget(cluster)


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


def test_systemd_takes_a_quota_back_and_keeps_it_through_a_reload(cluster):
    node, unit = cluster.node, "nodeplugintest.slice"
    call = f"{IMPORT_SET_UNIT_QUOTA}set_unit_quota('{unit}', 150)"
    node.sync_code()
    node.run("systemctl", "start", unit)
    try:
        node.run(*node.python, "-c", call)
        node.run("systemctl", "daemon-reload")
        assert node.read(f"/sys/fs/cgroup/{unit}/cpu.max").split() == ["150000", "100000"]
    finally:
        node.sh(f"systemctl stop {unit}; systemctl revert {unit}")
