"""What `helm template` makes of the chart. tests/cluster installs it."""

import base64
import json
import re
from functools import cache

import pytest
import yaml
from cryptography import x509

from nodeplugin import config, names
from nodeplugin.config.documents import parse_documents
from nodeplugin.config.settings import parse_config
from testbed import ClusterError
from tests.admission_support import self_signed
from tools import chart, image

POOL = "--set=config.sharedCpus=2-3"
WEBHOOK = "--set=webhook.enabled=true"
NO_API = "--set=dra.enabled=false,fleet.enabled=false"
SOURCE = "--set=webhook.certificate.source="
CONFIGURATIONS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
EXTRAS = "--set=openshift.enabled=true,metrics.podMonitor.enabled=true,metrics.alerts.enabled=true"


@cache
def render(*flags, **where):
    return [found for found in yaml.safe_load_all(chart.template(*flags, **where)) if found]


def is_keepers(each):
    return each["metadata"].get("labels", {}).get("app.kubernetes.io/component") == "keeper"


def only(objects, kind):
    """Return the one object of that kind, apart from the keeper's."""
    [found] = [each for each in objects if each["kind"] == kind and not is_keepers(each)]
    return found


def pod_spec(objects, kind="DaemonSet"):
    return only(objects, kind)["spec"]["template"]["spec"]


def daemon_flags(*values):
    args = pod_spec(render(POOL, *values))["containers"][0]["args"]
    return [arg for arg in args if re.match("--(no-)?(dra|fleet|policy|fail)", arg)]


def daemon_config(*flags):
    [document] = parse_documents(only(render(*flags), "ConfigMap")["data"]["config.yaml"].encode())
    return parse_config(document)


@pytest.mark.parametrize("name", chart.VARIANTS)
def test_the_plain_yaml_is_current_and_so_repeatable(name):
    assert (chart.RENDERED / name).read_text() == chart.plain_yaml(name), "run hack/render"


def test_the_chart_names_the_image_that_is_built():
    stated = yaml.safe_load((chart.CHART / "Chart.yaml").read_text())
    assert stated["version"] == stated["appVersion"] == image.VERSION, "run hack/render"
    assert pod_spec(render(POOL))["containers"][0]["image"] == image.TAG


def test_the_schema_knows_each_key_of_the_daemon():
    schema = json.loads((chart.CHART / "values.schema.json").read_text())["properties"]["config"]
    assert set(schema["properties"]) == set(config.settings._CONFIG_KEYS)
    assert set(schema["properties"]["pools"]["items"]["properties"]) == set(
        config.settings._POOL_KEYS
    )


@pytest.mark.parametrize(("value", "cpus"), [("0", "0"), ("010", "10"), (r"2\,5-6", "2,5-6")])
def test_the_pool_reaches_the_daemon_as_typed(value, cpus):
    assert str(daemon_config(f"--set=config.sharedCpus={value}").shared_cpus) == cpus


def test_the_config_may_be_a_file(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("  sharedCpus: 010\r\n  resources: a.io/x, b.io/y\r\n")
    flags = (f"--set-file=config={file}", WEBHOOK, f"{SOURCE}openshift")
    assert str(daemon_config(*flags).shared_cpus) == "10"
    args = pod_spec(render(*flags), "Deployment")["containers"][0]["args"]
    assert [arg for arg in args if "resource" in arg] == ["--resource=a.io/x", "--resource=b.io/y"]


def test_a_new_config_leaves_the_pods_alone():
    assert only(render(POOL), "DaemonSet") == only(render("--set=config.sharedCpus=0"), "DaemonSet")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((), "set config.sharedCpus"),
        (("--set=config.sharedCPUs=2",), "sharedCPUs"),
        (("--set=config.sharedCpus=2.10",), "sharedCpus"),
        ((POOL, "--set=config.pools[0].name=a,config.pools[0].cpus=1"), "keep one"),
        ((POOL, "--set=config.coresPerPool=2"), "goes with config.sharedCpus=unallocated"),
        (
            ("--set=config.sharedCpus=unallocated,config.allowExclusivePools=true",),
            "needs reserved",
        ),
        ((POOL, "--set=config.reservedCpus=unallocated"), "give a list of CPUs"),
        ((POOL, "--set=kubeletDir="), "kubeletDir"),  # scenario 26 (c)
        ((POOL, "--set=kubeletDir=data/kubelet"), "kubeletDir"),
        ((POOL, "--set=webhook.enable=true"), "enable"),
        ((POOL, "--set=maxUnavailable=0"), "maxUnavailable"),
        ((POOL, "--set=metrics.alerts.enabled=true"), "also set metrics.podMonitor.enabled"),
        (("--set=daemon.enabled=false",), "turn one on"),
        ((POOL, WEBHOOK, f"{SOURCE}secret"), "secretName and caBundle"),
        ((POOL, WEBHOOK, "--set=webhook.certificate.secretName=x"), "set it to secret"),
        ((POOL, WEBHOOK, "--set=webhook.certificate.issuerRef.name=x"), "set it to cert-manager"),
    ],
)
def test_bad_values_are_refused(flags, words):
    with pytest.raises(ClusterError) as refusal:
        chart.template(*flags)
    assert words in str(refusal.value).partition("exited with")[2]


def test_with_claims_and_reports_off_the_daemon_gets_no_role_and_no_token():
    objects = render(POOL, NO_API)
    assert {each["kind"] for each in objects} == {
        *("ServiceAccount", "ConfigMap", "DaemonSet", "ResourceQuota")
    }
    assert not pod_spec(objects)["automountServiceAccountToken"]


def test_the_defaults_leave_the_way_to_each_node_and_add_no_webhook_and_no_policy():
    objects = render(POOL)
    assert daemon_flags() == ["--dra-if-possible", "--fleet"]
    assert not {each["kind"] for each in objects} & set(CONFIGURATIONS)
    classes = {o["metadata"]["name"]: o["spec"] for o in objects if o["kind"] == "DeviceClass"}
    assert {name: spec.get("extendedResourceName") for name, spec in classes.items()} == {
        names.DEVICE_CLASS: None,
        names.RESOURCE_CLASS: names.DEFAULT_RESOURCES[0],
    }


def test_the_default_rights_are_these_and_no_more():
    rights = {}
    for each in render(POOL):
        for rule in each.get("rules", ()) if "." in each["metadata"]["name"] else ():
            for resource in rule["resources"]:
                rights.setdefault(resource, set()).update(rule["verbs"])
    assert rights == {
        "resourceslices": {"list", "watch", "create", "update", "delete"},
        "resourceclaims": {"get"},
        "deviceclasses": {"get"},
        "nodes": {"get"},
        "sharedcpunodes": {"list", "watch", "create"},
        "sharedcpunodes/status": {"patch"},
        "events": {"create"},
        "leases": {"create", "patch"},
    }


@pytest.mark.parametrize(
    ("values", "flags"),
    [
        ("failClosed=false", ["--no-fail-closed", "--dra-if-possible", "--fleet"]),
        ("dra.enabled=true", ["--dra", "--fleet"]),
        ("dra.enabled=false", ["--no-dra", "--fleet"]),
        ("dra.resource=", ["--dra-if-possible", "--no-dra-resource", "--fleet"]),
        ("dra.resource=a.io/b", ["--dra-if-possible", "--dra-resource=a.io/b", "--fleet"]),
        ("fleet.enabled=false", ["--dra-if-possible"]),
        ("fleet.policy=true", ["--dra-if-possible", "--policy"]),
        (
            "enabled=true",
            ["--dra-if-possible", "--fleet"],
        ),  # as a parent chart hands its switch down
    ],
)
def test_an_explicit_value_wins(values, flags):
    assert daemon_flags(f"--set={values}") == flags


@pytest.mark.parametrize(
    ("hook", "verbs"), [("pre-delete", {"get", "list"}), ("post-delete", {"list", "patch"})]
)
def test_a_hook_is_made_only_for_a_real_cluster_and_has_an_account_of_its_own(hook, verbs):
    assert "helm.sh/hook" not in str(render(POOL))
    objects = render(POOL, "--api-versions=batch/v1/Job")
    hooks = [each for each in objects if f"'helm.sh/hook': '{hook}'" in str(each["metadata"])]
    job, daemons = pod_spec(hooks, "Job"), pod_spec(objects)
    account = only(hooks, "ServiceAccount")["metadata"]["name"]
    assert job["serviceAccountName"] == account != daemons["serviceAccountName"]
    assert job["containers"][0]["image"] == daemons["containers"][0]["image"]
    assert {v for rule in only(hooks, "ClusterRole")["rules"] for v in rule["verbs"]} == verbs


def test_sockets_are_mounted_by_directory_and_only_six_mounts_are_writable():
    spec = pod_spec(render(POOL, "--set=kubeletDir=/data/kubelet/,criSocket=/run/x/cri.sock"))
    sources = {v["name"]: v["hostPath"]["path"] for v in spec["volumes"] if "hostPath" in v}
    mounts = [m for m in spec["containers"][0]["volumeMounts"] if m["name"] in sources]
    assert {m["name"]: m["mountPath"] for m in mounts} == sources
    assert {m["mountPath"] for m in mounts if not m["readOnly"]} == {
        *("/run/nodeplugin", "/var/lib/nodeplugin"),
        *("/var/lib/kubelet/device-plugins", "/sys/fs/cgroup"),
        *("/data/kubelet/plugins_registry", "/var/run/cdi"),
    }
    assert {m["mountPath"] for m in mounts if m["readOnly"]} == {
        *("/data/kubelet/pod-resources", "/var/run/nri", "/run/x"),
        *("/sys", "/run/dbus", "/run/netns"),
    }


def test_releases_share_no_object_but_those_that_a_cluster_has_once():
    once = "--set=dra.deviceClass=false,fleet.crds=false", "--api-versions=batch/v1/Job"
    flags = (POOL, WEBHOOK, f"{SOURCE}cert-manager", EXTRAS, *once)
    objects = [
        *render(*flags, release="x" * 52 + "a"),
        *render(*flags, release="x" * 52 + "b"),
        *render(*flags, release="x" * 52 + "a", namespace="other"),
    ]
    keys = [(o["kind"], o["metadata"].get("namespace"), o["metadata"]["name"]) for o in objects]
    assert len(set(keys)) == len(keys)
    assert all(len(name) <= 63 for kind, _, name in keys if kind in ("Service", "Job"))


def test_the_constraints_allow_what_the_daemon_asks_for():
    objects = render(POOL, EXTRAS)
    constraints, spec = only(objects, "SecurityContextConstraints"), pod_spec(objects)
    added = spec["containers"][0]["securityContext"]["capabilities"]["add"]
    assert constraints["allowedCapabilities"] == added
    kinds = {key for volume in spec["volumes"] for key in volume} - {"name"}
    assert set(constraints["volumes"]) == kinds | {"projected"}  # for the account's token
    assert constraints["users"] == [
        f"system:serviceaccount:nodeplugin:{spec['serviceAccountName']}"
    ]
    annotations = only(objects, "DaemonSet")["spec"]["template"]["metadata"]["annotations"]
    assert json.loads(annotations["target.workload.openshift.io/management"])


def test_the_pod_monitor_finds_the_daemon():
    objects = render(POOL, EXTRAS)
    monitor, template = only(objects, "PodMonitor"), only(objects, "DaemonSet")["spec"]["template"]
    assert monitor["spec"]["selector"]["matchLabels"] == template["metadata"]["labels"]
    [port] = template["spec"]["containers"][0]["ports"]
    assert monitor["spec"]["podMetricsEndpoints"][0]["port"] == port["name"]


def test_a_generated_certificate_fits_the_bundles_and_the_service():
    objects = render("--set=daemon.enabled=false", WEBHOOK)
    pem = base64.b64decode(only(objects, "Secret")["data"]["tls.crt"])
    issued = x509.load_pem_x509_certificate(pem)
    hosts = issued.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    for kind in CONFIGURATIONS:
        webhook, for_claims = only(objects, kind)["webhooks"]
        assert for_claims["clientConfig"] == webhook["clientConfig"]
        bundle = base64.b64decode(webhook["clientConfig"]["caBundle"])
        issued.verify_directly_issued_by(x509.load_pem_x509_certificate(bundle))
        service = "{name}.{namespace}.svc".format(**webhook["clientConfig"]["service"])
        assert hosts.get_values_for_type(x509.DNSName) == [service]
        for resource in (*names.DEFAULT_RESOURCES, names.BUDGET_RESOURCE):
            assert f'"{resource}"' in webhook["matchConditions"][0]["expression"]


def test_an_existing_secret_renders_the_same_twice(tmp_path):
    (tmp_path / "ca.crt").write_text(self_signed("localhost")[0])
    flags = (
        *(POOL, WEBHOOK, f"{SOURCE}secret", "--set=webhook.certificate.secretName=mine"),
        f"--set-file=webhook.certificate.caBundle={tmp_path}/ca.crt",
    )
    assert chart.template(*flags) == chart.template(*flags)


def test_cert_manager_fills_the_secret_that_is_mounted_and_both_bundles():
    objects = render(POOL, WEBHOOK, f"{SOURCE}cert-manager,webhook.certificate.issuerRef.name=own")
    certificate = only(objects, "Certificate")
    [volume] = pod_spec(objects, "Deployment")["volumes"]
    assert certificate["spec"]["secretName"] == volume["secret"]["secretName"]
    assert certificate["spec"]["issuerRef"] == {"name": "own"}
    for kind in CONFIGURATIONS:
        assert only(objects, kind)["metadata"]["annotations"] == {
            "cert-manager.io/inject-ca-from": "{namespace}/{name}".format(**certificate["metadata"])
        }


DRA = "--set=dra.enabled=true"


def test_the_released_value_sets_the_surge_and_missing_keys_take_their_defaults():
    missing = "--set=dra=null,keeper=null,failClosed=null,cdiDir=null"  # as after --reuse-values
    missing += ",fleet=null,networkPolicy=null,metrics.dashboard=null,commonLabels=null"
    missing += ",updateStrategy=null,minReadySeconds=null"
    assert render(POOL, missing) == render(POOL)
    strategy = only(render(POOL, "--set=maxUnavailable=10%"), "DaemonSet")["spec"]["updateStrategy"]
    assert strategy["rollingUpdate"] == {"maxSurge": "10%", "maxUnavailable": 0}


def test_the_keeper_runs_wherever_the_daemon_does_but_in_a_pod_of_its_own_with_no_token():
    objects = render(POOL, "--set=nodeSelector.kind=du,tolerations[0].key=ran")
    [keeper] = [each["spec"]["template"]["spec"] for each in objects if is_keepers(each)]
    daemon = pod_spec(objects)
    for key in ("nodeSelector", "tolerations", "priorityClassName"):
        assert keeper[key] == daemon[key]
    assert [each["name"] for each in daemon["containers"]] == ["daemon"]
    assert (keeper["automountServiceAccountToken"], "hostPID" in keeper) == (False, False)
    assert not any(map(is_keepers, render(POOL, "--set=keeper.enabled=false")))


def test_the_webhook_watches_a_name_that_goes_through_dra():
    by_name, webhook = "--set=dra.resource=example.com/pool", "--set=webhook.enabled=true"
    documents = render(POOL, DRA, by_name, webhook)
    assert "--dra-resource=example.com/pool" in pod_spec(documents)["containers"][0]["args"]
    assert "example.com/pool" in str(only(documents, "ValidatingWebhookConfiguration"))
    with pytest.raises(ClusterError, match=r"also set dra\.enabled"):
        render(POOL, by_name, NO_API)


FLEET = "--set=fleet.enabled=true,fleet.policy=true"


def test_a_policy_needs_no_config_and_the_daemon_may_change_no_pod_and_no_node():
    objects = render(FLEET, DRA)
    spec = pod_spec(objects)
    assert "--policy" in spec["containers"][0]["args"]
    assert ("--config" in str(spec), "ConfigMap" in {each["kind"] for each in objects}) == (
        False,
        False,
    )
    assert "--config" in str(pod_spec(render(FLEET, POOL)))
    rules = [
        r for each in objects if "." in each["metadata"]["name"] for r in each.get("rules", ())
    ]
    on_nodes = {verb for rule in rules if "nodes" in rule["resources"] for verb in rule["verbs"]}
    assert (on_nodes, "pods" in str(rules)) == ({"get", "list", "watch"}, False)
    assert "CustomResourceDefinition" not in str(render(FLEET, "--set=fleet.crds=false"))


def test_common_labels_the_strategy_and_the_network_policy():
    flags = "--set=commonLabels.team=ran,minReadySeconds=30,updateStrategy.type=OnDelete"
    extras = "--set=networkPolicy.enabled=true,metrics.dashboard.enabled=true"
    objects = render(POOL, NO_API, flags, extras, WEBHOOK, f"{SOURCE}openshift")
    assert {each["metadata"]["labels"]["team"] for each in objects} == {"ran"}
    daemons = only(objects, "DaemonSet")["spec"]
    assert (daemons["minReadySeconds"], daemons["updateStrategy"]) == (30, {"type": "OnDelete"})
    assert daemons["selector"] == only(render(POOL), "DaemonSet")["spec"]["selector"]
    assert daemons["template"]["metadata"]["labels"]["team"] == "ran"
    policies = [each["spec"] for each in objects if each["kind"] == "NetworkPolicy"]
    # Only the webhook has an egress rule, as this daemon and the keeper call nobody.
    assert ["egress" in each for each in policies] == [False, True, False]
    assert "egress" in only(render(FLEET, extras), "NetworkPolicy")["spec"]
    [board] = [each["data"] for each in objects if "dashboard" in each["metadata"]["name"]]
    assert json.loads(board["nodeplugin.json"])["panels"]


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ("config.sharedCpus=3-2", 'CPU range "3-2"'),
        ("config.sharedCpus=9-10,config.reservedCpus={0,10-9}", 'CPU range "10-9"'),
        ("config.pools[0].name=a5-4,config.pools[0].cpus=010-9", 'CPU range "010-9"'),
        ("fleet.policy=true,fleet.enabled=false", "go with fleet.enabled"),
        (r"config.sharedCpus=2,commonLabels.app\.kubernetes\.io/name=x", "which the chart sets"),
    ],
)
def test_values_that_cannot_work_are_refused_by_name(values, words):
    with pytest.raises(ClusterError, match=words):
        render(f"--set={values}")


@pytest.mark.parametrize(
    ("values", "is_on"),
    [
        ("tuning.enabled=false", False),
        ("config.allowTuning={interrupts}", True),
        ("config.allowGovernors={performance}", True),
        ("tuning.enabled=true", True),
    ],
)
def test_the_rights_to_tune_come_only_with_tuning(values, is_on):
    spec = pod_spec(render(POOL, f"--set={values}"))
    paths = {volume["hostPath"]["path"] for volume in spec["volumes"] if "hostPath" in volume}
    assert ("/proc/irq" in paths, "/sys/devices/system/cpu" in paths) == (is_on, is_on)
    assert any(arg.startswith("--irq-dir") for arg in spec["containers"][0]["args"]) == is_on


def test_the_webhook_hears_what_its_own_daemons_allow():
    def flags(*values):
        [webhook] = pod_spec(render(WEBHOOK, *values), "Deployment")["containers"]
        return [arg for arg in webhook["args"] if arg.startswith("--allow")]

    allowed = "--set=config.allowTuning={interrupts,wake-latency}"
    assert flags(POOL, allowed) == ["--allow-tuning=interrupts,wake-latency", "--allow-governors="]
    assert flags("--set=daemon.enabled=false") == flags(POOL, "--set=fleet.enabled=true") == []


@pytest.mark.parametrize(
    ("flags", "classes"),
    [
        ((), ["system-node-critical"]),
        ((WEBHOOK,), ["system-node-critical", "system-cluster-critical"]),
        ((WEBHOOK, "--set=daemon.enabled=false"), ["system-cluster-critical"]),
        (("--set=priorityClassName=mine",), None),
        (("--set=priorityQuota=false",), None),
    ],
)
def test_system_priority_classes_come_with_their_quota(flags, classes):
    quotas = [each for each in render(POOL, *flags) if each["kind"] == "ResourceQuota"]
    scopes = [each["spec"]["scopeSelector"]["matchExpressions"][0]["values"] for each in quotas]
    assert scopes == ([classes] if classes else [])


def test_switches_for_newer_kubelets_and_for_crio_reach_the_programs():
    objects = render(POOL, WEBHOOK, "--set=openshiftVariable=false,webhook.podLevelResources=true")
    assert "--no-openshift-variable" in pod_spec(objects)["containers"][0]["args"]
    assert "--pod-level-resources" in pod_spec(objects, "Deployment")["containers"][0]["args"]
