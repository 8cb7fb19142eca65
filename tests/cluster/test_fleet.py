"""A fleet of one real node, through the chart, run with the shipped roles. CPU 0 is the pool."""

import json
import subprocess
import time

import msgspec
import pytest

from nodeplugin.apiserver import fleet as api
from nodeplugin.apiserver import trust
from nodeplugin.apiserver.credentials import SERVICE_ACCOUNT
from testbed import RESOURCE, ApiError, container, fake_node, pod, wait_for
from testbed.api import NODE_NAME, Api, pod_path
from testbed.shell import CHECKOUT
from testbed.supplies import conda
from tests import fleet, real, releases
from tests.fleet import conditions, policy, reported
from tests.real import Running

pytestmark = pytest.mark.parametrize("cluster", ["1.34-gates"], indirect=True)

WEBHOOK = "webhook.enabled=true", "webhook.requireNamespaceAnnotation=false"
BASE = {"pools": [{"name": "base", "cpus": 0}], "onChange": "move"}


@pytest.fixture(scope="module")
def release(cluster):
    values = *fleet.VALUES, *WEBHOOK, "networkPolicy.enabled=true", "commonLabels.team=ran"
    with real.tidy(cluster), releases.installed(cluster, "nodeplugin", *values) as installed:
        # The pods must be ready with no policy yet, so that `helm install --wait` can return.
        wait_for(lambda: sum(map(releases.is_ready, installed.pods())) == 2, "both pods", 240)
        yield installed
        cluster.delete_workloads()
        installed.helm("uninstall")  # with its hooks
    left = cluster.api.get(api.NODES)["items"]
    fleet.remove_resources(cluster)
    assert [conditions(each["status"])["Ready"] for each in left] == ["Stopped"]


@pytest.fixture(scope="module")
def users(cluster, release):
    with fleet.users(cluster) as both:
        yield both


@pytest.fixture
def operator(cluster, users):
    """Give the node the policy `base`, and yield the user who has the operator's role."""
    operator = users[1]
    operator.apply(policy("base", BASE))
    assert operator.run("rollout", "base")[0] == 0
    real.wait_ready(cluster)
    yield operator
    cluster.delete_workloads()
    operator.run("uncordon", "base", NODE_NAME)


def daemon_pod(cluster):
    return releases.Release(cluster, "nodeplugin").pod_name("=daemon")


def wait_event(cluster, name, reason):
    return wait_for(lambda: dict(fleet.events(cluster, name)).get(reason), reason)


def test_the_api_server_refuses_what_it_can_tell_is_wrong(cluster, users):
    viewer, operator = users
    wait_for(lambda: conditions(reported(cluster)).get("ConfigApplied") == "NoPolicy", "a report")
    in_no_values = {"matchExpressions": [{"key": "kind", "operator": "In"}]}
    for manifest, words in (
        (policy("p", {}), "either sharedCpus or pools"),
        (policy("p", {"sharedCpus": "2;3"}), "sharedCpus"),
        (policy("p", {"sharedCpus": "0, 3 - 2"}), "bad CPU range 3-2"),
        (policy("p", {"pools": [{"name": "a", "cpus": "10-9"}]}), "bad CPU range 10-9"),
        (policy("p", {"pools": [{"name": "a", "cpus": n} for n in (1, 2)]}), "Duplicate value"),
        (policy("p", {"sharedCpus": 2, "splitby": "numa"}), "unknown field"),
        (policy("p", {"sharedCpus": 2, "systemCores": 1}), "goes with sharedCpus auto"),
        (policy("p", {"sharedCpus": 2, "coresPerPool": 1}), "goes with sharedCpus unallocated"),
        (policy("p", {"sharedCpus": "unallocated", "allowExclusivePools": True}), "needs reserved"),
        (policy("p", {"sharedCpus": 2, "defaultBudget": 2, "maxBudget": 1}), "over maxBudget"),
        (policy("p", {"sharedCpus": 2}, maxUnavailable=0), "maxUnavailable"),
        (policy("p", {"sharedCpus": 2}, nodeSelector=in_no_values), "need values"),
        (policy("p" * 64, {"sharedCpus": 2}), "63 characters"),
    ):
        assert words in operator.apply(manifest, "--dry-run=server")
    generic = policy("p", {"sharedCpus": "auto", "systemCores": 1, "splitBy": "numa"})
    assert "created" in operator.apply(generic, "--dry-run=server")
    borrowing = policy("p", {"sharedCpus": "unallocated", "coresPerPool": 2})
    assert "created" in operator.apply(borrowing, "--dry-run=server")
    examples = "-f", str(CHECKOUT / "docs/examples/policies.yaml"), "--dry-run=server"
    assert operator.kubectl("apply", *examples).count("created") == 2
    assert "Forbidden" in viewer.apply(generic, "--dry-run=server")


def test_a_policy_a_canary_and_their_faults_under_a_running_pod(cluster, users, operator):
    viewer = users[0]
    [app] = real.run_pods(cluster, pod("du"))
    assert "pool base (0) beside exclusive CPUs 1" in wait_event(cluster, "du", "SharedCpusGranted")
    wait_for(lambda: "has pool base (0)" in viewer.run("explain", "du")[1], "the report")
    assert [each["pod"] for each in viewer.json("pods")["containers"]] == ["du"]
    assert [each["pod"] for each in viewer.json("-n", "default", "pods")["containers"]] == ["du"]
    assert viewer.json("pods", "-n", "kube-system")["containers"] == []
    assert viewer.run("status")[1].splitlines()[2].split()[:2] == [NODE_NAME, "ready"]
    assert "Applied" in viewer.kubectl("get", "sharedcpunodes")

    renamed = BASE | {"pools": [{"name": "canary", "cpus": "0"}]}
    operator.apply(policy("canary", renamed, {"canary": "yes"}, priority=1))
    assert "in force on no node" in viewer.run("rollout", "canary")[1]
    cluster.kubectl("label", "node", NODE_NAME, "canary=yes")
    assert viewer.run("rollout", "canary", "-l", "canary=yes")[0] == 0
    assert app.file("pool") == "canary"
    assert "now on pool canary" in wait_event(cluster, "du", "SharedCpusMoved")

    operator.apply(policy("canary", {"sharedCpus": 999}, {"canary": "yes"}, priority=1))
    code, said = viewer.run("rollout", "canary")
    assert (code, "policy canary: sharedCpus" in said, "CPU 999" in said) == (1, True, True)
    assert "config-invalid" in [each["code"] for each in viewer.json("doctor")["findings"]]
    operator.apply(policy("canary", renamed, {"canary": "yes"}))
    assert "tie" in viewer.run("rollout", "canary")[1]
    operator.kubectl("delete", "sharedcpupolicies", "--all")
    wait_for(lambda: conditions(reported(cluster))["ConfigApplied"] == "NoPolicy", "the report")
    assert (reported(cluster)["config"]["name"], app.file("pool")) == ("canary", "canary")
    assert conditions(reported(cluster))["Ready"] == "Ready"
    app.assert_untouched()
    cluster.kubectl("label", "node", NODE_NAME, "canary-")


def test_cordon_drain_and_what_the_pod_is_told(cluster, users, operator):
    assert "Forbidden" in users[0].run("cordon", "base", NODE_NAME)[1]
    assert operator.run("cordon", "bsae", NODE_NAME)[0] == 2
    assert operator.run("cordon", "base", NODE_NAME) == (0, f"{NODE_NAME}: cordoned base\n")
    cluster.create(pod("du", annotations={"nodeplugin.io/near": "volume:/\x1b[31m[bold]"}))
    assert "cordoned" in wait_event(cluster, "du", "SharedCpusWaiting")
    wait_for(lambda: "is refused" in operator.run("explain", "default/du")[1], "the report")
    real.control(cluster.node, "cordon", pool="base")
    code, said = operator.run("uncordon", "base", "-l", "kubernetes.io/os=linux")
    assert (code, "on the node itself" in said) == (1, True)
    assert reported(cluster)["pools"][0]["cordonedBy"] == ["node"]
    real.control(cluster.node, "uncordon", pool="base")
    real.nudge(cluster, "du")
    app = Running(cluster, "du")

    code, said = operator.run("drain", "base", NODE_NAME)
    assert (code, "cannot drain pool base of default/du/app" in said) == (1, True)
    assert operator.run("uncordon", "base", NODE_NAME)[0] == 0
    assert operator.run("rebalance", "--pod=du") == (0, f"{NODE_NAME}: nothing to move\n")
    assert "rebalance" not in cluster.api.get(f"{api.NODES}/{NODE_NAME}")["spec"]
    told = operator.run("status")[1] + operator.run("explain", "du")[1]
    assert ("\x1b" in told, r"volume:/\x1b[31m[bold]" in told) == (False, True)

    cluster.node.write(app.cpuset_file, "1")
    assert "has pool base again" in wait_event(cluster, "du", "SharedCpusLost")


def test_orders_for_eight_pools_at_once_all_work_and_outlast_their_object(cluster, operator):
    def cordons():
        found = cluster.api.get(api.NODES)["items"]
        return [sorted(each["spec"]["cordon"]) for each in found]

    pools = [f"p{number}" for number in range(8)]
    cluster.api.call("PATCH", f"{api.NODES}/{NODE_NAME}", {"spec": {"drain": pools}})
    for command, wanted in (("cordon", pools), ("uncordon", [])):
        started = [operator.start(command, pool, f"node/{NODE_NAME}") for pool in pools]
        assert [each.communicate(timeout=180)[1] for each in started] == [""] * 8
        assert cordons() == [wanted]
        cluster.api.call("DELETE", f"{api.NODES}/{NODE_NAME}")
        assert wait_for(cordons, "the object to be made again") == [wanted]
        wait_for(lambda: reported(cluster), "its status")


def test_the_api_server_dates_each_heartbeat_and_keeps_each_field(cluster, operator):
    path = f"{api.leases_path(releases.NAMESPACE)}/{api.heartbeat_name(NODE_NAME)}"
    off = {"spec": {"renewTime": "2999-01-01T00:00:00.000000Z"}}
    lease = msgspec.convert(cluster.api.call("PATCH", path, off), api.Lease)
    assert abs(trust.heard_at(lease) - time.time()) < 60
    [node] = operator.json("status")["nodes"]
    assert (node["state"], node["unlisted"]["problems"]) == ("ready", 0)
    assert node["config"]["offeredRevision"]
    cluster.api.call("PATCH", f"{api.NODES}/{NODE_NAME}/status", {"status": {"version": "older"}})
    wait_for(lambda: reported(cluster)["version"] == node["version"], "the status to be mended")


def test_an_older_kubectl_reaches_a_server_whose_url_has_a_path(cluster, operator):
    older = fleet.User(cluster, "operator", conda.kubernetes("1.32") / "kubectl")
    argv = ["kubectl", "proxy", "--port=0", "--api-prefix=/k8s/clusters/c/"]
    proxy = cluster.spawn(argv, stdout=subprocess.PIPE)
    try:
        server = "--server", f"http://{proxy.stdout.readline().split()[-1]}/k8s/clusters/c"
        assert older.run(*server, "rollout", "base")[0] == 0
        assert older.run("cordon", "base", *server, NODE_NAME) == (
            0,
            f"{NODE_NAME}: cordoned base\n",
        )
    finally:
        proxy.kill()


def test_doctor_and_verify_report_from_the_daemons_pod(cluster, users, operator):
    wait_for(lambda: conditions(reported(cluster))["Healthy"] != "NotChecked", "the checks")
    codes = [each["code"] for each in users[0].json("doctor", NODE_NAME)["findings"]]
    assert ("check-failed" in codes, "kubelet-stopped" in codes) == (False, False)
    daemon = daemon_pod(cluster)
    bundle = cluster.kubectl(
        "exec", "-n", *daemon.split("/"), "--", "nodeplugin", "doctor", "--bundle", check=False
    )
    assert json.JSONDecoder().raw_decode(bundle)[0]["status"]["ready"]


def test_the_webhook_steers_tickets_and_warns_of_a_pool_that_is_nowhere(cluster, operator):
    def said(manifest):
        argv = ["kubectl", "create", "--dry-run=server", "-o=json", "-f", "-"]
        done = cluster.run(argv, stdin=json.dumps(manifest))
        return json.loads(done.stdout)["spec"].get("affinity"), done.stderr

    typo = pod(
        "p", annotations={"nodeplugin.io/pool": "bsae", "nodeplugin.io/exclusive-pool": "true"}
    )
    wait_for(lambda: "no node has a pool bsae" in said(typo)[1], "the warning")
    assert ("there are base" in said(typo)[1], "allowExclusivePools" in said(typo)[1]) == (
        True,
        True,
    )
    wait_for(lambda: said(pod("p")) == (None, ""), "the webhook to see the node ready")

    # The other node is so much fuller that only the preference can send a pod there.
    cluster.create(fake_node("other", {"cpu": "1", "memory": "65Mi", "pods": "9", RESOURCE: "9"}))
    try:
        operator.run("cordon", "base", NODE_NAME)
        wait_for(lambda: said(pod("p"))[0], "the webhook to see the cordon")
        # Steering is only a preference, so the second pod still lands on the cordoned node.
        for name, node in (("first", "other"), ("second", NODE_NAME)):
            cluster.create(pod(name, container()))
            assert wait_for(lambda n=name: cluster.pod(n)["spec"].get("nodeName"), "a node") == node
    finally:
        cluster.kubectl("delete", "node/other")


def test_a_daemons_token_writes_nothing_of_another_node(cluster, operator):
    daemon = daemon_pod(cluster)
    token = cluster.exec(daemon, "cat", f"{SERVICE_ACCOUNT}/token")
    as_daemon = Api(cluster.namespace, token)

    def refusal(method, path, body=None):
        with pytest.raises(ApiError) as refused:
            as_daemon.call(method, f"{path}?dryRun=All", body)
        return str(refused.value)

    def lease(name, holder):
        return {"metadata": {"name": name}, "spec": {"holderIdentity": holder}}

    head = {"apiVersion": "nodeplugin.io/v1alpha1", "kind": "SharedCpuNode"}
    leases = api.leases_path(releases.NAMESPACE)
    event = {"metadata": {"name": "e"}, "reason": "SharedCpusLost", "source": {"host": "other"}}
    event["involvedObject"] = {"kind": "Pod", "namespace": "default", "name": "p"}
    assert as_daemon.call("POST", f"{leases}?dryRun=All", lease("nodeplugin-turn-0.p", NODE_NAME))
    cluster.create(head | {"metadata": {"name": "other"}})
    cluster.api.call("POST", leases, lease("nodeplugin-turn-1.p", "other"))
    try:
        for attempt in (
            ("POST", api.NODES, head | {"metadata": {"name": "third"}}),
            ("PATCH", f"{api.NODES}/other/status", {"status": {"version": "forged"}}),
            ("POST", leases, lease("nodeplugin-heartbeat.other", NODE_NAME)),
            ("POST", leases, lease("nodeplugin-turn-0.p", "other")),
            ("POST", leases, lease("kube-scheduler", NODE_NAME)),
            ("DELETE", f"{leases}/nodeplugin-turn-1.p"),
            ("POST", "/api/v1/namespaces/default/events", event),
        ):
            assert "may write only its own" in refusal(*attempt)
        for path in (f"{api.NODES}/{NODE_NAME}", f"/api/v1/nodes/{NODE_NAME}", pod_path(daemon)):
            assert "cannot patch" in refusal("PATCH", path, {})
    finally:
        cluster.api.call("DELETE", f"{api.NODES}/other")
        cluster.api.call("DELETE", f"{leases}/nodeplugin-turn-1.p")
