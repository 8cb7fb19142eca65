"""The chart with a pool and no other value, on a fresh node with the gates that 1.36 has on."""

import json
import re

import pytest

from nodeplugin import names
from testbed import RESOURCE, ClusterError, container, pod, wait_for
from testbed.api import NODE_NAME
from tests import fleet, real, releases
from tests.real import Running

POOL = "config.sharedCpus=0"
WORKLOAD = ["/bin/threads", "poller:exclusive:tick", "chores:shared:tick"]

pytestmark = pytest.mark.parametrize("cluster", ["1.34-gates"], indirect=True)


def wake_the_scheduler(cluster):
    """A later scheduler tries again when a class appears. That of 1.34 needs a pod to end."""
    cluster.create(pod("passer", container(cpu=None, mixed=False), nodeName="another-node"))
    cluster.kubectl("delete", "pod/passer", "--force", "--grace-period=0")


def test_a_pod_from_before_the_install_runs_through_dra_and_holds_up_an_uninstall(cluster):
    real.forget_tickets(cluster)
    cluster.kubectl("delete", "deviceclass", names.RESOURCE_CLASS, "--ignore-not-found")
    cluster.create(pod("du", container(command=WORKLOAD)))
    real.wait_event(cluster, "du", "0/1 nodes are available")
    with releases.daemonset(cluster, POOL) as release:
        wake_the_scheduler(cluster)
        app = Running(cluster, "du")
        status = real.status(cluster.node)
        assert (str(app.shared()), status["way"]["servedAs"]) == ("0", "dra")
        assert status["problems"] == []
        assert RESOURCE not in cluster.api.get(f"/api/v1/nodes/{NODE_NAME}")["status"]["capacity"]
        reports = f"/apis/{names.FLEET_API}/sharedcpunodes/{NODE_NAME}"
        wait_for(
            lambda: cluster.api.get(reports).get("status", {}).get("containerCount"), "a report"
        )

        with release.without_daemon_pod():
            real.restart_kubelet(app)
            app.assert_untouched()
            assert (str(app.shared()), str(app.cpus_seen("chores"))) == ("0", "0")
            cluster.node.sh(f"kill -9 {app.pid}")
            real.wait_event(cluster, "du", "nodeplugin")
            assert "running" not in real.container_state(cluster, "du")["state"]
        real.nudge(cluster, "du")
        assert str(Running(cluster, "du").shared()) == "0"
        assert real.container_state(cluster, "du")["restartCount"] == 1

        with pytest.raises(ClusterError, match="pre-delete"):
            release.helm("uninstall")
        logs = ("logs", "-n", releases.NAMESPACE, "job/nodeplugin-pre-delete")
        assert f"pod default/du on {NODE_NAME}" in cluster.kubectl(*logs)
        cluster.delete_pods("du")
        release.helm("uninstall")
        wait_for(lambda: not release.pods(), "the daemon to go")
        # The seats outlast the daemon by 30 s, so this pod may still be bound to the node.
        cluster.create(pod("later"))
        held = "nodes are available|Failed to prepare dynamic resources"
        wait_for(lambda: re.search(held, str(cluster.events("later"))), "it to be held")
        assert cluster.pod("later")["status"]["phase"] == "Pending"
        cluster.kubectl("delete", "pod/later", "--timeout=60s")


def test_an_operator_measures_a_pod_through_kubectl_and_a_viewer_is_told_the_role(cluster):
    with releases.daemonset(cluster, POOL), fleet.users(cluster) as (viewer, operator):
        [app] = real.run_pods(cluster, pod("du", container(command=WORKLOAD)))
        app.wait_threads("poller", "chores")
        fleet.assert_measures(cluster, operator, NODE_NAME, "du")
        code, said = viewer.run("top")
        assert (code, "takes the role nodeplugin-operator" in said) == (1, True), said
        cluster.delete_pods("du")


def test_releases_side_by_side_install_and_upgrade(cluster):
    elsewhere = "nodeSelector.kind=upf"
    with (
        releases.daemonset(cluster, POOL) as first,
        releases.installed(cluster, "upf", POOL, elsewhere) as second,
    ):
        for release in (second, first):
            release.upgrade("config.maxContainers=9")
        second.uninstall()
        assert names.RESOURCE_CLASS in cluster.kubectl("get", "deviceclasses")


def test_a_pod_with_a_node_name_is_warned_of_and_not_refused(cluster):
    manifest = json.dumps(pod("bound", nodeName="another-node"))

    def warned():
        argv = ["kubectl", "create", "--dry-run=server", "-f", "-"]
        return "would start without its pool" in cluster.run(argv, stdin=manifest).stderr

    with releases.daemonset(cluster, POOL):
        wait_for(warned, "the policy's warning")
