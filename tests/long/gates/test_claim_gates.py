"""What DRA's feature gates add, with the chart and the real scheduler. CPU 0 is the pool."""

import json
import shlex

import pytest

from nodeplugin import names
from nodeplugin.host.cgroups import CAP_NAME
from testbed import RESOURCE, ApiError, container, fixtures, pod, wait_for
from testbed.api import NODE_NAME
from testbed.shell import CHECKOUT
from tests import claims, real, releases
from tests.claims import claim_pod, claim_template
from tests.real import Running, run_pods

VALUES = "config.sharedCpus=0", "dra.enabled=true", "dra.resource="
WORKLOAD = ["/bin/threads", "poller:exclusive:tick", "chores:shared:tick"]


@pytest.fixture(scope="module")
def cluster():
    with fixtures.only_cluster("1.34-gates") as running:
        yield running


def test_the_scheduler_counts_a_claims_budget_and_the_node_enforces_it(cluster):
    templates = [claim_template(f"percent-{amount}", percent=amount) for amount in (60, 41, 40)]
    with releases.daemonset(cluster, *VALUES), claims.applied(cluster, *templates):
        [app] = run_pods(cluster, claim_pod("du", "percent-60", command=WORKLOAD))
        wait_for(lambda: app.thread_cgroups().get("chores") == CAP_NAME, "the cap")
        limit = "cpu.cfs_quota_us" if app.v1 else "cpu.max"
        assert cluster.node.read(app.cgroup / CAP_NAME / limit).split()[0] == "60000"
        [device] = claims.devices(cluster)["default"]
        assert claims.capacity(device) == {"seats": "256", "percent": "100"}

        # These pods ask for no CPU, so that only the budget can be lacking.
        cluster.create(claim_pod("greedy", "percent-41", cpu=None))
        claims.assert_unbound(cluster, "greedy")
        cluster.create(claim_pod("modest", "percent-40", cpu=None))
        wait_for(lambda: cluster.pod("modest")["spec"].get("nodeName"), "its seat")
        cluster.delete_pods("du")
        wait_for(lambda: cluster.pod("greedy")["spec"].get("nodeName"), "the freed budget")
        cluster.delete_pods("greedy", "modest")


def test_an_unchanged_manifest_is_served_through_dra_and_never_both_ways(cluster):
    node = cluster.node

    def fault(kind, words):
        def found():
            problems = real.status(node).get("problems", ())
            return next((p["message"] for p in problems if p["kind"] == kind), "")

        return wait_for(lambda: words in (text := found()) and text, f"{words!r} in status", 90)

    with releases.daemonset(cluster, *VALUES) as release:
        release.roll(f"dra.resource={RESOURCE}")
        fault("dra_resource", "five minutes")  # a minute after the tickets were last held
        node.stop("kubelet")  # removing the kubelet's checkpoint saves the five minutes' wait
        node.run("rm", "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint")
        node.start("kubelet")
        remedy = fault("dra_resource", "the Node still lists it").partition("run kubectl ")[2]
        cluster.kubectl(*shlex.split(remedy))
        wait_for(lambda: real.status(node)["draResource"], "the name to be served")

        with pytest.raises(ApiError, match="would start without its pool"):
            cluster.create(pod("bound", nodeName=NODE_NAME))
        real.control(node, "cordon", pool="default")
        claims.wait_seats(cluster, default=0)
        cluster.create(pod("du"))
        claims.assert_unbound(cluster, "du")
        real.control(node, "uncordon", pool="default")
        app = Running(cluster, "du")
        assert (str(app.shared()), app.file("shared"), app.quotas()) == ("0", "0", [None, None])
        assert real.status(node)["containers"][0]["claim"]
        real.restart_kubelet(app)
        app.assert_untouched()

        release.roll("dra.resource=")
        fault("held_by_claims", RESOURCE)
        assert str(real.restart_container(cluster, app).shared()) == "0"
        cluster.delete_pods("du")
        real.wait_ready(cluster)
        assert str(run_pods(cluster, pod("ticket"))[0].shared()) == "0"
        assert real.status(node)["containers"][0]["ticket"].startswith(RESOURCE)


def test_a_kept_pool_and_the_largest_budget_hold_in_the_scheduler(cluster):
    def listed():
        return claims.devices(cluster).get("only", [{}])[0].get("attributes", {})

    values = "config.pools[0].name=only", "config.pools[0].cpus=0", "config.maxBudget=50"
    values += ("config.pools[0].namespaces={default}", "dra.enabled=true")
    own_class = claims.CLASS | {"metadata": {"name": "own"}}
    templates = claim_template("own", None, "own"), claim_template("own-51", None, "own", 51)
    objects = own_class, claim_template("pool"), *templates
    with releases.daemonset(cluster, *values), claims.applied(cluster, *objects):
        wait_for(lambda: "kept" in listed(), "the seats")
        for template in ("pool", "own-51"):
            cluster.create(claim_pod(template, template))
            claims.assert_unbound(cluster, template)
        run_pods(cluster, claim_pod("du", "own"))
        assert real.status(cluster.node)["containers"][0]["budget"] == 50
        cluster.delete_pods("du", "pool", "own-51")


def test_the_example_quota_covers_every_way_to_ask(cluster):
    def refusal(manifest):
        argv = "create", "--dry-run=server", "--namespace=tenant", "-f", "-"
        manifest["metadata"]["namespace"] = "tenant"
        said = cluster.kubectl(*argv, stdin=json.dumps(manifest), check=False)
        return (
            said.partition("exceeded quota: shared-cpus, requested: ")[2].partition("=")[0] or said
        )

    def claim(device_class, count):
        wanted = {"name": "seat", "exactly": {"deviceClassName": device_class, "count": count}}
        head = {"apiVersion": claims.VERSION, "kind": "ResourceClaim", "metadata": {"name": "c"}}
        return head | {"spec": {"devices": {"requests": [wanted]}}}

    cluster.kubectl("create", "namespace", "tenant")
    cluster.kubectl("apply", "--namespace=tenant", "-f", str(CHECKOUT / "docs/examples/quota.yaml"))
    wait_for(lambda: "created" in refusal(pod("p")), "the quota and the account")
    wait_for(lambda: "created" in refusal(claim(names.DEVICE_CLASS, 2)), "the quota's count")
    for name in (*names.DEFAULT_RESOURCES, names.BUDGET_RESOURCE):
        too_many = pod("p", container(mixed=False, limits={name: 101}))
        wait_for(
            lambda m=too_many, n=name: refusal(m) == f"requests.{n}", f"a refusal of {name}", 20
        )
    for name in (names.DEVICE_CLASS, names.RESOURCE_CLASS):
        assert refusal(claim(name, 3)) == f"{name}.deviceclass.resource.k8s.io/devices"
