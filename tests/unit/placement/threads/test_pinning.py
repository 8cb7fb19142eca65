"""Which exclusive CPU each thread gets when it is pinned by name."""

import pytest

from nodeplugin.errors import BadInputError
from nodeplugin.placement.annotations import parse_wishes
from nodeplugin.placement.threads.model import Cpus, Given, KnownThread, Why
from nodeplugin.placement.threads.names import matcher
from nodeplugin.placement.threads.pinning import assign, plan, shortfalls
from tests.machines import build_machine, cpus

CORES = build_machine(cores=4, threads=2).cores  # CPUs N and N+8 are a core
POOL = "0"


def masks(listed):
    return {thread: set(cpus(mask)) for thread, mask in listed.items()}


@pytest.mark.parametrize(
    ("exclusive", "found", "want"),
    [
        ("2-3,10-11", {}, {1: 2, 2: 3, 3: 10}),
        ("1-2,10", {}, {1: 2, 2: 1, 3: 10}),  # CPU 1's sibling is somebody else's
        ("2,10", {}, {1: 2, 2: 10}),
        ("2-3,10-11", {1: "10"}, {2: 3, 3: 2}),
        # Threads 8 and 9 match no name, and have pinned themselves.
        ("2-3,10-11", {9: "2", 8: "3,11"}, {1: 10}),
        ("2-3", {1: "2-3"}, {}),
    ],
)
def test_whole_cores_come_first_and_pinned_threads_stay(exclusive, found, want):
    listed = masks(dict.fromkeys((3, 2, 1, 9), POOL) | found)
    assert assign((3, 2, 1), listed, cpus(exclusive), CORES) == want


@pytest.mark.parametrize(
    ("matching", "found", "want"),
    [
        ((1, 2), {1: "2", 2: "3"}, []),
        ((1, 2), {1: "2", 2: POOL}, []),  # thread 2 is yet to be pinned
        ((), {1: POOL}, ["pin-no-match"]),
        ((1, 2, 3), {1: "2", 2: "3", 3: POOL}, ["pin-too-many"]),
        ((1,), {1: "2", 2: "2"}, ["pin-cpu-shared"]),
    ],
)
def test_what_pinning_cannot_mend_is_told(matching, found, want):
    named = dict.fromkeys(found, "pmd\x1b[2J")
    told = list(shortfalls(["pmd*"], matching, named, masks(found), cpus("2-3")))
    assert [code for code, _, _ in told] == want
    assert all(message.isprintable() for _, message, _ in told)


def thread(number, mask, process=1, quiet=True, pinned=False, **facts):
    made = KnownThread(number, process, number, "t", frozenset(cpus(mask)), **facts)
    made.activity.quiet = 9 * quiet
    made.given = Given(Why.PIN, made.mask, made.mask) if pinned else None
    return made


BORN = {"inherited": True}


@pytest.mark.parametrize(
    ("matching", "others", "nested", "want"),
    [
        # What is born on a pinned thread's CPU leaves it, for a free CPU if it matches.
        ([thread(2, "2", pinned=True)], [thread(3, "2", quiet=False, **BORN)], {}, {3: ""}),
        ([thread(2, "2", pinned=True), thread(3, "2", **BORN)], [], {}, {3: "3"}),
        ([thread(2, "2", pinned=True), thread(3, "2", 3, **BORN)], [], {9: {3}}, {3: ""}),
        ([thread(2, "2", pinned=True)], [thread(3, "2", real_time=True, **BORN)], {}, {}),
        # The program has put both there itself.
        ([thread(2, "2"), thread(3, "2", **BORN)], [], {}, {}),
        ([thread(2, "2")], [thread(3, "2", quiet=False, **BORN)], {}, {}),
        # Only a quiet thread that inherited its mask gives way, and only if it must.
        ([thread(5, POOL)], [thread(2, "2"), thread(3, "3", **BORN)], {}, {3: "", 5: "3"}),
        ([thread(5, POOL)], [thread(2, "2"), thread(3, "3", quiet=False, **BORN)], {}, {}),
        ([thread(5, POOL)], [thread(3, "3", **BORN)], {}, {5: "2"}),
    ],
)
def test_a_cpu_is_cleared_of_threads_that_only_inherited_it(matching, others, nested, want):
    own = Cpus(frozenset({2, 3}), frozenset({0}))
    inside = [each for each in matching + others if each.mask <= own.exclusive]
    changes = plan(inside, matching, own, CORES, nested)
    assert {t.id: wanted.mask for t, wanted in changes.items()} == masks(want)


def pin(text):
    return parse_wishes({"nodeplugin.io/pin": text}, {}, "app").pin


def test_patterns_are_globs_of_the_whole_name():
    matches = matcher(pin(" pmd-*, reactor_[0-3] ,io?,a.b,[[x,"))
    names = ["pmd-c04/id:9", "reactor_3", "io1", "a.b", "[[x", "reactor_4", "xpmd-1", "io12", "axb"]
    assert [name for name in names if matches(name)] == names[:5]
    assert pin("worker-[0-9][0-9]-of-99*")


@pytest.mark.parametrize("text", ["", "a,,b", "a\nb", "x" * 16, ",".join(map(str, range(17)))])
def test_a_pattern_that_cannot_work_is_refused(text):
    with pytest.raises(BadInputError, match=r"nodeplugin\.io/pin: .*; use "):
        pin(text)
