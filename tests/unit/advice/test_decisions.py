"""What `advise` makes of threads with known duties. The answers are worked out by hand."""

from dataclasses import replace
from itertools import count

import pytest
import yaml
from rich.console import Console

from nodeplugin.advice.observed import ContainerUse, Mixed, NodeCpus, Occupant, ThreadUse
from nodeplugin.advice.verdict import judge
from nodeplugin.cli.advice_report import draw
from nodeplugin.placement.annotations import parse_wishes
from nodeplugin.placement.threads.names import matcher
from tests.machines import build_machine, cpus

WINDOWS, MAIN = 40, 100
TICKET, BUDGET = "openshift.io/shared-cpus", "nodeplugin.io/shared-cpu-percent"
FLAT = NodeCpus(build_machine(sockets=1, cores=32), cpus("0"))
TWO_NODES = NodeCpus(build_machine(cores=16), cpus("0"))
WHOLE_CORES = NodeCpus(build_machine(sockets=1, cores=16, threads=2), cpus("0,16"), multiple=2)
_ids = count(1000)


def thread(name, ran=0.0, waited=0.0, on="", process=MAIN, **fields):
    ran = ran if isinstance(ran, list) else [ran] * WINDOWS
    polled = sum(share + waited >= 0.9 for share in ran)
    fields = {"id": next(_ids), "polled": polled} | fields
    return ThreadUse(
        process=process, name=name, mask=cpus(on), ran=ran, waited=[waited] * len(ran), **fields
    )


def seen(exclusive, *threads, main=0.0, short_lived=0.0, throttled=False, parents=(), **subject):
    subject = {"pod": f"pod-{exclusive}", "container": "app"} | subject
    own = cpus(exclusive)
    threads = [replace(t, mask=t.mask or own) for t in (thread("app", main, id=MAIN), *threads)]
    return ContainerUse(
        Occupant("ns", exclusive=own, **subject),
        threads,
        {MAIN: 1, **dict(parents)},
        [short_lived] * WINDOWS,
        [throttled] * WINDOWS,
    )


def poller(first, logger=0.2, **options):
    pinned = thread("poller", 1, on=f"{first}"), thread("logger", logger, on=f"{first + 1}")
    return seen(f"{first}-{first + 1}", *pinned, **options)


def node_advice(*containers, node=FLAT):
    return judge(node, containers, WINDOWS, [])


def advice(container, node=FLAT):
    return node_advice(container, node=node).containers[0]


def many(number, name, *duty, **fields):
    return [thread(name.format(n), *duty, **fields) for n in range(number)]


def spin(name="poller", **fields):
    return thread(name, 1, **fields)


ONE_SPIKE = [0.9] + [0.1] * (WINDOWS - 1)
SUCCESSORS = [thread(f"job{n}", [1.0] * 10, first=10 * n) for n in range(4)]
CASES = {  # the container; its suggested CPUs, its budget, and whether that takes a pool
    "poller": (poller(2), 1, 20, True),
    "idle": (seen("2-5"), 1, 5, False),
    "busy server": (seen("2-5", *many(4, "w{}", 0.8)), 4, 5, False),
    "server that spreads its work": (seen("2-5", *many(16, "w{}", 0.1)), 4, 160, False),
    "starved thread": (seen("2-3", spin(on="2"), thread("b", 0.02, 0.98, on="2")), 2, 5, False),
    "wait behind its own poller": (
        seen("2", thread("p", 0.7, 0.3), thread("b", 0.3, 0.3)),
        1,
        30,
        False,
    ),
    "wait behind a stranger": (seen("2", thread("b", 0.2, 0.1)), 1, 30, False),
    "herd": (seen("2-3", spin(on="2"), *many(10, "h{}", 0.03, 0.25, on="3")), 1, 30, True),
    "one spike": (poller(2, ONE_SPIKE), 1, 10, True),
    "heavy housekeeping": (seen("2-4", spin(), *many(3, "h{}", 0.3)), 3, 90, False),
    "short-lived children": (poller(2, 0, short_lived=0.3), 2, 30, False),
    "busy main thread": (poller(2, 0, main=0.3), 2, 30, False),
    "sleeping real-time thread": (seen("2-4", spin(), thread("rt", real_time=True)), 2, 5, True),
    "idle virtual CPUs": (seen("2-5", *many(3, "CPU {}/KVM")), 3, 5, True),
    "idle shard": (seen("2-3", spin("s0", on="2"), thread("s1", on="3")), 2, 5, False),
    "lukewarm fellow workers": (seen("2-3", spin("w0"), thread("w1", 0.3)), 2, 30, False),
    "hot threads in turn": (seen("2-5", *SUCCESSORS), 1, 5, True),
    "throttled": (poller(2, throttled=True), 2, 20, False),
    "large init container": (poller(2, pod_floor=2), 2, 20, False),
}


@pytest.mark.parametrize(("container", "needs", "budget", "pooled"), CASES.values(), ids=CASES)
def test_what_a_container_needs(container, needs, budget, pooled):
    got = advice(container)
    assert (got.suggested_cpus, got.budget, got.uses_pool) == (needs, budget, pooled)
    if needs == got.cpus:
        assert (got.resources, got.annotations) == ({}, {})
    else:
        limits = {"cpu": needs} | ({TICKET: 1} if pooled else {})
        assert got.resources == {"requests": {"cpu": needs}, "limits": limits}


HELPER = {"process": 200, "id": 200}
ROUTES = {
    "quiet threads leave a poller": (poller(2, 0.04), {}),
    "a livelier one is named": (poller(2), {"housekeeping": "logger"}),
    "a poller's child leaves": (
        seen("2-3", spin(), thread("save", 0.3, **HELPER), parents={200: MAIN}),
        {},
    ),
    "a process beside it is named": (
        seen("2-3", spin(), thread("save", 0.3, **HELPER), parents={200: 1}),
        {"housekeeping": "save"},
    ),
    "unpinned hot threads displace nobody": (
        seen("2-4", spin("rx"), spin("tx"), *many(5, "log-{}", 0.04)),
        {"housekeeping": "log-*"},
    ),
    "only pin moves a main thread": (seen("2-3", spin(), main=0.3), {"pin": "poller"}),
    "a name is no pattern": (
        seen("2-3", spin(), thread("a,*[\x1b\n", 0.2)),
        {"housekeeping": "a?????"},
    ),
    "nor may its pattern catch a hot thread": (
        seen("2-3", spin(), thread("p*ller", 0.2)),
        {"pin": "poller"},
    ),
}


@pytest.mark.parametrize(("container", "wanted"), ROUTES.values(), ids=ROUTES)
def test_how_the_housekeeping_gets_to_the_pool(container, wanted):
    got = advice(container)
    assert got.uses_pool
    assert got.annotations == {f"nodeplugin.io/{word}.app": text for word, text in wanted.items()}
    if patterns := parse_wishes(got.annotations, {}, "app").housekeeping:
        assert not any(matcher(patterns)(hot.name) for hot in got.hot_threads)


def test_a_budget_is_offered_only_together_with_pin():
    unpinned = advice(seen("2-3", spin(), thread("logger", 0.2)))
    assert f'{BUDGET}: 20 together with nodeplugin.io/pin.app: "poller"' in unpinned.reason
    assert "Name no budget" in advice(poller(2)).reason


@pytest.mark.parametrize(
    ("threads", "told"),
    [
        ([spin("dpdk-worker3", on="3")], "--lcores"),
        ([thread("app", 0.1, is_go=True)], "GOMAXPROCS"),
        ([thread("VM Thread")], "ActiveProcessorCount"),
        (many(4, "pool-{}", 0.05), '4 threads called "pool-*" on 4 CPUs'),
    ],
)
def test_a_program_that_counts_its_cpus_gets_a_warning(threads, told):
    [warning] = (each for each in advice(seen("2-5", *threads)).warnings if "a worker" in each)
    assert told in warning


@pytest.mark.parametrize(
    ("threads", "needs", "pooled"),
    [
        ([], 2, False),
        ([spin()], 2, False),
        ([spin("a", on="2"), spin("b", on="18")], 2, True),
        ([spin("a", on="2"), spin("b", on="3")], 4, False),  # they chose a core each
        ([spin("a"), spin("b"), spin("c")], 4, False),
    ],
)
def test_only_whole_cores_are_freed(threads, needs, pooled):
    got = advice(seen("2-3,18-19", *threads), WHOLE_CORES)
    assert (got.suggested_cpus, got.uses_pool) == (needs, pooled)


def test_an_init_container_holds_cpus_for_its_whole_pod():
    pair = (seen(own, pod="p", container=own, pod_floor=3) for own in ("2-3", "4-5"))
    assert node_advice(*pair).freed_cpus == 1


@pytest.mark.parametrize(
    ("budget", "throttled", "fits", "raised"),
    [(0, False, None, 0), (25, False, True, 0), (20, True, False, 30), (90, False, False, 0)],
)
def test_a_mixed_container_is_told_whether_its_budget_fits(budget, throttled, fits, raised):
    mixed = Mixed(budget, names_budget=True)
    got = advice(seen("2", spin(), thread("log", 0.2, on="1"), mixed=mixed, throttled=throttled))
    assert (got.request_fits, got.budget_fits) == (True, fits)
    assert got.resources.get("limits", {}) == ({BUDGET: raised} if raised else {})


def test_a_budget_is_not_blamed_for_a_hold_to_its_share():
    crowder = thread("log", 0.5, waited=0.5, on="1")
    held = replace(seen("2", spin(), crowder, mixed=Mixed(75, names_budget=True)), held_back=True)
    got = advice(held)
    assert (got.budget_fits, BUDGET in got.resources.get("limits", {})) == (None, False)
    assert "holds it to its share" in got.reason


def test_a_mixed_container_that_asks_for_too_much_keeps_its_annotation():
    got = advice(poller(2, mixed=Mixed(housekeeping=("bio_*",))))
    assert (got.request_fits, got.resources["limits"]) == (False, {"cpu": 1})
    assert got.annotations == {"nodeplugin.io/housekeeping.app": "bio_*,logger"}


NODES = {  # freed, pool, whether to adopt, and the last flag of plan
    "one pod": (FLAT, [poller(2)], 1, 1, False, "machine=1"),
    "three pods": (FLAT, [poller(n) for n in (2, 4, 6)], 3, 1, True, "machine=1"),
    "busier ones": (FLAT, [poller(n, 0.4) for n in (2, 4)], 2, 2, False, "machine=2"),
    "only lower requests": (FLAT, [poller(2), seen("4-7")], 4, 1, False, "machine=1"),
    "a pool on each": (TWO_NODES, [poller(n) for n in (2, 4, 20)], 3, 2, True, "numa=1"),
    "only one pool pays": (TWO_NODES, [poller(n) for n in (2, 20)], 2, 1, True, "machine=1"),
    "a pool is a whole core": (WHOLE_CORES, [seen("2,18")], 0, 2, False, "machine=1"),
}


@pytest.mark.parametrize(
    ("node", "pods", "freed", "pool", "adopt", "flag"), NODES.values(), ids=NODES
)
def test_whether_pools_pay(node, pods, freed, pool, adopt, flag):
    got = node_advice(*pods, node=node)
    assert (got.freed_cpus, got.pool_cpus, got.net_cpus) == (freed, pool, freed - pool)
    assert (got.adopt, "Do not adopt" in got.verdict) == (adopt, not adopt)
    assert got.plan_flags == ("--system-cores", "1", "--shared-cores-per", flag)


def test_a_node_that_has_adopted_is_credited_with_what_it_saves():
    pods = (seen(n, spin(), thread("log", 0.2, on="1"), mixed=Mixed()) for n in "234")
    got = node_advice(*pods, node=replace(FLAT, reserved=cpus("0-1"), pools=cpus("1")))
    assert (got.freed_cpus, got.adopt) == (0, True)
    assert "they save 3 CPUs now" in got.verdict


def test_a_machine_with_no_room_for_a_pool_gets_no_flags():
    got = node_advice(seen("1", spin()), node=NodeCpus(build_machine(1, cores=2), cpus("0")))
    assert (got.net_cpus, got.adopt, got.plan_flags) == (-1, False, ())


def test_the_change_can_be_pasted_from_a_narrow_terminal_and_names_are_plain_text():
    out = Console(width=40, markup=False)
    with out.capture() as captured:
        out.print(draw(node_advice(poller(2), seen("4", spin("\x1b[2J")))), crop=False)
    assert "\x1b[2J" not in captured.get()
    change = captured.get().partition("keep its other keys:\n")[2].partition("\n\n")[0]
    assert yaml.safe_load(change) == {
        "annotations": {"nodeplugin.io/housekeeping.app": "logger"},
        "resources": {"requests": {"cpu": 1}, "limits": {"cpu": 1, TICKET: 1}},
    }
