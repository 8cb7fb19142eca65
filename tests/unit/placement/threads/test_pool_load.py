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


def window_of_ended(load, demand, ran, on_pool=True):
    load.add_ended(demand, on_pool)
    load.unexplained = ran
    load.explain_by_ended()
    ended(load)
    return load.take_waited()


def test_ended_threads_waited_for_their_demand_less_their_running_time():
    load = PoolLoad()
    assert (window_of_ended(load, 6, 1.5), load.last.used) == (4.5, 0.75)
    assert window_of_ended(load, 3, 1, on_pool=None) == 2
    assert (window_of_ended(load, 6, 2, on_pool=False), load.last.used) == (0, 0)


def test_brief_work_that_is_seldom_seen_is_not_taken_for_waiting():
    load = PoolLoad()
    window_of_ended(load, 0.75, 0.75)
    seen = [0.75 * (window % 10 == 9) for window in range(100)]
    assert sum(window_of_ended(load, each, 0.075) for each in seen) == pytest.approx(0)
