"""When a hold begins, on a pool of one CPU whose two containers are always busy."""

import asyncio
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from nodeplugin.daemon.enforcement.sweep import fairness
from nodeplugin.placement.threads.model import Cpus, Mask
from nodeplugin.placement.threads.pool_load import WindowOnPool

CROWDED, SWAPPED = (0.2, 0.8), (0.53, 0.47)


@pytest.mark.parametrize(
    ("windows", "held"),
    [
        ([CROWDED], [False, False]),
        ([CROWDED, CROWDED], [False, True]),
        ([CROWDED, SWAPPED, CROWDED, SWAPPED], [False, False]),
        # The first window under a cap often gives the crowder a little less than the cap.
        ([CROWDED, CROWDED, (0.33, 0.67), SWAPPED], [False, True]),
    ],
)
def test_a_hold_begins_only_once_one_container_was_short_twice_in_a_row(monkeypatch, windows, held):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(fairness.threads, "clock", lambda: clock.now)
    monkeypatch.setattr(fairness, "idle_seconds", lambda _: {0: 0})
    rule = fairness.Fairness(Mock(is_borrower=lambda _: False))
    containers = [
        Mock(hold=None, why_no_hold=lambda: None, cpus=lambda: Cpus(Mask(), Mask({0})))
        for _ in held
    ]
    for uses in [CROWDED, *windows]:  # the first only begins the count of idle time
        clock.now += 1.5
        for container, used in zip(containers, uses, strict=True):
            container.grant.request.budget = 0
            container.load = WindowOnPool(clock.now, used, 1 - used, 1, is_busy=True)
        asyncio.run(rule.step(containers, containers))
    assert [container.hold is not None for container in containers] == held
