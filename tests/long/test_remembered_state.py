"""Cordons and sticky pools through a power cut, which loses all that was not synced."""

from testbed import pod
from tests import real

CONFIG = {"pools": [{"name": name, "cpus": cpu} for cpu, name in enumerate("abc", 1)]}


def test_a_cordon_and_a_sticky_pool_outlast_a_power_cut(cluster):
    node = cluster.node
    with real.tidy(cluster):
        real.start_daemon(cluster, CONFIG)
        real.control(node, "cordon", pool="a")
        assert real.run_pods(cluster, pod("sticky"))[0].file("pool") == "b"
        cluster.delete_pods()
        node.run("sync", "--file-system", "/var/lib/kubelet")
        real.control(node, "uncordon", pool="a")
        real.control(node, "cordon", pool="c")

        node.power_cut()
        real.start_daemon(cluster, CONFIG)
        assert [pool["name"] for pool in real.status(node)["pools"] if pool["cordoned"]] == ["c"]
        # With no history the pod would get pool a, which is first by name.
        assert real.run_pods(cluster, pod("sticky"))[0].file("pool") == "b"
