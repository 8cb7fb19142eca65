"""Guard and budget on cgroup v2, under the systemd driver."""

import pytest

from nodeplugin.host.cgroups import CAP_NAME
from nodeplugin.names import BUDGET_RESOURCE
from testbed import container, pod, wait_for
from testbed.guest import image
from testbed.supplies import conda
from tests import protection, real
from tests.machines import TWO_POOLS
from tests.reports import findings, report
from tests.standins.preludes import IMPORT_SET_UNIT_QUOTA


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


def test_a_cap_that_outlives_its_container_does_not_keep_it_from_restarting(cluster):
    """Making a cap can race the container's end. Holding up the shim makes that certain."""
    node = cluster.node
    [app] = real.run_pods(cluster, pod("racer", container(limits={BUDGET_RESOURCE: 20})))
    assert warns_of_runc(node) == real.has_old_runc(cluster)
    node.stop_daemon()
    node.sh(f"""
        shim=$(ps -o ppid= -p {app.pid}); kill -STOP $shim; kill -KILL {app.pid}
        while [ -d {app.cgroup} ]; do sleep 0.1; done
        mkdir -p {app.cgroup}/{CAP_NAME}; echo threaded >{app.cgroup}/{CAP_NAME}/cgroup.type
        kill -CONT $shim""")
    if real.has_old_runc(cluster):
        refusal = f"{app.id}.scope/{CAP_NAME}/cgroup.procs: operation not supported"
        wait_for(lambda: refusal in node.log("containerd"), "runc 1.1 to trip over the cap")
    real.start_daemon(cluster)
    wait_for(lambda: real.container_state(cluster, "racer")["restartCount"], "the restart")
    assert node.run("test", "-e", app.cgroup, check=False).returncode


def test_with_a_newer_runc_a_cap_outlasts_a_runtime_restart_without_the_daemon(cluster):
    node = cluster.node
    if real.has_old_runc(cluster):
        node.copy_in(conda.tools(), [conda.tools() / "runc"], image.PROGRAMS)
    try:
        spec = container(command=["/bin/threads", "plain:any:idle"], limits={BUDGET_RESOURCE: 20})
        [app] = real.run_pods(cluster, pod("budgeted", spec))
        wait_for(lambda: app.thread_cgroups().get("plain") == CAP_NAME, "the cap")
        assert not warns_of_runc(node)
        node.stop_daemon()
        node.restart(node.runtime.name)
        real.start_daemon(cluster)
        assert [each["id"] for each in real.status(node)["containers"]] == [app.id]
        assert app.thread_cgroups()["plain"] == CAP_NAME
        cluster.delete_pods()
    finally:
        if real.has_old_runc(cluster):
            node.run("rm", f"{image.PROGRAMS}/runc")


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
