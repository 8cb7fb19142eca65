"""An unmodified DPDK program under the guard."""

import pytest

from nodeplugin.cpuset import CpuSet
from testbed import container, pod, wait_for
from tests import real
from tests.machines import TWO_POOLS

TESTPMD = (
    "exec dpdk-testpmd --no-huge -m 128 --no-pci --vdev net_null0 -l $EXCLUSIVE_CPUS -- "
    "--total-num-mbufs 2048 --auto-start --stats-period 2"
)


@pytest.fixture(autouse=True)
def _daemon(cluster):
    with real.tidy(cluster):
        real.start_daemon(cluster, TWO_POOLS)
        yield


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
