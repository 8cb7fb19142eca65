"""Tables with answers worked out from the order of preference in docs/placement.md."""

from dataclasses import replace
from itertools import count

import pytest

from nodeplugin.config import Config, Pool
from nodeplugin.cpuset import NO_CPUS
from nodeplugin.host.sysfs import read_machine
from nodeplugin.placement.annotations import parse_wishes
from nodeplugin.placement.decide import decide
from nodeplugin.placement.grant import Grant, Request
from nodeplugin.placement.ledger import Ledger
from nodeplugin.pools import resolve_layout
from tests.machines import CAPTURES, build_machine, capture_sysfs, cpus
from tests.placement import plan_moves

# The machine has two sockets, each with two NUMA nodes of two caches. CPUs 0-3 are a cache, 0-7 a
# node and 0-15 a socket.
MACHINE = build_machine(nodes=2, caches=2, cores=4)
POOLS = (
    Pool("cache", cpus("0"), 2),
    Pool("node", cpus("4-5")),
    Pool("socket", cpus("8")),
    Pool("far", cpus("16")),
)
LAYOUT = resolve_layout(Config(pools=POOLS, allow_exclusive_pools=True), MACHINE)
_numbers = count()


def ask(pod=None, group="", budget=0, device=NO_CPUS, exclusive="2", namespace="ran", **keys):
    name = f"c{next(_numbers)}"
    annotations = {f"nodeplugin.io/{key.replace('_', '-')}": text for key, text in keys.items()}
    wishes = parse_wishes(annotations, {"nodeplugin.io/group": group}, name)
    pod = pod or name
    return Request(name, namespace, pod, pod, name, cpus(exclusive), wishes, budget, device)


def ledger_of(*placed):
    ledger = Ledger()
    for name, request in placed:
        ledger.put(Grant(request, name, next(p.cpus for p in POOLS if p.name == name)))
    return ledger


HELD = [("cache", ask(group="g", exclusive_pool="true"))]
FULL = [("cache", ask()), ("cache", ask())]
CASES = {
    "nearest when all else is equal": (ask(), [], {}, "cache"),
    "load spreads within the level": (ask(), [("cache", ask())], {}, "node"),
    "load is per CPU": (ask(), [("cache", ask()), ("node", ask())], {}, "node"),
    "but not beyond it": (ask(preferred_topology="l3"), [("cache", ask())], {}, "cache"),
    "a wider level": (ask(preferred_topology="socket"), [*FULL, ("node", ask())], {}, "socket"),
    "distance beats load outside": (
        ask(), [("socket", ask())], {"cordoned": {"cache", "node"}}, "socket",
    ),
    "a preference never refuses": (ask(), [], {"cordoned": {"cache", "node", "socket"}}, "far"),
    "the list wins": (ask(pool="far,cache", group="g"), [("cache", ask(group="g"))], {}, "far"),
    "the list is strict under load": (ask(pool="far,*"), [("far", ask())], {}, "far"),
    "the star is the rest": (ask(pool="gone,far,*"), [], {"cordoned": {"far"}}, "cache"),
    "the group beats nearness": (ask(group="g"), [("far", ask(group="g"))], {}, "far"),
    "groups end at the namespace": (
        ask(group="g"), [("far", ask(group="g", namespace="other"))], {}, "cache",
    ),
    "a cordoned group goes on together": (
        ask(group="g"),
        [("far", ask(group="g")), ("far", ask(group="g")), ("socket", ask(group="g"))],
        {"cordoned": {"far"}},
        "socket",
    ),
    "the pod beats the last pool": (
        ask(pod="p"), [("node", ask(pod="p"))], {"last_pool": "cache"}, "node",
    ),
    "nearness beats the pod": (ask(pod="p"), [("far", ask(pod="p"))], {}, "cache"),
    "the last pool beats load": (ask(), [("node", ask())], {"last_pool": "node"}, "node"),
    "nearness beats the last pool": (ask(), [], {"last_pool": "far"}, "cache"),
    "a device moves the anchor": (ask(near="nic:x", device=cpus("16-23")), [], {}, "far"),
    "an unknown device does not": (ask(near="nic:x"), [], {}, "cache"),
    "budgets fit or move on": (ask(budget=101), [], {}, "node"),
    "an exclusive pool is an empty one": (
        ask(exclusive_pool="true"), [("cache", ask()), ("node", ask())], {}, "socket",
    ),
    "others stay out of it": (ask(preferred_topology="l3"), HELD, {}, "node"),
    "its group comes in": (ask(group="g"), HELD, {}, "cache"),
    "the wait ends": (ask(pool="cache,far", fallback_after="30s"), FULL, {"waited": 30}, "far"),
    "a free first choice": (ask(pool="cache,far", fallback_after="1h"), [], {}, "cache"),
}  # fmt: skip


@pytest.mark.parametrize(("request_", "placed", "extra", "want"), CASES.values(), ids=CASES)
def test_grants(request_, placed, extra, want):
    decision = decide(
        LAYOUT, **{"cordoned": set(), **extra}, ledger=ledger_of(*placed), request=request_
    )
    assert decision.pool.name == want
    assert {pool.name for pool in POOLS} <= {verdict.pool for verdict in decision.verdicts}


REFUSALS = [
    (
        ask(required_topology="l3"),
        FULL,
        ["cache: full", "far: not on the same L3 cache as CPU 2, as required"],
    ),
    (ask(pool="cache,gone"), FULL, ["gone: not on this node", "node: not listed"]),
    (ask(pool="cache,*", fallback_after="1m"), FULL, ["waiting up to 60s", "cache: full"]),
    (ask(preferred_topology="l3", fallback_after="9s"), FULL, ["waiting up to 9s"]),
    (ask(near="nic:x", required_topology="numa"), [], ["locality of nic:x is unknown"]),
    (ask(pool="cache", budget=60), [("cache", ask(budget=50))], ["50 left and 60 asked"]),
    (ask(pool="cache"), HELD, ["held by another"]),
    (ask(pool="cache", exclusive="0"), [], ["one of its exclusive CPUs"]),
]


@pytest.mark.parametrize(("request_", "placed", "texts"), REFUSALS)
def test_refusals_carry_their_reasons(request_, placed, texts):
    decision = decide(LAYOUT, set(), ledger_of(*placed), request_)
    assert decision.pool is None
    for text in texts:
        assert text in decision.reason


def test_the_operator_limits_exclusive_pools_and_the_total():
    layout = replace(LAYOUT, config=Config(max_containers=2))
    assert (
        "allowExclusivePools" in decide(layout, set(), Ledger(), ask(exclusive_pool="true")).reason
    )
    assert "maxContainers 2" in decide(layout, set(), ledger_of(*FULL), ask()).reason


# Each row is a machine, its shared CPUs, the split, the exclusive CPUs and the expected pool.
ON_REAL_MACHINES = [
    ("intel-2s-cascadelake-interleaved", "2-3,42-43", "numa", "5,45", "numa1"),
    ("intel-2s-icelake-interleaved", "2-3", "socket", "6", "socket0"),
    ("amd-4s-sparse-nodes", "0,18,42", "numa", "19-20", "numa33"),
    ("amd-ryzen1600-nics", "0,3", "l3", "4,10", "l3-3"),
    # Node 3 has no pool, and node 2 is on the same socket.
    ("arm-2s-kunpeng920", "0,64", "numa", "100", "numa2"),
    ("arm-2s-kunpeng920", "0,64", "socket", "100", "socket1"),
    ("intel-2s-offline-cpu0-node0", "4-5", "numa", "6", "numa0"),  # CPUs that no node lists
    ("power7-256-sparse-nodes", "0,224", "numa", "228", "numa13"),
    ("vm-virtio-no-l3", "0", "socket", "1", "socket0"),
]


def test_on_named_machines():
    rows = [(build_machine(interleaved=True), "2-3", "numa", "5", "numa1")]
    rows += [
        (read_machine(capture_sysfs(r[0])), *r[1:]) for r in ON_REAL_MACHINES if r[0] in CAPTURES
    ]
    for machine, shared, split, exclusive, want in rows:
        layout = resolve_layout(Config(cpus(shared), split), machine)
        assert decide(layout, set(), Ledger(), ask(exclusive=exclusive)).pool.name == want


def drained(pool, *placed):
    ledger = ledger_of(*placed)
    steps = plan_moves(LAYOUT, {pool}, ledger, [g for g in ledger if g.pool == pool], leave=pool)
    return [step.after.pool if step.after else step.reason for step in steps]


def test_a_group_moves_whole_or_not_at_all():
    assert drained("far", *[("far", ask()) for _ in range(2)]) == ["cache", "node"]
    assert drained("far", *[("far", ask(group="g")) for _ in range(3)]) == ["node"] * 3
    stuck = drained("far", ("far", ask(group="g")), ("far", ask(group="g", pool="far")))
    assert sorted(reason[:18] for reason in stuck) == ["no one pool can ta", "no other pool can "]
