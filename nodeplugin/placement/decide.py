"""The one function that chooses a pool, with a verdict on each."""

import heapq
from collections.abc import Set
from itertools import islice

from msgspec import Struct

from nodeplugin.config import Pool
from nodeplugin.placement.grant import BUDGET_PER_CPU as BUDGET_PER_CPU
from nodeplugin.placement.grant import Request, Verdict
from nodeplugin.placement.judge import Judge, Rank
from nodeplugin.placement.ledger import Ledger
from nodeplugin.placement.wishes import ANY_POOL
from nodeplugin.pools import Layout

# A grant keeps this many, so that its memory and its record do not grow with the pools.
KEPT_VERDICTS = 16
_SUMMARY_VERDICTS = 8


class Decision(Struct, frozen=True):
    pool: Pool | None  # None is a refusal
    code: str  # one of a few fixed words, for metrics
    reason: str
    verdicts: tuple[Verdict, ...] = ()


def decide(
    layout: Layout,
    cordoned: Set[str],
    ledger: Ledger,
    request: Request,
    last_pool: str | None = None,
    waited: float = 0.0,
) -> Decision:
    return Choice(layout, cordoned, ledger, request, last_pool, waited).explained()


class Choice:
    """A decision whose pool is known at once. Its words take longer, and can wait."""

    def __init__(
        self,
        layout: Layout,
        cordoned: Set[str],
        ledger: Ledger,
        request: Request,
        last_pool: str | None,
        waited: float,
        keep: int | None = None,
        moving: bool = False,
    ) -> None:
        """`last_pool` is the sticky key's; `waited` is the time since the first refusal.

        With `keep`, only that many pools get a verdict: the chosen one and the best of the rest.
        A container that is `moving` is on the node already, so the node's limits do not apply.
        """
        self.pool: Pool | None = None
        self._layout, self._wishes, self._keep = layout, request.wishes, keep
        self._outright = _refuse_outright(layout, request) or (
            None if moving else _refuse_newcomer(layout, ledger, request)
        )
        if self._outright:
            return
        self._judge = judge = Judge(layout, cordoned, ledger, request, last_pool)
        self._ranked: list[tuple[Rank, str | None]] = []  # with why it is unavailable
        self._best: Rank | None = None
        rows = judge.ranks()
        heapq.heapify(rows)
        while rows and not (self._best and keep and len(self._ranked) >= keep):
            rank = Rank._make(heapq.heappop(rows))
            why = judge.unavailable(layout.by_name[rank.name])
            self._ranked.append((rank, why))
            if why is None and self._best is None:
                self._best = rank
        if self._best and (
            waited >= self._wishes.fallback_after or self._is_first_choice(self._best)
        ):
            self.pool = layout.by_name[self._best.name]
        if keep and len(self._ranked) > keep:
            del self._ranked[keep - 1 : -1]

    def _is_first_choice(self, rank: Rank) -> bool:
        if self._wishes.pools:
            return rank.position == 0
        return rank is self._ranked[0][0] or rank.preference == self._ranked[0][0].preference

    def explained(self) -> Decision:
        if self._outright:
            return self._outright
        best, verdicts = self._best, self._verdicts()
        if best is None:
            left_out = len(self._layout.by_name.keys() - {verdict.pool for verdict in verdicts})
            reason = f"no pool can take it ({_summary(verdicts, left_out) or 'there is none'})"
            return Decision(None, "no_pool", reason, verdicts)
        if self.pool is None:
            passed = _summary(tuple(verdict for verdict in verdicts if not verdict.usable))
            seconds = self._wishes.fallback_after
            reason = f"waiting up to {seconds:g}s for its first choice ({passed})"
            return Decision(None, "first_choice_unavailable", reason, verdicts)
        code = "first_choice" if self._is_first_choice(best) else "fallback"
        merits = next(verdict.reason for verdict in verdicts if verdict.usable)
        return Decision(self.pool, code, merits, verdicts)

    def _verdicts(self) -> tuple[Verdict, ...]:
        judge, layout = self._judge, self._layout
        verdicts = [
            Verdict(rank.name, not why, why or judge.describe(rank, self._best or rank))
            for rank, why in self._ranked
        ]
        if self._wishes.pools or self._wishes.required or layout.has_kept_pools:
            excluded = (Verdict(p.name, False, w) for p in layout.pools if (w := judge.excluded(p)))
            absent = (n for n in self._wishes.pools if n not in layout.by_name and n != ANY_POOL)
            verdicts += islice(excluded, self._keep and self._keep - len(verdicts))
            verdicts += [Verdict(n, False, "not on this node") for n in islice(absent, self._keep)]
        return tuple(verdicts)


def _refuse_outright(layout: Layout, request: Request) -> Decision | None:
    wishes, config = request.wishes, layout.config
    if wishes.exclusive_pool and not config.allow_exclusive_pools:
        reason = "nodeplugin.io/exclusive-pool needs allowExclusivePools: true in the node's config"
        return Decision(None, "not_allowed", reason)
    if wishes.near and wishes.required and not request.device_cpus:
        reason = f"the locality of {wishes.near} is unknown, and required-topology needs it"
        return Decision(None, "unknown_locality", reason)
    return None


def _refuse_newcomer(layout: Layout, ledger: Ledger, request: Request) -> Decision | None:
    config = layout.config
    if request.budget > config.max_budget > 0:
        reason = f"its budget {request.budget} is over the node's maxBudget {config.max_budget}"
        return Decision(None, "not_allowed", reason)
    if len(ledger) >= config.max_containers:
        reason = f"the node is full, with maxContainers {config.max_containers}"
        return Decision(None, "no_pool", reason)
    return None


def _summary(verdicts: tuple[Verdict, ...], left_out: int = 0) -> str:
    told = [f"{verdict.pool}: {verdict.reason}" for verdict in verdicts[:_SUMMARY_VERDICTS]]
    more = len(verdicts) - len(told) + left_out
    return "; ".join([*told, f"and {more} more"] if more else told)
