"""Which cores a pool borrows. Core N has CPUs N and N+8; NUMA node 0 has cores 0 to 3."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeplugin.config import Config
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.placement.borrowing import cores_with, lend, place
from nodeplugin.pools import resolve_layout
from tests.machines import build_machine, cpus

MACHINE, RESERVED = build_machine(cores=4, threads=2), cpus("0")


def loans(held="", now=(), split="numa", cores=1, machine=MACHINE, system=""):
    config = Config(split_by=split, cores_per_pool=cores, reserved_cpus=cpus(system))
    layout = resolve_layout(config, machine)
    current = {pool.name: cpus(each) for pool, each in zip(layout.pools, now, strict=False)}
    layout = layout.lending(lend(layout, RESERVED, cpus(held), current), RESERVED)
    return [f"{pool.cpus} {place(layout, pool, RESERVED)}" for pool in layout.pools]


CASES = {
    "the last cores": ({}, ["3,11 home", "7,15 home"]),
    "two each": ({"cores": 2}, ["2-3,10-11 home", "6-7,14-15 home"]),
    "no sibling of an exclusive CPU": ({"held": "11,7"}, ["2,10 home", "6,14 home"]),
    "none of the system's": ({"system": "0,3"}, ["2,10 home", "7,15 home"]),
    "none that is isolated": (
        {"machine": replace(MACHINE, isolated=cpus("2-3,15"))},
        ["1,9 home", "6,14 home"],
    ),
    "what it has": ({"now": ["1,9", "4,12"]}, ["1,9 home", "4,12 home"]),
    "fewer before further": ({"cores": 2, "held": "1-2"}, ["3,11 short", "6-7,14-15 home"]),
    "further away": ({"held": "1-3"}, ["6,14 far", "7,15 home"]),
    "the last free core together": ({"held": "1-6"}, ["7,15 far", "7,15 home"]),
    "reserved at last": ({"held": "1-7"}, ["0 reserved", "0 reserved"]),
    "home again": ({"held": "1-2", "now": ["6,14", "7,15"]}, ["3,11 home", "7,15 home"]),
    "not a guest's": ({"held": "1-3,7", "now": ["6,14", "7,15"]}, ["6,14 far", "5,13 home"]),
    "one pool, where the kubelet comes last": ({"split": "none"}, ["7,15 home"]),
    "which is the emptier node": ({"split": "none", "held": "4,12"}, ["3,11 home"]),
}


@pytest.mark.parametrize(("situation", "expected"), CASES.values(), ids=CASES)
def test_what_pools_borrow(situation, expected):
    assert loans(**situation) == expected


def test_a_pool_goes_to_the_nearest_node_with_a_free_core():
    four_nodes = build_machine(nodes=2, cores=3)
    assert loans(held="3-5", machine=four_nodes)[:2] == ["2 home", "1 far"]


@given(
    st.lists(st.sets(st.integers(1, 15)).map(CpuSet.of), max_size=6),
    st.sampled_from(["none", "numa", "l3"]),
    st.integers(1, 5),
)
def test_a_pool_is_never_empty_has_no_held_core_and_stays_put(history, split, cores):
    layout, current = resolve_layout(Config(split_by=split, cores_per_pool=cores), MACHINE), {}
    for held in (NO_CPUS, *history):
        current = lend(layout, RESERVED, held, current)
        taken = cores_with(MACHINE.cores, held | RESERVED)
        for lent in current.values():
            if taken == MACHINE.online:
                assert lent == RESERVED
            else:
                assert (bool(lent), lent & taken) == (True, NO_CPUS)
                assert lent == cores_with(MACHINE.cores, lent)
        assert lend(layout, RESERVED, held, current) == current
