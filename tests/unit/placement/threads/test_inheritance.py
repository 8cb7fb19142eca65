"""Whether a new thread's mask is one of ours."""

import pytest

from nodeplugin.placement.threads.inheritance import Kin, inherit
from nodeplugin.placement.threads.model import POOL, Cpus, Given, KnownProcess, KnownThread, Why

CPUS = Cpus(frozenset({4, 5}), frozenset({0}))
PROCESSES = {1: KnownProcess(0, 1), 9: KnownProcess(1, 9)}


def thread(number, name, cpu=0, why=None, process=1):
    mask = frozenset({cpu})
    given = why and Given(why, CPUS.exclusive, CPUS.symbol(mask))
    return KnownThread(number, process, number, name, mask, given=given)


MOVED_MAIN, MOVED_HELPER = thread(1, "app", why=Why.QUIET), thread(3, "timer", why=Why.QUIET)


@pytest.mark.parametrize(
    ("older", "new", "why"),
    [
        ([MOVED_MAIN], thread(9, "worker"), Why.QUIET),
        ([MOVED_MAIN], thread(9, "child", process=9), Why.QUIET),
        ([MOVED_MAIN, thread(2, "log1")], thread(9, "worker"), Why.QUIET),
        ([MOVED_MAIN, thread(2, "log1")], thread(9, "log2"), None),
        ([thread(1, "app"), MOVED_HELPER], thread(9, "worker"), None),
        ([MOVED_HELPER, thread(4, "log")], thread(9, "worker"), None),
        ([thread(1, "app", 5, Why.QUIET)], thread(9, "app", 5), Why.QUIET),
        ([thread(1, "app", 5, Why.QUIET)], thread(9, "pmd", 5), None),
        ([thread(1, "app", 5, Why.PIN)], thread(9, "app", 5), None),
    ],
)
def test_a_new_thread_counts_as_moved_unless_it_more_likely_chose(older, new, why):
    kin = Kin(PROCESSES)
    for each in older:
        kin.add(each, CPUS)
    given = inherit(new, kin.giver(new, CPUS), CPUS)
    assert given == (why and Given(why, CPUS.exclusive, POOL if 0 in new.mask else new.mask))
