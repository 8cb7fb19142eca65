"""The real scheduler and the pools' seats. CPU 0 is the pool."""

import pytest

from nodeplugin import names
from nodeplugin.cpuset import CpuSet
from testbed import fake_node, fixtures, pod, wait_for
from tests import claims, real
from tests.claims import claim_pod, wait_seats
from tests.real import Running, run_pods

POOL = CpuSet.parse("0")
ONE_SEAT = {"pools": [{"name": "only", "cpus": "0", "maxContainers": 1}]}


@pytest.fixture(scope="module")
def cluster():
    objects = claims.CLASS, claims.claim_template("pool")
    with (
        fixtures.only_cluster("1.34") as running,
        claims.applied(running, *objects),
        real.tidy(running),
    ):
        yield running


def test_the_scheduler_binds_no_claim_to_a_node_whose_pools_are_closed(cluster):
    """The other node exists only as API objects, and has no seat until the test gives it one."""

    def give_other_node(*seats):
        pool = {"name": "other/only", "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": names.DRIVER, "nodeName": "other", "pool": pool, "devices": seats}
        manifest = {"apiVersion": claims.VERSION, "kind": "ResourceSlice", "spec": spec}
        cluster.create(manifest | {"metadata": {"name": "other"}})

    cluster.create(fake_node("other", {"cpu": "8", "memory": "8Gi", "pods": "100"}))
    try:
        claims.start_daemon(cluster, ONE_SEAT)
        real.control(cluster.node, "cordon", pool="only")
        wait_seats(cluster, only=0)
        cluster.create(claim_pod("first"))
        claims.assert_unbound(cluster, "first")
        real.control(cluster.node, "uncordon", pool="only")
        assert Running(cluster, "first").shared() == POOL
        cluster.delete_pods("first")

        run_pods(cluster, pod("ticket"))
        wait_seats(cluster, only=0)
        cluster.create(claim_pod("second", cpu=None))  # so that only a seat is lacking
        claims.assert_unbound(cluster, "second")
        give_other_node({"name": "seat-0"})
        assert wait_for(lambda: cluster.pod("second")["spec"].get("nodeName"), "a node") == "other"
    finally:
        cluster.kubectl("delete", "node/other", "resourceslice/other", "--ignore-not-found")
