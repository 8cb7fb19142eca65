"""The examples that need several pools."""

import pytest

from testbed import node_config, wait_for
from testbed.api import NODE_NAME
from testbed.namespace import KUBECONFIG
from tests import examples, fleet, real
from tests.machines import TWO_POOLS
from tools import chart

pytestmark = pytest.mark.usefixtures("tidy")


def test_a_program_follows_a_move_by_itself(cluster):
    real.start_daemon(cluster, TWO_POOLS)
    with examples.applied(cluster, "follow-a-move"):
        app = real.Running(cluster, "follower")
        wait_for(lambda: cluster.logs("follower"), "its first line")
        cluster.node.nodeplugin("drain", app.file("pool"))
        said = [line.rpartition(" ")[2] for line in cluster.logs("follower").splitlines()]
        assert said == ["2-3", "10-11"]


def test_a_group_shares_the_pool_near_its_nic(cluster):
    real.start_daemon(cluster, TWO_POOLS)
    with examples.applied(cluster, "group-near-nic"):
        wait_for(lambda: len(cluster.pod_names()) == 2, "its pods")
        members = [real.Running(cluster, name) for name in cluster.pod_names()]
        assert [(each.file("pool"), max(each.exclusive()) < 8) for each in members] == [
            ("numa1", True)
        ] * 2


def test_a_label_makes_a_node_the_canary(cluster):
    def wait_policy(name):
        wait_for(lambda: fleet.reported(cluster).get("config", {}).get("name") == name, name, 120)
        return {pool["maxContainers"] for pool in fleet.reported(cluster)["pools"]}

    credentials = f"{node_config.DIRECTORY}/administrator"
    cluster.node.write(credentials, KUBECONFIG.read_text())
    cluster.kubectl("apply", "-f", str(chart.RENDERED / "crds.yaml"))
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    try:
        with examples.applied(cluster, "policies"):
            cluster.node.start_daemon(
                "--policy", "--namespace=default", f"--kubeconfig={credentials}"
            )
            assert wait_policy("everywhere") == {256}
            cluster.kubectl("label", "node", NODE_NAME, "nodeplugin.io/canary=true")
            assert wait_policy("canary") == {32}
    finally:
        cluster.node.stop_daemon()
        cluster.kubectl("label", "node", NODE_NAME, "nodeplugin.io/canary-")
        cluster.kubectl("delete", "-f", str(chart.RENDERED / "crds.yaml"))
