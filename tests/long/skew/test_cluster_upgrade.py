"""An upgrade to Kubernetes 1.36, played on 1.34 with its feature gates. CPU 0 is the pool."""

import json
import time

import pytest

from nodeplugin.apiserver.claims import API
from nodeplugin.names import BUDGET_RESOURCE
from testbed import container, fixtures, pod, wait_for
from testbed.namespace import KUBECONFIG
from tests import claims, real
from tests.claims import claim_pod

FLAVOUR = "1.34-gates"
EIGHT_SEATS = {"pools": [{"name": "only", "cpus": "0", "maxContainers": 8}]}

pytestmark = pytest.mark.usefixtures("tidy")


@pytest.fixture(scope="module")
def cluster():
    objects = claims.CLASS, claims.claim_template("pool")
    with fixtures.only_cluster(FLAVOUR) as running, claims.applied(running, *objects):
        yield running


@pytest.fixture
def older_scheduler(cluster, tmp_path):
    """Run a second scheduler, which has no feature gates, and yield its name."""
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(KUBECONFIG)},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": "older"}],
    }
    (file := tmp_path / "scheduler.json").write_text(json.dumps(config))
    process = cluster.spawn(["kube-scheduler", f"--config={file}", "--secure-port=0"])
    yield "older"
    process.kill()


def seat_of(cluster, name):
    """Wait until the pod is bound, and return its device and whether it has only a share of it."""
    wait_for(lambda: cluster.pod(name)["spec"].get("nodeName"), f"a seat for {name}", 90)
    claim = cluster.pod(name)["status"]["resourceClaimStatuses"][0]["resourceClaimName"]
    found = cluster.api.get(f"{API}/namespaces/default/resourceclaims/{claim}")
    [result] = found["status"]["allocation"]["devices"]["results"]
    return result["device"], "shareID" in result


def test_a_claim_from_an_older_scheduler_leaves_the_other_seats_usable(cluster, older_scheduler):
    claims.start_daemon(cluster, EIGHT_SEATS)
    early = claim_pod("early")
    early["spec"]["schedulerName"] = older_scheduler
    real.run_pods(cluster, early)
    assert seat_of(cluster, "early") == ("seats", False)
    for name in ("second", "third"):
        cluster.create(claim_pod(name, cpu=None))  # so that only a seat could be lacking
        assert seat_of(cluster, name) == ("seats-1", True)


def test_a_kubelet_that_asks_for_the_devices_health_logs_no_error(cluster):
    node = cluster.node
    node.configure_kubelet({"logging": {"verbosity": 2}})
    try:
        claims.start_daemon(cluster, EIGHT_SEATS)
        wait_for(lambda: "started WatchResources" in node.log("kubelet"), "the health stream")
        real.run_pods(cluster, claim_pod("du"))
        assert "Error receiving from WatchResources" not in node.log("kubelet")
    finally:
        cluster.delete_pods()
        node.configure_kubelet({})


def test_a_budget_outside_a_claim_lists_each_percent_in_the_pods_status(cluster):
    def measure(manifest):
        """Return how many devices the status lists, and how often it changes in ten syncs."""
        real.run_pods(cluster, manifest)
        time.sleep(3)
        versions = set()
        for _ in range(50):
            versions.add(cluster.pod("du")["metadata"]["resourceVersion"])
            time.sleep(0.2)
        listed = real.container_state(cluster, "du").get("allocatedResourcesStatus", ())
        cluster.delete_pods("du")
        return sum(len(each.get("resources", ())) for each in listed), len(versions) - 1

    cluster.node.configure_kubelet({"syncFrequency": "1s"})
    try:
        claims.start_daemon(cluster, EIGHT_SEATS)
        outside = measure(pod("du", container(limits={BUDGET_RESOURCE: 80})))
        with claims.applied(cluster, claims.claim_template("budgeted", percent=80)):
            inside = measure(claim_pod("du", "budgeted"))
        print("devices and writes, outside a claim and inside:", outside, inside)
        assert (outside[0], inside[0] <= 1, inside[1]) == (81, True, 0)
    finally:
        cluster.delete_pods()
        cluster.node.configure_kubelet({})
