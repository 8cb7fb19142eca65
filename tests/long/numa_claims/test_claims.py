"""DRA claims in the guest, on Kubernetes 1.34 and under the systemd unit."""

import signal

import pytest

from nodeplugin.cpuset import CpuSet
from testbed import fixtures, wait_for
from testbed.shell import CHECKOUT
from tests import claims, real, service
from tests.claims import claim_pod, claim_template, wait_seats

CONFIG = {
    "pools": [
        {"name": "numa0", "cpus": "2-3", "maxContainers": 2},
        {"name": "numa1", "cpus": "10-11", "maxContainers": 2},
    ]
}
DROP_INS = "/etc/systemd/system/nodeplugin.service.d"


@pytest.fixture(scope="module")
def cluster():
    objects = claims.CLASS, claim_template("pool"), claim_template("far", "numa1")
    with fixtures.only_cluster("1.34", guest=True) as running, claims.applied(running, *objects):
        node = running.node
        node.write(f"{DROP_INS}/cdi.conf", (CHECKOUT / "systemd/cdi.conf").read_text())
        flags = " ".join(claims.FLAGS)
        node.write(f"{DROP_INS}/flags.conf", f'[Service]\nEnvironment="NODEPLUGIN_FLAGS={flags}"\n')
        with service.installed(running, CONFIG, "--unit-only"):
            yield running
            running.delete_pods()  # pods with claims cannot end without the driver


def near_pool(app):
    return "numa0" if app.exclusive() <= CpuSet.parse("0-7") else "numa1"


def seat_pool(cluster, app):
    name = cluster.pod(app.pod)["status"]["resourceClaimStatuses"][0]["resourceClaimName"]
    claim = cluster.api.get(f"{claims.API}/namespaces/default/resourceclaims/{name}")
    return claim["status"]["allocation"]["devices"]["results"][0]["pool"].partition("/")[2]


def test_floating_claims_get_the_pool_beside_them_and_the_seats_follow(cluster):
    wait_seats(cluster, numa0=2, numa1=2)
    # Both pods get seats of one pool, and each fills a NUMA node of its own.
    real.control(cluster.node, "cordon", pool="numa1")
    wait_seats(cluster, numa0=2, numa1=0)
    cluster.node.signal_service("kubelet", signal.SIGSTOP)
    for name in "ab":
        cluster.create(claim_pod(name, cpu="4"))
        wait_for(lambda name=name: cluster.pod(name)["spec"].get("nodeName"), "its seat")
    real.control(cluster.node, "uncordon", pool="numa1")
    cluster.node.signal_service("kubelet", signal.SIGCONT)
    apps = [real.Running(cluster, name) for name in "ab"]
    assert [seat_pool(cluster, app) for app in apps] == ["numa0", "numa0"]
    assert [app.file("pool") for app in apps] == [near_pool(app) for app in apps]
    assert {near_pool(app) for app in apps} == {"numa0", "numa1"}
    wait_seats(cluster, numa0=3, numa1=1)
    cluster.delete_pods()
    wait_seats(cluster, numa0=2, numa1=2)


def test_a_bare_pod_with_a_pinned_claim_gets_its_pool_and_survives_a_power_cut(cluster):
    [app] = real.run_pods(cluster, claim_pod("du", "far"))
    assert (near_pool(app), str(app.shared())) == ("numa0", "10-11")
    cluster.node.run("sync")
    cluster.node.power_cut()
    again = real.after_a_reboot(cluster, app)
    assert (str(again.shared()), again.file("pool")) == ("10-11", "numa1")
    assert [problem["kind"] for problem in real.status(cluster.node)["problems"]] == ["far_pool"]


def test_pods_that_share_a_claim_take_one_seat_and_one_pool(cluster):
    cluster.delete_pods()
    spec = claim_template("cell")["spec"]["spec"]
    cell = {"apiVersion": claims.VERSION, "kind": "ResourceClaim", "metadata": {"name": "cell"}}
    pods = [claim_pod(name, cpu="4") for name in "ab"]  # each fills a NUMA node
    for each in pods:
        each["spec"]["resourceClaims"] = [{"name": "pool", "resourceClaimName": "cell"}]
    with claims.applied(cluster, cell | {"spec": spec}):
        apps = real.run_pods(cluster, *pods)
        try:
            assert {near_pool(app) for app in apps} == {"numa0", "numa1"}
            assert len({app.file("pool") for app in apps}) == 1
            assert [app.file("exclusive") for app in apps] == [str(a.exclusive()) for a in apps]
            assert len(cluster.node.sh("ls /run/nodeplugin/prepared").split()) == 1
        finally:
            cluster.delete_pods()
