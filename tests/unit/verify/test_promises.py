"""The rules of `verify` and `top`. tests/cluster and tests/guest provoke them on real kernels."""

from dataclasses import replace

import pytest

from nodeplugin.placement.threads.model import Why
from nodeplugin.verify.observed import Cap, Observation, Promise, Seen, Thread, usage
from nodeplugin.verify.promises import judge
from tests.machines import cpus

PROMISE = Promise("ran/du/l1", "c1", "numa0", cpus("4-5"), cpus("2-3"), "/kubepods/pod1/c1")
ONLINE = cpus("0-7")


def thread(name, mask, on=None, **facts):
    number = {"poller": 1, "logger": 2}.get(name, 3)
    return Thread(number, name, cpus(mask), cpus(mask).first if on is None else on, **facts)


POLLER = thread("poller", "4-5", busy=1.0, ran=True, never_slept=True, real_time=True)
LOGGER = thread("logger", "2-3", busy=0.25, ran=True)


def cap(percent, *threads):
    return Cap(percent, frozenset(threads), frozenset(threads))


def hold(percent, *threads):
    return replace(cap(percent, *threads), is_hold=True)


def observed(*more, others=(), promise=None, **facts):
    given = replace(PROMISE, **promise or {})
    seen = replace(Seen(given, cpus("2-5"), (POLLER, LOGGER, *more)), **facts)
    return Observation(2.0, ONLINE, (seen,), tuple(others))


BUDGET, GUARD, PIN = {"budget": 50}, {"guarded": True}, {"pin": ("poll*",)}
SPINNING = {"ran": True, "never_slept": True}
CASES = {
    "clean": (observed(), []),
    "unpinned, with no guard": (observed(thread("x", "2-5")), []),
    "pool lost": (observed(cpuset=cpus("4-5")), ["cpuset"]),
    "too wide": (observed(cpuset=cpus("1-5")), ["cpuset"]),
    "unreadable": (observed(cpuset=None), ["cpuset"]),
    "in a move": (observed(cpuset=cpus("3-5"), promise={"moving": True}), []),
    "in a bad move": (observed(cpuset=cpus("2-4"), promise={"moving": True}), ["cpuset"]),
    "offline": (observed(promise={"shared": cpus("2-3,8")}), []),
    "quota": (observed(quota_files=("/x/cpu.max",)), ["quota"]),
    "quota from CRI-O": (observed(quota_files=("/x/cpu.max",), promise={"ours": False}), []),
    "throttled": (observed(throttled={"/kubepods/pod1": 3}), ["throttled"]),
    "inherited mask": (observed(threads=(thread("x", "2-4"),)), ["exclusive-unreached?"]),
    "guard": (observed(thread("x", "2-5"), promise=GUARD), ["unguarded-thread"]),
    "guard, new thread": (observed(thread("x", "2-5", settled=False), promise=GUARD), []),
    "guard, nothing pinned": (observed(threads=(LOGGER,), promise=GUARD), ["exclusive-unreached?"]),
    "pin": (observed(promise=PIN), []),
    "pin, no match": (observed(promise={"pin": ("pmd*",)}), ["pin-no-match?"]),
    "pin, too many": (observed(promise={"pin": ("*er",)}), ["pin-too-many?"]),
    "pin, a forked child of the same name": (
        observed(thread("pollers", "2-3", why=Why.INHERITED, is_main=True), promise=PIN),
        [],
    ),
    "pin, a new thread that found no CPU": (
        observed(thread("pollers", "2-3", why=Why.INHERITED), promise=PIN),
        ["pin-too-many?"],
    ),
    "pin, not done": (
        observed(threads=(thread("x", "4"), LOGGER), promise={"pin": ("logger",)}),
        ["unpinned-thread", "exclusive-unreached?"],
    ),
    "budget": (observed(promise=BUDGET, cap=cap(50, 2)), []),
    "no cap": (observed(promise=BUDGET), ["budget-cap"]),
    "wrong cap": (observed(promise=BUDGET, cap=cap(80, 2)), ["budget-cap"]),
    "escaped": (observed(promise=BUDGET, cap=cap(50)), ["thread-outside-budget"]),
    "capped poller": (
        observed(thread("x", "4"), promise=BUDGET, cap=cap(50, 2, 3)),
        ["exclusive-thread-capped"],
    ),
    "held back": (observed(thread("x", "2-5"), cap=hold(50, 2)), []),
    "held below its budget": (observed(promise=BUDGET, cap=hold(40, 2)), []),
    "held above its budget": (observed(promise=BUDGET, cap=hold(60, 2)), ["budget-cap"]),
    "held poller": (observed(thread("x", "4"), cap=hold(50, 3)), ["exclusive-thread-capped"]),
    "real-time": (observed(thread("x", "3-4", real_time=True)), ["real-time-on-pool"]),
    "poller": (observed(thread("x", "2-5", on=3, **SPINNING)), ["poller-on-pool"]),
    "poller on its own CPU": (observed(thread("x", "2-5", on=4, **SPINNING)), []),
    "poller in its budget": (
        observed(thread("x", "2", **SPINNING), promise=BUDGET, cap=cap(50, 2, 3)),
        ["poller-on-pool?"],
    ),
    "another pod": (observed(others=[thread("x", "5-7", in_pod=True)]), ["foreign-thread"]),
    "pause": (observed(others=[thread("pause", "0-5", on=4, in_pod=True)]), []),
    "another sandbox image": (observed(others=[thread("sleep", "0-7", in_pod=True)]), []),
    "unconfined pod": (
        observed(others=[thread("x", "0-7", in_pod=True, ran=True)]),
        ["foreign-thread"],
    ),
    "pinned by the host": (observed(others=[thread("x", "5")]), ["foreign-thread"]),
    "daemon elsewhere": (observed(others=[thread("sshd", "0-7", ran=True)]), []),
    "daemon passing": (
        observed(others=[thread("sshd", "0-7", on=5, ran=True)]),
        ["host-thread-on-exclusive?"],
    ),
    "hog": (observed(others=[thread("x", "0-3", on=2, **SPINNING)]), ["foreign-load-on-pool?"]),
}


@pytest.mark.parametrize(("observation", "want"), CASES.values(), ids=CASES)
def test_each_breach_gives_its_finding_and_no_other(observation, want):
    """In `want`, a question mark after a code stands for a warning."""
    found = [f.code + "?" * (f.severity == "warning") for f in judge(observation)]
    assert found == want


def test_one_mixed_container_is_foreign_to_another():
    promise = replace(PROMISE, name="ran/cu/app", exclusive=cpus("6"))
    neighbour = Seen(promise, cpus("2-3,6"), (thread("x", "2-3,5-6", in_pod=True),))
    alone = observed()
    (finding,) = judge(replace(alone, containers=(*alone.containers, neighbour)))
    assert finding.message == "ran/du/l1: foreign thread x (3) can run on exclusive CPU 5"


def test_time_counts_where_a_thread_last_ran():
    used = usage(observed(thread("x", "2-5", on=3, busy=0.5)).containers[0])
    assert (used.exclusive, used.shared, used.busiest_on_pool.name) == (1.0, 0.75, "x")
