"""The rules by which the webhook admits or refuses a pod."""

from decimal import Decimal

import msgspec
import pytest

from nodeplugin.admission import rules
from nodeplugin.admission.claims import SeatRequest, claimants
from nodeplugin.admission.objects import Namespace, Node, Pod
from nodeplugin.apiserver.claims import ClaimSpec, DeviceRequest
from nodeplugin.apiserver.quantities import quantity
from nodeplugin.errors import BadInputError
from testbed import RESOURCE, container, pod
from tests.admission_support import ADMITTED, BUDGET, BY_CLASS, REFUSED, by_class

POLICY = rules.WebhookSettings()


def faults(manifest, policy=POLICY):
    return rules.spec_faults(msgspec.convert(manifest, Pod), policy)


@pytest.mark.parametrize("case", REFUSED)
def test_a_refusal_names_the_container_and_the_one_rule(case):
    manifest, name, words = REFUSED[case]
    [fault] = faults(manifest)
    assert fault.startswith(f'container "{name}": ')
    assert words in fault


@pytest.mark.parametrize("case", ADMITTED)
def test_admitted(case):
    assert faults(ADMITTED[case]) == []


def test_all_faults_come_together():
    manifest = pod(
        "p",
        container("a", cpu="1500m"),
        container("b", limits={RESOURCE: "3"}),
        annotations={"nodeplugin.io/near": "gpu"},
    )
    assert [fault.partition(":")[0] for fault in faults(manifest)] == [
        'container "a"',
        'container "b"',
        'containers "a", "b"',
    ]


@pytest.mark.parametrize(("key", "value"), [("threads", "off"), ("housekeeping", "a,,b")])
def test_a_bad_wish_for_threads_is_refused_with_its_key_and_remedy(key, value):
    [fault] = faults(pod("p", annotations={f"nodeplugin.io/{key}": value}))
    assert f'annotation nodeplugin.io/{key}: bad "{value}"; use ' in fault


def test_requests_are_compared_by_value():
    app = container(cpu="2", limits={"memory": "1Gi"})
    app["resources"]["requests"] = {"cpu": "2000m", "memory": "1073741824"}
    assert faults(pod("p", app)) == []
    app["resources"]["requests"]["memory"] = "1G"
    assert "not Guaranteed" in faults(pod("p", app))[0]


def test_only_the_configured_names_are_tickets():
    policy = rules.WebhookSettings(tickets=("example.com/pool",))
    assert faults(pod("p", container(cpu=None)), policy) == []
    assert faults(pod("p", container(cpu=None, limits={"example.com/pool": "1"})), policy)


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("1500m", "1.5"),
        ("0.5", "0.5"),
        ("2Ki", 2048),
        ("1e3", 1000),
        ("1E", 10**18),
        ("5u", "5e-6"),
    ],
)
def test_quantities(text, amount):
    assert quantity({"cpu": text}, "cpu") == Decimal(amount)


@pytest.mark.parametrize("text", ["", "two", "1KB", "1e99999", "NaN"])
def test_bad_quantities(text):
    with pytest.raises(BadInputError, match=f'cpu: "{text}" is not a quantity'):
        quantity({"cpu": text}, "cpu")


def namespace_faults(annotations, manifest=None):
    namespace = msgspec.convert({"metadata": {"annotations": annotations}}, Namespace)
    asking = msgspec.convert(manifest or pod("p"), Pod)
    return rules.namespace_faults(asking, POLICY, "ran", namespace)


@pytest.mark.parametrize("value", ["true", "", "True", " true\n", "yes", "on", "1", "enabled"])
def test_a_namespace_allows_it_with_a_yes_or_an_empty_value(value):
    assert namespace_faults({rules.NAMESPACE_ANNOTATION: value}) == []


@pytest.mark.parametrize(
    "value", ["false", "False", "FALSE ", "no", "off", "0", "disabled", "flase", "'false'"]
)
def test_any_other_value_denies_and_is_quoted(value):
    [fault] = namespace_faults({rules.NAMESPACE_ANNOTATION: value})
    assert f'does not allow shared CPUs, as its annotation is "{value}"; ' in fault
    assert fault.endswith(f"namespace ran {rules.NAMESPACE_ANNOTATION}=true --overwrite")


@pytest.mark.parametrize("annotations", [{}, {"other": "true"}])
def test_a_namespace_without_the_annotation_denies(annotations):
    [fault] = namespace_faults(annotations)
    assert fault.endswith(f"namespace ran {rules.NAMESPACE_ANNOTATION}=true")


def test_a_class_as_a_resource_needs_the_scheduler():
    [fault] = faults(pod("p", by_class(), nodeName="n1"))
    assert "remove spec.nodeName" in fault


def test_a_class_as_a_resource_beside_a_claim_is_refused():
    policy = rules.WebhookSettings(claimants={"app": (SeatRequest("pool", (DeviceRequest(),)),)})
    [fault] = faults(pod("p", by_class()), policy)
    assert f"with a claim and with {BY_CLASS}; keep one" in fault


def claim_faults(requests, uses, named=False):
    """Return the faults of a pod with one claim, and with a container for each of `uses`."""
    apps = [container(f"c{number}", mixed=False) for number in range(len(uses))]
    for app, own in zip(apps, uses, strict=True):
        app["resources"]["claims"] = [{"name": "pool", "request": each} for each in own]
    source = {"resourceClaimName" if named else "resourceClaimTemplateName": "t"}
    asking = msgspec.convert(pod("p", *apps, resourceClaims=[{"name": "pool", **source}]), Pod)
    spec = msgspec.convert({"devices": {"requests": requests}}, ClaimSpec)
    settings = rules.WebhookSettings(claimants=claimants(asking, {"pool": spec}))
    return " ".join(rules.spec_faults(asking, settings))


SEAT, GPUS = {"deviceClassName": "shared-cpus"}, {"deviceClassName": "gpu", "count": 4}
TWO_SEATS = [{"name": "a", "exactly": SEAT}, {"name": "b", "exactly": SEAT}]


def first_of(*choices):
    listed = [{"name": f"n{number}", **each} for number, each in enumerate(choices)]
    return [{"name": "a", "firstAvailable": listed}]


@pytest.mark.parametrize(
    ("requests", "uses", "words"),
    [
        ([{"name": "a", "exactly": SEAT | {"count": 8}}], [[""]], "one seat (count: 8); ask for 1"),
        ([{"name": "a", "exactly": SEAT | {"allocationMode": "All"}}], [[""]], "allocationMode"),
        ([{"name": "a", "exactly": SEAT | {"count": 8}}], [[]], "that no container uses"),
        (first_of(SEAT, SEAT | {"count": 2}), [["a"]], "count: 2"),
        (TWO_SEATS, [[""]], "2 requests for a seat"),
        (TWO_SEATS, [["a", "b"]], "2 requests for a seat"),
        (TWO_SEATS, [["a"]], "that no container uses"),
    ],
)
@pytest.mark.parametrize("named", [False, True])
def test_a_container_gets_one_seat_at_most(requests, uses, words, named):
    assert words in claim_faults(requests, uses, named)


@pytest.mark.parametrize(
    ("requests", "uses"),
    [
        ([{"name": "a", "exactly": SEAT | {"count": 1}}, {"name": "b", "exactly": GPUS}], [[""]]),
        (first_of(SEAT, GPUS, SEAT), [["", "a"]]),
        (TWO_SEATS, [["a"], ["b"]]),
        (TWO_SEATS[:1], [[""], [""]]),
    ],
)
def test_one_seat_for_each_container_is_admitted(requests, uses):
    assert claim_faults(requests, uses) == ""


def test_only_a_named_claims_seat_may_be_left_to_another_pod():
    assert claim_faults(TWO_SEATS[:1], [[]], named=True) == ""
    assert "that no container uses" in claim_faults(TWO_SEATS[:1], [[]])


@pytest.mark.parametrize("resource", [BY_CLASS, f"{BY_CLASS}-by-resource"])
@pytest.mark.parametrize("where", ["limits", "requests"])
def test_a_class_as_a_resource_is_one_seat_at_most(resource, where):
    app = container(mixed=False)
    app["resources"].setdefault(where, {})[resource] = "8"
    [fault] = faults(pod("p", app))
    assert fault.endswith(f"{resource}: 8; ask for 1, which grants a whole pool")


def test_a_claim_of_either_class_of_ours_counts():
    app = container(mixed=False)
    app["resources"]["claims"] = [{"name": "pool"}]
    asking = msgspec.convert(pod("p", app), Pod)
    for name, ours in (("shared-cpus", True), ("shared-cpus-by-resource", True), ("gpu", False)):
        request = {"name": "seat", "exactly": {"deviceClassName": name}}
        spec = msgspec.convert({"devices": {"requests": [request]}}, ClaimSpec)
        assert bool(claimants(asking, {"pool": spec})) == ours


@pytest.mark.parametrize(
    ("allocatable", "missing"),
    [
        ({RESOURCE: "1k", BUDGET: "200"}, []),
        ({RESOURCE: "256"}, [BUDGET]),
        ({RESOURCE: "0", BUDGET: "200"}, [RESOURCE]),
        (None, [RESOURCE, BUDGET]),
    ],
)
def test_a_named_node_must_offer_each_resource(allocatable, missing):
    asking = msgspec.convert(pod("p", container(limits={BUDGET: "50"}), nodeName="n1"), Pod)
    node = allocatable and msgspec.convert({"status": {"allocatable": allocatable}}, Node)
    found = rules.node_faults(asking, POLICY, node)
    assert [fault.partition(";")[0].split()[-1] for fault in found] == missing


def test_a_pod_is_refused_only_if_every_node_would():
    manifest = msgspec.convert(pod("a", container(cpu="3")), Pod)
    whole, any_count = rules.NodeTraits({}, cpu_multiple=2), rules.NodeTraits({})
    assert "request 4" in rules.local_faults(manifest, rules.WebhookSettings(), [whole, whole])[0]
    assert rules.local_faults(manifest, rules.WebhookSettings(), [whole, any_count]) == []
