"""Shares of a pool, worked out by hand, and holds on a simulated scheduler."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeplugin.placement.fairness import LEAST_SHARE, Party, judge, ordinary_pods, shares

WINDOW = 1.5


@pytest.mark.parametrize(
    ("capacity", "budgets", "wanted", "expected"),
    [
        (1, [0, 0], [1, 16], [0.5, 0.5]),
        (1, [0, 0, 0], [0.1, 1, 1], [0.1, 0.45, 0.45]),
        (1, [0.25, 0.75], [1, 1], [0.25, 0.75]),
        (1, [0.7, 0, 0], [1, 1, 1], [0.7, 0.15, 0.15]),
        (1, [0.7, 0], [0.2, 1], [0.2, 0.8]),  # a budget that is not used is not kept free
        (1, [1, 0], [1, 1], [0.95, 0.05]),  # a probe still answers
        (1, [1, 0], [1, 0], [1, 0]),
        (1, [0.02, 0], [1, 1], [0.02, 0.98]),  # a budget is a ceiling below the least share too
        (0.5, [0.25, 0.65], [1, 1], [0.15, 0.35]),  # other programs take half
        (1, [0] * 30, [1] * 30, [0.05] * 30),
        (4, [0, 0], [1, 4], [1, 3]),
    ],
)
def test_shares(capacity, budgets, wanted, expected):
    assert shares(capacity, budgets, wanted) == pytest.approx(expected)


class Pool:
    """Gives out CPU time by weight, up to each container's threads, budget and hold."""

    def __init__(self, size, weights, threads, budgets=None, outsider=0):
        self.size, self.weights, self.threads = size, [*weights, outsider], list(threads)
        self.budgets, self.holds = budgets or [0] * len(threads), [None] * len(threads)
        self.used = []

    def window(self):
        limits = [
            min(threads, budget or math.inf, hold or math.inf)
            for threads, budget, hold in zip(self.threads, self.budgets, self.holds, strict=True)
        ] + [self.size]
        used, left = [0] * len(limits), self.size
        order = [n for n, weight in enumerate(self.weights) if weight]
        order.sort(key=lambda n: limits[n] / self.weights[n])
        for done, n in enumerate(order):
            used[n] = min(
                limits[n], left * self.weights[n] / sum(self.weights[m] for m in order[done:])
            )
            left -= used[n]
        self.used = used[:-1]
        parties = [
            Party(got, min(threads, self.size) if threads >= 1 else got, threads >= 1, budget, hold)
            for got, threads, budget, hold in zip(
                self.used, self.threads, self.budgets, self.holds, strict=True
            )
        ]
        self.holds = judge(self.size, left, parties).holds

    def run(self, seconds):
        for _ in range(round(seconds / WINDOW)):
            self.window()
        return self.used


def test_a_crowder_is_held_at_once_steadily_and_let_go_slowly():
    pool = Pool(1, [1, 4], [1, 16])
    assert pool.run(WINDOW) == pytest.approx([0.2, 0.8])
    assert pool.holds == [None, 0.5]
    pool.run(6)
    steady = pool.holds
    assert (pool.run(60), pool.holds) == (pytest.approx([0.5, 0.5], abs=0.015), steady)
    pool.threads[0] = 0
    assert pool.run(2 * WINDOW)[1] < 0.7
    assert (pool.run(9), pool.holds) == ([0, 1], [None, None])


@pytest.mark.parametrize(
    ("size", "threads", "budgets"),
    [(1, [0.1, 16], None), (4, [1, 2], None), (1, [16, 0], None), (1, [1, 16], [0.2, 0])],
)
def test_nobody_is_held_while_nobody_is_short(size, threads, budgets):
    pool = Pool(size, [1, 4], threads, budgets)
    for _ in range(20):
        pool.window()
        assert pool.holds == [None, None]


def test_a_hold_is_not_dropped_because_the_use_lags_behind_its_last_step():
    crowder = Party(used=0.52, wanted=1, is_busy=True, hold=0.6)
    assert judge(1, 0.48, [Party(), crowder]).holds == [None, pytest.approx(0.7)]


def test_a_program_with_no_weight_does_not_get_the_pool_step_by_step():
    pool = Pool(4, [10, 80, 10, 10], [1, 16, 0, 0], outsider=0.1)
    assert pool.run(300) == pytest.approx([1, 3, 0, 0], abs=0.1)


def test_what_other_programs_take_is_missing_from_every_share():
    pool = Pool(1, [1, 8, *[1] * 6], [1, 16, *[0] * 6], outsider=1)
    assert pool.run(15)[:2] == pytest.approx([1 / 3, 1 / 3], abs=0.03)


_CONTAINERS = st.lists(
    st.tuples(
        st.integers(1, 16), st.sampled_from([0, 0.02, 1, 2, 16]), st.sampled_from([0, 0, 0.1, 0.2])
    ),
    min_size=2,
    max_size=5,
)


@given(st.sampled_from([1, 2, 8]), _CONTAINERS, st.data())
def test_each_gets_its_share_and_a_hold_is_safe_to_leave_behind(size, containers, data):
    weights, threads, budgets = zip(*containers, strict=True)
    pool = Pool(size, weights, data.draw(st.permutations(threads)), budgets)
    pool.run(15)
    pool.threads = list(threads)
    least = shares(size, budgets, [size] * len(threads))
    for _ in range(30):
        pool.window()
        assert all(
            not hold or hold >= max(own, LEAST_SHARE)
            for hold, own in zip(pool.holds, least, strict=True)
        )
    due = shares(size, budgets, [min(each, size) for each in threads])
    got = [sum(each) / 10 for each in zip(*(pool.run(WINDOW) for _ in range(10)), strict=True)]
    assert all(used >= 0.9 * share - 0.01 for used, share in zip(got, due, strict=True)), (got, due)
    assert sum(got) >= 0.95 * sum(due)
    pool.threads = [16, *[0] * (len(threads) - 1)]
    assert (pool.run(30)[0], set(pool.holds)) == (pytest.approx(budgets[0] or size), {None})


def _beside_ordinary_pods(pool, wanted, windows):
    """Run the windows, with ordinary pods that want so much and have the pool's least weight."""
    for _ in range(windows):
        limit = min(pool.threads[0], pool.holds[0] or math.inf)
        theirs = min(wanted, max(pool.size - limit, pool.size / 40))
        used = min(limit, pool.size - theirs)
        idle = pool.size - used - theirs
        borrower = Party(used, pool.threads[0], True, 0, pool.holds[0])
        others = ordinary_pods(pool.size, idle, [borrower], are_waiting=wanted > 0)
        pool.holds = judge(pool.size, idle, [borrower, others]).holds[:1]
    return used, theirs


@pytest.mark.parametrize(("size", "wanted", "got"), [(1, 1, 0.5), (2, 16, 1), (2, 0.4, 0.4)])
def test_ordinary_pods_get_a_share_of_a_borrowed_pool_and_no_more_than_they_use(size, wanted, got):
    pool = Pool(size, [1], [size])
    used, theirs = _beside_ordinary_pods(pool, wanted, 12)
    assert theirs == pytest.approx(got, rel=0.05)
    assert used + theirs >= 0.9 * size
    assert _beside_ordinary_pods(pool, 0, 12) == (size, 0)
