"""A fleet of one node in the guest, under the chart and under the unit."""

import contextlib
import json

import pytest

from nodeplugin.cpuset import CpuSet
from testbed import certificates, container, control_plane, pod, wait_for
from testbed.api import NODE_NAME
from testbed.workspace import WORK
from tests import fleet, real, releases, service
from tests.fleet import conditions, policy, reported
from tests.machines import UNALLOCATED
from tools import chart

GENERIC = {"sharedCpus": "auto", "systemCores": 2, "splitBy": "numa", "onChange": "move"}
PINNED = ["/bin/threads", "poller:exclusive:tick", "chores:shared:tick"]
DROP_IN = "/etc/systemd/system/nodeplugin.service.d/fleet.conf"


@contextlib.contextmanager
def under_the_daemonset(cluster):
    with real.tidy(cluster), releases.installed(cluster, "nodeplugin", *fleet.VALUES) as release:
        release.wait_ready()
        yield
    fleet.remove_resources(cluster)


@contextlib.contextmanager
def under_the_unit(cluster):
    files = [f"-f={chart.RENDERED / name}" for name in ("crds.yaml", "fleet-systemd.yaml")]
    cluster.kubectl("create", "namespace", "nodeplugin")
    cluster.kubectl("apply", *files)
    pair = WORK / "fleet.crt", WORK / "fleet.key"
    certificates.issue_client(f"CN=nodeplugin:node:{NODE_NAME},O=nodeplugin:nodes", *pair)
    cluster.node.write("/etc/nodeplugin/kubeconfig", control_plane.kubeconfig(*pair))
    flags = "--policy --kubeconfig=/etc/nodeplugin/kubeconfig"
    cluster.node.write(DROP_IN, f'[Service]\nEnvironment="NODEPLUGIN_FLAGS={flags}"\n')
    with service.installed(cluster, {"sharedCpus": "2"}, "--unit-only"):
        yield
    cluster.node.run("rm", "-r", DROP_IN.rpartition("/")[0])
    cluster.kubectl("delete", *files)


@pytest.mark.parametrize("way", [under_the_unit, under_the_daemonset])
def test_a_policy_moves_a_pod_and_a_rebalance_brings_it_home(cluster, way):
    with way(cluster), fleet.users(cluster) as (_, operator):

        def roll_out(config):
            operator.apply(policy("all", config))
            wait_for(lambda: reported(cluster).get("version"), "the first report")
            code, said = operator.run("rollout", "all")
            assert code == 0, said

        def assert_on(cpus):
            pool = CpuSet.parse(cpus)
            assert (app.shared(), app.file("shared")) == (pool, cpus)
            assert (app.masks()["poller"], app.masks()["chores"]) == (app.exclusive(), pool)

        roll_out(GENERIC)
        assert [pool["cpus"] for pool in reported(cluster)["pools"]] == ["2-3", "10-11"]
        real.wait_ready(cluster)
        [app] = real.run_pods(cluster, pod("du", container(cpu="2", command=PINNED)))
        app.wait_threads("poller", "chores")
        assert_on("2-3")
        fleet.assert_measures(cluster, operator, NODE_NAME, "du")
        roll_out({"sharedCpus": "3,11", "splitBy": "numa", "onChange": "move"})
        assert_on("3")
        assert operator.run("drain", "numa0", NODE_NAME)[0] == 0
        assert_on("11")
        operator.run("uncordon", "numa0", NODE_NAME)
        assert "rebalance moves it" in operator.run("status")[1]
        assert operator.run("rebalance")[0] == 0
        assert_on("3")
        roll_out(UNALLOCATED | {"onChange": "move"})
        assert_on("6-7")
        roll_out(GENERIC)
        assert_on("2-3")
        assert app.cpus_seen("poller") <= app.exclusive()
        assert not app.cpus_seen("chores") & app.exclusive()
        app.assert_untouched()
        told = ["SharedCpusGranted", *["SharedCpusMoved"] * 5]
        wait_for(
            lambda: [reason for reason, _ in fleet.events(cluster, "du")] == told, "its Events"
        )
        wait_for(lambda: conditions(reported(cluster))["Healthy"] != "NotChecked", "doctor", 240)
        assert conditions(reported(cluster))["Healthy"] == "NoErrors", json.dumps(reported(cluster))
        cluster.delete_pods("du")
