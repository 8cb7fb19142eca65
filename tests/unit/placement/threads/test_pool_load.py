"""What one container ran, waited and wanted on its pool, in windows of 2 s."""

import pytest

from nodeplugin.placement.threads.pool_load import PoolLoad


def ended(load):
    load.end_window(100, 2)
    return load.last


@pytest.mark.parametrize(
    ("threads", "cpus", "wanted"),
    [(1, {0, 1, 2}, 1), (2, {0, 1, 2}, 2), (16, {0, 1, 2}, 3), (16, {0}, 1)],
)
def test_threads_that_are_behind_want_a_cpu_each_within_their_reach(threads, cpus, wanted):
    load = PoolLoad()
    for _ in range(threads):
        load.add(0.4 / threads, 2 - 0.4 / threads)
        load.add_behind(1 - 0.2 / threads, frozenset(cpus))
    last = ended(load)
    assert (last.used, last.waiting, last.wanted) == pytest.approx((0.2, threads - 0.2, wanted))
    assert last.is_busy


@pytest.mark.parametrize(("waited", "is_busy", "wanted"), [(0.6, False, 0.2), (1.6, True, 0.28)])
def test_threads_that_sleep_are_offered_a_little_if_one_is_always_ready(waited, is_busy, wanted):
    load = PoolLoad()
    load.add(0.4, waited)
    assert (ended(load).is_busy, load.last.wanted) == (is_busy, pytest.approx(wanted))


def test_ended_threads_count_like_the_passing_ones_that_were_seen():
    load = PoolLoad()
    load.learn(0.3, 0.9, on_pool=True, is_passing=True)
    load.learn(0.1, 5.0, on_pool=False, is_passing=True)
    load.learn(2.0, 0.0, on_pool=False, is_passing=False)
    load.unexplained = 0.8
    load.count_ended()
    assert (ended(load).used, load.last.waiting) == pytest.approx((0.3, 0.9), rel=0.02)
    assert (load.take_waited(), load.take_waited()) == (pytest.approx(1.8, rel=0.02), 0)
