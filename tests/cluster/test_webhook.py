"""The chart's webhook as a release of its own, behind the real API server and scheduler."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from testbed import RESOURCE, ApiError, container, fake_node, pod, wait_for
from testbed.shell import CHECKOUT
from tests import claims, releases
from tests.admission_support import ADMITTED, ALLOWED, REFUSED, by_class, member, self_signed
from tests.cluster.flavours import NEWER

pytestmark = NEWER

WEBHOOK_ALONE = ("daemon.enabled=false", "webhook.enabled=true", "dra.enabled=true")
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
HOSTNAME = "kubernetes.io/hostname"
OFFERING = ("n1", "n2", "n3")
FAKE = {"nodeSelector": {"fake": "true"}}


def try_out(cluster, manifest, namespace="default"):
    """The pod as admission leaves it, without creating it."""
    manifest = manifest | {"metadata": manifest["metadata"] | {"namespace": namespace}}
    return cluster.api.call("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", manifest)


def refusal(cluster, manifest, namespace="default"):
    with pytest.raises(ApiError) as refused:
        try_out(cluster, manifest, namespace)
    return str(refused.value)


def wait_until_it_answers(cluster, release):
    release.wait_ready()
    # Only a live webhook adds affinity; the API server takes a moment to learn of it.
    wait_for(lambda: try_out(cluster, member("p"))["spec"].get("affinity"), "the webhook")


def annotate(cluster, namespace, annotations):
    body = {"metadata": {"annotations": annotations}}
    cluster.api.call("PATCH", f"/api/v1/namespaces/{namespace}", body)


@pytest.fixture(scope="module")
def webhook(cluster):
    """Namespaces default and kube-public allow shared CPUs; kube-node-lease does not."""
    for namespace in ("default", "kube-public"):
        annotate(cluster, namespace, ALLOWED)
    with releases.installed(cluster, "admission", *WEBHOOK_ALONE) as release:
        wait_until_it_answers(cluster, release)
        yield release
    for namespace in ("default", "kube-public"):
        annotate(cluster, namespace, dict.fromkeys(ALLOWED))


@pytest.fixture
def nodes(cluster, webhook):
    """Three nodes with 8 CPUs that offer the resource, and a far emptier one that does not."""
    for name in (*OFFERING, "bare"):
        room = {"cpu": "8", RESOURCE: "256"} if name in OFFERING else {"cpu": "1000"}
        room |= {"memory": "8Gi", "pods": "100"}
        cluster.create(fake_node(name, room, {HOSTNAME: name, "fake": "true"}))
    yield
    cluster.delete_workloads()
    for name in (*OFFERING, "bare"):
        cluster.api.call("DELETE", f"/api/v1/nodes/{name}")


def create_at_once(cluster, manifests):
    with ThreadPoolExecutor(len(manifests)) as threads:
        created = list(threads.map(cluster.create, manifests))
    return ["{namespace}/{name}".format(**each["metadata"]) for each in created]


def schedule(cluster, *manifests):
    """The node of each pod, or None where the scheduler has found none."""

    def verdict(name):
        found = cluster.pod(name)
        return found["status"].get("conditions") and [found["spec"].get("nodeName")]

    names = create_at_once(cluster, manifests)
    return [wait_for(lambda n=name: verdict(n), f"a verdict on {name}")[0] for name in names]


def test_claims_are_checked_only_when_they_are_ours(cluster, webhook):
    templates = claims.claim_template("pool"), claims.claim_template("gpu", device_class="gpu")
    with claims.applied(cluster, *templates):
        assert "fractional" in refusal(cluster, claims.claim_pod("p", cpu="500m"))
        assert "keep one" in refusal(cluster, claims.claim_pod("p", mixed=True))
        try_out(cluster, claims.claim_pod("p", limits={"nodeplugin.io/shared-cpu-percent": 50}))
        for template in ("gpu", "yet-to-come"):
            try_out(cluster, claims.claim_pod("p", template, cpu="500m"))


def beside(app):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": HOSTNAME}


def group(prefix, size, mode, name="du"):
    return [member(f"{prefix}{number}", name, mode, **FAKE) for number in range(size)]


@pytest.mark.parametrize("case", REFUSED)
def test_refused(cluster, webhook, case):
    """With scenarios 13, 24 (c) and 24 (d)."""
    manifest, name, words = REFUSED[case]
    message = refusal(cluster, manifest)
    assert f'"validate.nodeplugin.io" denied the request: container "{name}": ' in message
    assert words in message


@pytest.mark.parametrize("case", ADMITTED)
def test_admitted_with_no_affinity_added(cluster, webhook, case):
    assert "affinity" not in try_out(cluster, ADMITTED[case])["spec"]


def test_a_namespace_must_allow_it(cluster, webhook):
    message = refusal(cluster, pod("p"), "kube-node-lease")
    assert 'container "app": namespace "kube-node-lease" does not allow shared CPUs' in message


def test_a_namespace_can_say_no(cluster, webhook):
    [key] = ALLOWED
    try:
        annotate(cluster, "kube-node-lease", {key: "false"})
        for manifest in (pod("p"), pod("p", by_class()), pod("p", by_class(under="requests"))):
            assert 'as its annotation is "false"' in refusal(cluster, manifest, "kube-node-lease")
        annotate(cluster, "kube-node-lease", {key: ""})
        assert try_out(cluster, pod("p"), "kube-node-lease")
    finally:
        annotate(cluster, "kube-node-lease", {key: None})


def test_a_named_node_must_offer_the_resource(cluster, nodes):
    assert try_out(cluster, pod("p", nodeName="n1"))
    message = refusal(cluster, pod("p", nodeName="bare"))
    assert f'"app": spec.nodeName "bare" names a node that does not offer {RESOURCE}' in message
    assert '"nowhere" names no node' in refusal(cluster, pod("p", nodeName="nowhere"))


def test_scenario_24_a_pod_with_no_annotations_is_patched(cluster, webhook):
    bare = member("p")
    del bare["metadata"]["annotations"]
    assert list(try_out(cluster, bare)["spec"]["affinity"]) == ["podAffinity"]


@pytest.mark.parametrize("mode", ["preferred", "required", "isolate"])
def test_scenario_24_nothing_is_added_twice(cluster, webhook, mode):
    once = try_out(cluster, member("p", mode=mode))
    twice = try_out(cluster, once)
    assert twice["spec"] == once["spec"]
    assert twice["metadata"]["labels"] == once["metadata"]["labels"]


def test_pods_in_no_group_spread_but_never_to_a_node_without_the_resource(cluster, nodes):
    assert set(schedule(cluster, *(pod(f"p{n}", **FAKE) for n in range(6)))) == set(OFFERING)
    assert schedule(cluster, pod("p", nodeSelector={HOSTNAME: "bare"})) == [None]


def test_a_required_group_created_at_once_lands_on_one_node(cluster, nodes):
    [home] = set(schedule(cluster, *group("p", 8, "required")))
    assert home in OFFERING
    assert schedule(cluster, *group("overflow", 1, "required")) == [None]


def test_the_default_gathers_a_group_but_lets_it_overflow(cluster, nodes):
    [home] = set(schedule(cluster, *group("p", 8, None)))
    [other] = schedule(cluster, *group("overflow", 1, None))
    assert {home, other} < set(OFFERING)
    assert home != other


def test_isolate_keeps_other_groups_away(cluster, nodes):
    def on(node, name, group_name, mode=None):
        return member(name, group_name, mode, nodeSelector={HOSTNAME: node})

    both = schedule(cluster, *group("a", 2, "isolate", "a"), *group("b", 2, "isolate", "b"))
    assert both[0] == both[1] != both[2] == both[3]
    assert None not in both
    assert schedule(
        cluster,
        on(both[0], "stranger", "c"),
        on(both[0], "kube-public/namesake", "a"),
        on(both[0], "isolated-too", "d", "isolate"),
        on(both[0], "peer", "a"),
        pod("loner", nodeSelector={HOSTNAME: both[0]}),
    ) == [None, None, None, both[0], both[0]]


def test_own_affinity_still_steers(cluster, nodes):
    cluster.create(pod("noisy", labels={"app": "noisy"}, nodeName="n1"))
    not_n2 = {"key": HOSTNAME, "operator": "NotIn", "values": ["n2"]}
    affinity = {
        "podAntiAffinity": {REQUIRED: [beside("noisy")]},
        "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [not_n2]}]}},
    }
    members = [member(f"p{n}", mode="isolate", affinity=affinity, **FAKE) for n in range(3)]
    assert schedule(cluster, *members) == ["n3"] * 3


def test_a_required_term_that_no_member_matches_is_warned_of(cluster, nodes):
    cluster.create(pod("db", labels={"app": "db"}, nodeName="n1"))
    own = {"podAffinity": {REQUIRED: [beside("db")]}}
    stuck = member("stuck", mode="required", affinity=own)
    done = cluster.run(["kubectl", "create", "--dry-run=server", "-f-"], stdin=json.dumps(stuck))
    assert "stays Pending" in done.stderr
    assert schedule(cluster, stuck, member("free", "other", affinity=own)) == [None, "n1"]


@pytest.mark.parametrize("mode", ["required", "isolate"])
def test_after_a_cordon_new_members_start_together_elsewhere(cluster, nodes, mode):
    [first] = set(schedule(cluster, *group("old", 2, mode)))
    cluster.kubectl("cordon", first)
    [second] = set(schedule(cluster, *group("new", 4, mode)))
    assert second in set(OFFERING) - {first}
    cluster.kubectl("uncordon", first)  # now the emptier of the two, and so the scheduler's choice
    assert schedule(cluster, *group("late", 2, mode)) == [second] * 2


def test_a_member_that_was_pending_before_the_cordon_joins_the_new_ones(cluster, nodes):
    [first] = set(schedule(cluster, *group("old", 8, "required")))
    assert schedule(cluster, *group("waiting", 1, "required")) == [None]
    cluster.kubectl("cordon", first)
    [second] = schedule(cluster, *group("new", 1, "required"))
    assert wait_for(lambda: cluster.pod("waiting0")["spec"].get("nodeName"), "a node") == second


def test_the_documented_command_lists_the_pods_that_ask(cluster, nodes):
    for name in ("plain", "sidecar", "zero-tickets", "ordinary"):
        spec = ADMITTED[name]["spec"] | {"nodeName": "n1"}
        cluster.create(pod(name) | {"spec": spec})
    [command] = re.findall(
        r"```sh\n(.*?)```", (CHECKOUT / "docs/upgrade.md").read_text(), re.DOTALL
    )
    assert cluster.run(["sh", "-c", command]).stdout.splitlines() == [
        f"n1 default/plain app={RESOURCE}",
        f"n1 default/sidecar side={RESOURCE}",
    ]


def test_scenario_23_an_upgrade_keeps_the_certificate(cluster, webhook):
    path = f"/api/v1/namespaces/{releases.NAMESPACE}/secrets/nodeplugin-admission-webhook-tls"
    before = cluster.api.get(path)["data"], webhook.pod_name()
    webhook.upgrade()
    assert try_out(cluster, member("p"))["spec"]["affinity"]
    assert (cluster.api.get(path)["data"], webhook.pod_name()) == before

    cluster.api.call("DELETE", path)  # the documented way to renew it
    webhook.upgrade()
    wait_for(lambda: webhook.pod_name() != before[1], "the rollout")
    wait_until_it_answers(cluster, webhook)
    assert cluster.api.get(path)["data"] != before[0]


def test_scenario_22_an_outage_blocks_only_pods_that_ask(cluster, webhook):
    webhook.upgrade("webhook.replicas=0")
    try:
        wait_for(lambda: not webhook.pods(), "the webhook to go")
        assert "failed calling webhook" in refusal(cluster, pod("p"))
        assert "failed calling webhook" in refusal(cluster, ADMITTED["sidecar"])
        assert "failed calling webhook" in refusal(cluster, ADMITTED["class"])
        assert try_out(cluster, ADMITTED["zero-tickets"])
        assert try_out(cluster, ADMITTED["class-zero"])
        assert try_out(cluster, pod("p", by_class(resource="deviceclass.resource.kubernetes.io/a")))
        assert try_out(cluster, claims.claim_pod("p", "another-drivers"))
        plain = container(cpu=None, mixed=False)
        ordinary = [
            pod("limits", container(mixed=False), labels={"nodeplugin.io/group": "du"}),
            pod("no-limits", plain, initContainers=[plain | {"name": "i", "command": ["true"]}]),
            pod("no-resources", {key: plain[key] for key in plain if key != "resources"}),
        ]
        for name in create_at_once(cluster, ordinary):
            cluster.wait_running(name)
        with releases.installed(cluster, "nodeplugin", "config.sharedCpus=0") as daemon:
            daemon.wait_ready()
    finally:
        webhook.upgrade("webhook.replicas=1")
        cluster.delete_workloads()
        cluster.node.run("rm", "-f", "/run/nodeplugin/offer.json")
    wait_until_it_answers(cluster, webhook)


def test_an_existing_secret_is_renewed_with_no_restart(cluster, webhook, tmp_path):
    """Last, as it changes the release. It also switches the namespace rule off."""
    secret = f"/api/v1/namespaces/{releases.NAMESPACE}/secrets/own"

    def issue():
        pair = self_signed(f"nodeplugin-admission-webhook.{releases.NAMESPACE}.svc")
        (tmp_path / "ca.crt").write_text(pair[0])
        return {"stringData": dict(zip(("tls.crt", "tls.key"), pair, strict=True))}

    metadata = {"name": "own", "namespace": releases.NAMESPACE}
    cluster.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata} | issue())
    bundle = f"--set-file=webhook.certificate.caBundle={tmp_path}/ca.crt"
    try:
        webhook.upgrade(
            *("webhook.certificate.source=secret", "webhook.certificate.secretName=own", bundle),
            "webhook.requireNamespaceAnnotation=false",
        )
        wait_for(lambda: try_out(cluster, pod("p"), "kube-node-lease"), "any namespace to do")
        webhook.wait_ready()
        before = webhook.pod_name()

        cluster.api.call("PATCH", secret, issue())
        webhook.upgrade(bundle)
        webhook.refresh_volumes()
        wait_for(lambda: "loaded the new certificate" in webhook.log(), "the reload")
        wait_until_it_answers(cluster, webhook)
        assert webhook.pod_name() == before
        assert webhook.restarts() == 0
    finally:
        cluster.api.call("DELETE", secret)
