"""Decides each container's share of a pool, and who must be held to it. Amounts are in CPUs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from nodeplugin.placement.threads.pool_load import OFFER_PART, OFFER_SHARE

LEAST_SHARE = 0.05  # so that probes still answer when budgets fill the pool
# These are parts of a container's share. Between them nothing changes, so a steady load causes no
# writes.
SHORT = 0.95
SERVED = 0.99
NOISE = 0.01
FULL = 0.05  # a pool with less idle time than this, for each of its CPUs, makes others wait
RELEASE_STEP = 0.1  # of the pool, by which a hold is loosened once nobody needs it
TRIAL_STEP = 0.02  # of the smallest share that holds protect, by which they try to do with less


class Party(NamedTuple):
    """One container of a pool, with what it did there in the last window."""

    used: float = 0.0
    wanted: float = 0.0  # more than it used only if it had more to do
    is_busy: bool = False  # it hardly ever ran out of work
    budget: float = 0.0  # 0 is none
    hold: float | None = None


class Judgement(NamedTuple):
    holds: list[float | None]  # for each party
    short: list[int]  # the parties that get less than their shares


def ordinary_pods(size: int, idle: float, borrowers: Sequence[Party], are_waiting: bool) -> Party:
    """Return the party of all others who run on a borrowed pool.

    Their own limits may be what they wait for. So they are offered a little more than they use, and
    more again if they take it.
    """
    used = max(size - idle - sum(each.used for each in borrowers), 0)
    more = max(OFFER_PART * used + OFFER_SHARE * size - idle, 0) if are_waiting else 0
    return Party(used, used + more, is_busy=bool(more))


def shares(capacity: float, budgets: Sequence[float], wanted: Sequence[float]) -> list[float]:
    """Divide a pool. A container's share is its budget, or else an equal part of the rest.

    What one does not want goes to the others. The least shares may add up to more than there is.
    """
    limits = [min(want, budget or math.inf) for want, budget in zip(wanted, budgets, strict=True)]
    given = [min(limit, LEAST_SHARE) for limit in limits]
    left = max(capacity - sum(given), 0)
    owed = {n: limits[n] - given[n] for n, budget in enumerate(budgets) if budget}
    if total := sum(owed.values()):
        part = min(left / total, 1)
        for n, amount in owed.items():
            given[n] += part * amount
        left -= part * total
    others = sorted((n for n in range(len(limits)) if n not in owed), key=limits.__getitem__)
    left += sum(given[n] for n in others)
    for served, n in enumerate(others):
        given[n] = max(given[n], min(limits[n], left / (len(others) - served)))
        left -= given[n]
    return given


def judge(size: int, idle: float, parties: Sequence[Party]) -> Judgement:
    """Take one step: tighten at once for a party that is short, and otherwise loosen slowly.

    `idle` is the time that nobody used. What other programs used is not there to be shared.
    """
    budgets, wanted = [each.budget for each in parties], [each.wanted for each in parties]
    due = shares(min(idle + sum(each.used for each in parties), size), budgets, wanted)
    # A hold outlasts a daemon that is killed, so it must be fair whatever the others do next.
    least = shares(size, budgets, [size] * len(parties))
    # A party that runs into its hold has no claim on the others: they would only hold each other.
    claims = {
        n: each.used / due[n]
        for n, each in enumerate(parties)
        if each.is_busy and due[n] and (each.hold is None or each.used < SHORT * each.hold)
    }
    short = [n for n, got in claims.items() if got < SHORT and due[n] - parties[n].used > NOISE]
    trial, held = 0.0, sum(each.hold is not None for each in parties)
    if held and claims and min(claims.values()) >= SERVED:
        trial = TRIAL_STEP * min(due[n] for n in claims) / held

    def next_hold(n: int, party: Party) -> float | None:
        share, hold = max(due[n], least[n]), party.hold
        if short and party.used > share + NOISE / 10:
            hold = share
        elif hold is None:
            return None
        elif not party.is_busy or n in short or len(claims) == (n in claims):
            hold += RELEASE_STEP * size
        elif share > hold + NOISE:
            hold = min(share, hold + RELEASE_STEP * size)
        else:
            hold += trial
        hold = max(hold, least[n])
        return hold if hold < (party.budget or size) - NOISE else None

    return Judgement([next_hold(n, party) for n, party in enumerate(parties)], short)
