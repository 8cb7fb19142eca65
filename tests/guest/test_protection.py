"""Guard and budget on cgroup v2, under the systemd driver."""

import pytest

from testbed import wait_for
from tests import protection, real


@pytest.fixture(scope="module")
def _daemon(cluster):
    with real.tidy(cluster):
        real.start_daemon(cluster, {"sharedCpus": "2-3,10-11", "splitBy": "numa"})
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
