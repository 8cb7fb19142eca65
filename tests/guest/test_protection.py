"""Guard and budget on cgroup v2, under the systemd driver."""

import pytest

from nodeplugin.cpuset import CpuSet
from testbed import container, pod, wait_for
from tests import protection, real

TESTPMD = (
    "exec dpdk-testpmd --no-huge -m 128 --no-pci --vdev net_null0 -l $EXCLUSIVE_CPUS -- "
    "--total-num-mbufs 2048 --auto-start --stats-period 2"
)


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


def test_unmodified_testpmd_keeps_its_lcores_under_the_guard(cluster):
    image = cluster.node.load_dpdk_image()
    spec = container(
        cpu="2", command=["sh", "-c", TESTPMD], image=image, limits={"memory": "512Mi"}
    )
    annotations = {"nodeplugin.io/guard": "true"}
    [app] = real.run_pods(cluster, pod("testpmd", spec, annotations=annotations))
    wait_for(lambda: cluster.logs("testpmd").count("Rx-pps") >= 2, "testpmd to forward", 180)
    masks, (main, worker) = app.masks(), app.exclusive()
    assert masks.pop("dpdk-testpmd") == CpuSet.of([main])
    assert masks.pop(next(name for name in masks if "worker" in name)) == CpuSet.of([worker])
    assert set(masks.values()) == {app.shared()}
    assert app.throttled() == [0, 0]
