"""The affinity that the webhook adds to keep the pods of a group on one node."""

from copy import deepcopy

import msgspec
import pytest

from nodeplugin.admission import coschedule
from nodeplugin.admission.coschedule import MEMBER_LABEL
from nodeplugin.admission.objects import Node, Pod
from nodeplugin.admission.rules import WebhookSettings
from testbed import container, pod
from tests.admission_support import member

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
NODES = {
    "open": {"status": {"conditions": [{"type": "Ready", "status": "True"}]}},
    "cordoned": {"spec": {"unschedulable": True}},
    "dead": {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}},
    "deleted": None,
}
OWN_TERM = {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "zone", "future": 1}


def joins(manifest):
    parsed = msgspec.convert(manifest, Pod)
    return coschedule.membership(parsed, "ran", WebhookSettings().askers(parsed))


def operations(manifest, members=(), fresh_id="new", nodes=NODES):
    return coschedule.patch(
        msgspec.convert(manifest, Pod),
        joins(manifest),
        fresh_id,
        msgspec.convert(members, list[Pod]),
        msgspec.convert(nodes, dict[str, Node | None]),
    )


def admit(manifest, members=(), fresh_id="new", nodes=NODES):
    patched = deepcopy(manifest)
    for operation in operations(manifest, members, fresh_id, nodes):
        *parents, key = operation["path"].split("/")[1:]
        target = patched
        for parent in parents:
            target = target[parent]
        target[key.replace("~1", "/")] = operation["value"]
    return patched


def running(name, node, members=()):
    return admit(member(name, mode="required", nodeName=node), members, name)


def follows(seeker, other):
    """Tell whether the scheduler would count `other` towards the required affinity of `seeker`."""
    labels = other["metadata"]["labels"]
    tests = {
        "Exists": lambda clause: clause["key"] in labels,
        "In": lambda clause: labels.get(clause["key"]) in clause["values"],
        "NotIn": lambda clause: labels.get(clause["key"]) not in clause["values"],
    }
    [term] = seeker["spec"]["affinity"]["podAffinity"][REQUIRED]
    return all(tests[c["operator"]](c) for c in term["labelSelector"]["matchExpressions"])


def test_the_default_is_only_a_preference():
    affinity = admit(member("p"))["spec"]["affinity"]
    assert list(affinity) == ["podAffinity"]
    assert list(affinity["podAffinity"]) == [PREFERRED]


@pytest.mark.parametrize("mode", ["preferred", "required", "isolate"])
def test_own_affinity_is_kept_and_a_second_pass_adds_nothing(mode):
    terms = {REQUIRED: [OWN_TERM], PREFERRED: [{"weight": 1, "podAffinityTerm": OWN_TERM}]}
    own = {"nodeAffinity": {"any": "thing"}, "podAffinity": terms, "podAntiAffinity": terms}
    patched = admit(member("p", mode=mode, affinity=own))
    affinity = patched["spec"]["affinity"]
    assert affinity != own
    assert affinity["nodeAffinity"] == {"any": "thing"}
    for kind in ("podAffinity", "podAntiAffinity"):
        assert {strength: found[:1] for strength, found in affinity[kind].items()} == terms
    assert operations(patched, fresh_id="newer") == []


@pytest.mark.parametrize(
    ("node", "followed"),
    [("open", True), ("", True), ("cordoned", False), ("dead", False), ("deleted", False)],
)
def test_a_member_is_followed_while_its_node_takes_pods(node, followed):
    old = running("old", node)
    new = admit(member("new", mode="required"), [old])
    assert follows(new, old) == followed
    assert follows(new, new)


def test_pods_admitted_during_a_drain_follow_each_other_whatever_they_saw():
    old = running("old", "cordoned")
    early = admit(member("early", mode="required"), [old], "early")
    late = admit(member("late", mode="required"), [], "late")
    assert follows(early, late)
    assert follows(late, early)


def test_an_uncordon_does_not_pull_the_group_back():
    old = running("old", "cordoned")
    moved = running("moved", "open", [old])
    new = admit(member("new", mode="required"), [old, moved], nodes=NODES | {"cordoned": {}})
    assert follows(new, moved)
    assert not follows(new, old)


def test_members_that_have_gone_are_forgotten():
    moved = running("moved", "open", [running("gone", "cordoned")])
    assert "gone" in str(moved["spec"]["affinity"])
    assert "gone" not in str(admit(member("new", mode="required"), [moved]))


def test_a_copy_of_a_member_gets_an_id_of_its_own():
    old = running("old", "cordoned")
    copy = admit(old, [old])
    assert copy["metadata"]["labels"][MEMBER_LABEL] == "new"
    assert follows(copy, copy)
    assert not follows(copy, old)


def test_a_pod_that_only_wears_the_label_is_not_followed():
    bystander = pod("web", container(mixed=False), labels={"nodeplugin.io/group": "du"})
    assert joins(bystander) is None
    assert not follows(admit(member("new", mode="required")), bystander)


@pytest.mark.parametrize(
    "manifest", [pod("p"), member("p", ""), member("p", "a,b"), member("p", mode="always")]
)
def test_no_group_and_bad_values_are_left_to_validation(manifest):
    assert joins(manifest) is None


def test_the_strictest_container_decides():
    manifest = member("p", containers=[container("a"), container("b")])
    manifest["metadata"]["annotations"] = {"nodeplugin.io/coschedule.b": "isolate"}
    assert joins(manifest).mode == "isolate"


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (member("p", "", "required"), ["does nothing without the label"]),
        (
            member("p", mode="required", affinity={"podAffinity": {REQUIRED: [OWN_TERM]}}),
            ["Pending"],
        ),
        (member("p", affinity={"podAffinity": {REQUIRED: [OWN_TERM]}}), []),
        (running("p", "open"), []),
    ],
)
def test_warnings(manifest, words):
    parsed = msgspec.convert(manifest, Pod)
    found = coschedule.warnings(parsed, parsed.all_containers)
    assert all(word in warning for word, warning in zip(words, found, strict=True))
