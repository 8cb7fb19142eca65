"""No values give a key twice or an object that the API server refuses: a clash is merged or named.

tests/cluster shows the same objects to a real API server.
"""

import re

import pytest
import yaml

from nodeplugin.config.documents import parse_documents
from testbed import ClusterError
from tests.chart_values import CLASHING, MANAGEMENT, template
from tests.unit.deploy.test_chart import is_keepers


@pytest.fixture
def render(tmp_path):
    def run(case):
        release, values = CLASHING[case]
        text = template(tmp_path, values, release, "--api-versions=batch/v1/Job")
        parse_documents(text.encode())  # refuses a key that a map has twice
        return [found for found in yaml.safe_load_all(text) if found]

    return run


def by_kind(objects):
    return {each["kind"]: each for each in objects if not is_keepers(each)}


@pytest.mark.parametrize("case", CLASHING)
def test_nothing_comes_twice_and_all_labels_are_valid(render, case):
    objects = render(case)
    names = [(each["kind"], each["metadata"]["name"]) for each in objects]
    assert len(set(names)) == len(names)
    assert all(len(name) <= 63 for kind, name in names if kind in ("Service", "Job"))
    pods = [each["spec"]["template"] for each in objects if "template" in each.get("spec", ())]
    for each in objects + pods:
        values = each["metadata"].get("labels", {}).values()
        assert all(re.fullmatch(r"[\w.-]{0,63}", value) for value in values)
    for container in (each for pod in pods for each in pod["spec"]["containers"]):
        paths = [mount["mountPath"] for mount in container.get("volumeMounts", ())]
        assert len(set(paths)) == len(paths)


def test_an_objects_own_label_or_annotation_wins(render):
    objects = render("labels")
    kinds = by_kind(objects)
    pod = kinds["DaemonSet"]["spec"]["template"]
    labelled = kinds["PodMonitor"], kinds["PrometheusRule"], pod
    assert [each["metadata"]["labels"]["site"] for each in labelled] == ["all", "rules", ""]
    assert {each["metadata"]["labels"]["team"] for each in labelled} == {"ran"}
    assert pod["metadata"]["annotations"] == {MANAGEMENT: "{}"}
    [board] = [each["metadata"] for each in objects if "dashboard" in each["metadata"]["name"]]
    assert board["labels"]["grafana_dashboard"] == "1"


def test_a_directory_with_two_uses_has_the_rights_of_both(render):
    pod = by_kind(render("one directory"))["DaemonSet"]["spec"]["template"]["spec"]
    mounts = {each["mountPath"]: each for each in pod["containers"][0]["volumeMounts"]}
    both = mounts["/data/run"]
    assert (both["readOnly"], both["mountPropagation"]) == (False, "HostToContainer")


@pytest.mark.parametrize(
    ("case", "surge"), [("a surge alone", "10%"), ("removed defaults", 1), ("large numbers", 10**6)]
)
def test_a_surge_leaves_no_node_unavailable(render, case, surge):
    strategy = by_kind(render(case))["DaemonSet"]["spec"]["updateStrategy"]
    assert strategy["rollingUpdate"] == {"maxSurge": surge, "maxUnavailable": 0}


def node_clause(**clause):
    terms = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "k", **clause}]}]}
    return {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}}


def rolling(**update):
    return {"updateStrategy": {"rollingUpdate": update}}


APP_ARMOR = "container.apparmor.security.beta.kubernetes.io/daemon"
REFUSED = [
    ({"podLabels": {"app.kubernetes.io/name": "x"}}, "podLabels has app.kubernetes.io/name"),
    ({"metrics": {"alerts": {"labels": {"app.kubernetes.io/version": "1"}}}}, "alerts.labels has"),
    ({"commonLabels": {"job-name": "x"}}, "commonLabels has job-name"),
    ({"commonLabels": {"cost": 4711}}, "cost"),
    ({"commonLabels": {"owner": "ran@example.com"}}, "owner"),
    ({"podLabels": {"long": "v" * 64}}, "long"),
    ({"nodeSelector": {"a/b/c": "x"}}, "a/b/c"),
    ({"podAnnotations": {"two words": "x"}}, "two words"),
    ({"podAnnotations": {"a": "x" * 2**18}}, "256 KiB"),
    ({"podAnnotations": {APP_ARMOR: "runtime/default"}}, APP_ARMOR),
    ({"resources": {"limits": {"memory": "60M"}}}, "resources.requests.memory is 64Mi"),
    ({"webhook": {"resources": {"limits": {"cpu": 0.005}}}}, "webhook.resources.requests.cpu"),
    ({"keeper": {"resources": {"requests": {"example.com/a": 1}}}}, "a limit of the same amount"),
    ({"resources": {"limits": {"memory": "128MB"}}}, "memory"),
    ({"resources": {"limits": {"mem": "128Mi"}}}, "mem"),
    (rolling(maxUnavailable=0), "either maxSurge or maxUnavailable"),
    (rolling(maxUnavailable="10%", maxSurge=1), "either maxSurge or maxUnavailable"),
    (rolling(maxSurge="1"), "maxSurge"),
    ({"tolerations": [{"key": "k", "operator": "Exists", "value": "v"}]}, "tolerations"),
    ({"tolerations": [{"effect": "NoSchedule"}]}, "tolerations"),
    ({"webhook": {"tolerations": [{"key": "k", "value": True}]}}, "tolerations"),
    ({"tolerations": [{"key": "k", "tolerationSeconds": 5}]}, "tolerations"),
    (node_clause(operator="In", values=[1]), "values"),
    (node_clause(operator="In"), "values"),
    ({"imagePullSecrets": [{"name": 1}]}, "imagePullSecrets"),
    ({"image": {"tag": "1.0 "}}, "tag"),
    ({"priorityClassName": "High"}, "priorityClassName"),
    ({"minReadySeconds": 2**31}, "minReadySeconds"),
    ({"dra": {"resource": "kubernetes.io/cpus"}}, "keeps for itself"),
    ({"dra": {"resource": "example.com/cpus-"}}, "resource"),
    ({"cdiDir": "/etc/nodeplugin"}, "has its own /etc/nodeplugin"),
    ({"cdiDir": "/run/host-irq"}, "has its own /run/host-irq"),
    ({"networkPolicy": {"metricsFrom": [{}]}}, "metricsFrom"),
    ({"metrics": {"podMonitor": {"interval": "30s1m"}}}, "interval"),
]


@pytest.mark.parametrize(("values", "words"), REFUSED, ids=[words for _, words in REFUSED])
def test_what_the_api_server_would_refuse_is_named(tmp_path, values, words):
    with pytest.raises(ClusterError) as refusal:
        template(tmp_path, values)
    assert words in str(refusal.value).partition("exited with")[2]


def test_usual_ways_to_choose_nodes_pass(tmp_path):
    tolerations = [{"key": "a/b", "value": "c"}, {"operator": "Exists", "effect": "NoExecute"}]
    values = node_clause(operator="In", values=["1"]) | {"tolerations": tolerations}
    objects = filter(None, yaml.safe_load_all(template(tmp_path, values)))
    spec = by_kind(objects)["DaemonSet"]["spec"]["template"]["spec"]
    assert {key: spec[key] for key in values} == values
