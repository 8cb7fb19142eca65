"""What the webhook makes of the nodes' reports. tests/cluster has the real scheduler."""

import random
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from nodeplugin import names
from nodeplugin.admission import steering
from nodeplugin.admission.node_index import NodeIndex, NodeReport
from nodeplugin.admission.objects import Pod
from nodeplugin.admission.rules import NodeTraits, WebhookSettings, local_faults
from nodeplugin.apiserver import fleet, trust
from testbed import container, pod


def node(name, serves=True, exclusive=False, **fields):
    pool = {"name": "a", "cpus": "2", "max_containers": 2, "budget_total": 100} | fields
    return NodeReport(name, serves, (fleet.PoolStatus(**pool),), exclusive)


NODES = [
    node("open"),
    node("dead", serves=False),
    node("cordoned", cordoned_by=("api",)),
    node("full", containers=2),
    node("offline", cpus=""),
    node("kept", namespaces=("ran",)),
    node("spent", exclusive=True, budget_used=90),
    NodeReport("other", True, (fleet.PoolStatus("b", "3", 0, 2, 0, 100),), False),
]
ALWAYS = {"dead", "cordoned", "full", "offline"}


def parsed(limits=None, affinity=None, **wishes):
    annotations = {names.PREFIX + key.replace("_", "-"): value for key, value in wishes.items()}
    manifest = pod("p", container(limits=limits), annotations=annotations, affinity=affinity or {})
    return msgspec.convert(manifest, Pod)


def steered(made, namespace="ran", nodes=NODES):
    return steering.steered(made, namespace, made.spec.containers, NodeIndex(nodes))


def terms(affinity):
    return affinity["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]


@pytest.mark.parametrize(
    ("made", "namespace", "also"),
    [
        (parsed(), "ran", set()),
        (parsed(), "web", {"kept"}),
        (parsed(pool="a"), "ran", {"other"}),
        (parsed(pool="a,*"), "ran", set()),
        (parsed({names.BUDGET_RESOURCE: "11"}), "ran", {"spent"}),
        (parsed(exclusive_pool="true"), "ran", {"open", "kept", "other"}),
    ],
)
def test_a_ticket_shuns_the_nodes_where_it_would_wait(made, namespace, also):
    [term] = terms(steered(made, namespace))
    assert {each["values"][0] for each in term["preference"]["matchFields"]} == ALWAYS | also


def test_its_own_affinity_stays_and_a_second_pass_adds_nothing():
    own = {"weight": 1, "preference": {"matchExpressions": [{"key": "k", "operator": "Exists"}]}}
    before = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [own]}}
    once = steered(parsed(affinity=before))
    assert (terms(once)[0], len(terms(once)), steered(parsed(affinity=once))) == (own, 2, once)
    assert steered(parsed(), nodes=NODES[:1]) == {}
    many = [node(f"n{number}", serves=False) for number in range(1000)]
    assert len(terms(steered(parsed(), nodes=many))[0]["preference"]["matchFields"]) == 100


@pytest.mark.parametrize(
    ("wishes", "nodes", "words"),
    [
        (
            {"pool": "defualt"},
            NODES,
            "defualt for this namespace, so the pod would wait for good; there are a, b",
        ),
        ({"pool": "x,b"}, NODES, "x for this namespace; there are a, b"),
        ({"pool": "a"}, NODES[1:4], ""),  # the pool is closed for now, but it exists
        ({"pool": "x"}, [], ""),
        ({"exclusive_pool": "true"}, NODES[:1], "no node has allowExclusivePools"),
        ({"exclusive_pool": "true"}, NODES, ""),
    ],
)
def test_a_wish_that_no_node_can_meet_is_warned_of(wishes, nodes, words):
    made = parsed(**wishes)
    said = " ".join(steering.warnings(made, "ran", made.spec.containers, NodeIndex(nodes)))
    assert (words in said, bool(said)) == (True, bool(words))


@pytest.mark.parametrize(
    ("namespace", "age", "alive"), [("own", 85, True), ("own", 95, False), ("x", 0, False)]
)
def test_only_a_fresh_heartbeat_in_its_own_namespace_counts(namespace, age, alive):
    reported = {"metadata": {"name": "n"}, "status": {"leaseNamespace": "own"}}
    lease = {
        "metadata": {"name": fleet.heartbeat_name("n"), "namespace": namespace},
        "spec": {"renewTime": datetime.now(UTC) - timedelta(seconds=age)},
    }
    found = [msgspec.convert(reported, fleet.SharedCpuNode)], [msgspec.convert(lease, fleet.Lease)]
    assert bool(trust.living(*found)) == alive


def test_a_tuned_pod_is_steered_to_a_node_that_has_its_knob_and_refused_with_none():
    offers = {"has": {"interrupts": ""}, "lacks": {"interrupts": "it is read-only"}, "bars": {}}
    nodes = [node(name)._replace(knobs=knobs) for name, knobs in offers.items()]
    made = parsed(interrupts="avoid")
    [term] = terms(steered(made, nodes=nodes))
    assert [each["values"] for each in term["preference"]["matchFields"]] == [["lacks"], ["bars"]]
    assert local_faults(made, WebhookSettings(), list(map(NodeTraits, offers.values()))) == []
    assert local_faults(made, WebhookSettings(), [NodeTraits(offers["lacks"])]) == [
        'container "app": annotation nodeplugin.io/interrupts: it is read-only'
    ]


def test_the_index_follows_nodes_that_come_change_and_go():
    dice, index, nodes = random.Random(1), NodeIndex(), {}
    made, shut = parsed(), [each._replace(name="") for each in NODES if each.name in ALWAYS]
    for _ in range(500):
        name = f"n{dice.randrange(20)}"
        if dice.random() < 0.3:
            index.remove(name)
            nodes.pop(name, None)
        else:
            nodes[name] = dice.choice(NODES)._replace(name=name)
            index.put(nodes[name])
        closed = {n.name for n in nodes.values() if n._replace(name="") in shut}
        affinity = steering.steered(made, "ran", made.spec.containers, index)
        fields = terms(affinity)[0]["preference"]["matchFields"] if affinity else ()
        assert {each["values"][0] for each in fields} == closed
    for name in nodes:
        index.remove(name)
    assert (index.everyone, index.kinds, index.pools) == (0, {}, {})


def test_a_review_has_no_more_to_look_at_among_many_nodes_than_among_few():
    many = NodeIndex(each._replace(name=f"{each.name}{n}") for n in range(500) for each in NODES)
    few = NodeIndex(NODES)
    assert (many.kinds.keys(), many.pools.keys()) == (few.kinds.keys(), few.pools.keys())
