"""Guard and budget on cgroup v2, under the systemd driver."""

import pytest

from testbed import wait_for
from tests import protection, real
from tests.machines import TWO_POOLS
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


def test_the_guard_moves_unpinned_threads_but_no_real_time_one(cluster):
    app = protection.check_guard(cluster)
    cluster.node.sh(f"chrt --fifo --pid 1 {app.pid}; taskset -pc 0-15 {app.pid}")

    def reported():
        return "real_time_thread" in [p["kind"] for p in real.status(cluster.node)["problems"]]

    wait_for(reported, "the real-time thread to be reported")
    assert app.masks()["threads"] == app.cpuset()


def test_a_budget_caps_the_pool_and_spares_the_poller(cluster):
    protection.check_budget(cluster)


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
