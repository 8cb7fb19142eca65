"""The one function that chooses a pool, with a verdict on each."""

from collections.abc import Callable, Set
from itertools import islice

from msgspec import Struct

from nodeplugin.config import Pool
from nodeplugin.placement import limits
from nodeplugin.placement.annotations import ANY_POOL, Wishes
from nodeplugin.placement.grant import Request, Verdict
from nodeplugin.placement.ledger import Ledger
from nodeplugin.placement.score import Judge, Rank
from nodeplugin.pools import Layout

# A grant keeps this many, so that its memory and its record do not grow with the pools.
KEPT_VERDICTS = 16
_SUMMARY_VERDICTS = 8
_Ranked = list[tuple[Rank, str | None]]  # each pool's rank, and why it is unavailable, if it is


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
    *,
    keep: int | None = None,
    standing: limits.Standing = limits.NEWCOMER,
) -> Decision:
    """Choose a pool for the request, or refuse it.

    `last_pool` is the pool that its sticky key had last, and `waited` is the time since it was
    first refused. With `keep`, only that many pools get a verdict: the chosen one and the best of
    the rest. `standing` says which limits the container has passed already.
    """
    if refusal := _refuse_outright(layout, request) or (
        None if standing.on_node else _refuse_newcomer(layout, ledger, request)
    ):
        return refusal
    judge, wishes = Judge(layout, ledger, request, last_pool), request.wishes

    def why_no_room(name: str) -> str | None:
        return limits.why_no_room(layout.by_name[name], cordoned, ledger, request, standing)

    ranked, best = _best_ranked(judge, why_no_room, keep)
    verdicts = _verdicts(judge, layout, wishes, ranked, best, keep)
    if best is None:
        left_out = len(layout.by_name.keys() - {verdict.pool for verdict in verdicts})
        reason = f"no pool can take it ({_summary(verdicts, left_out) or 'there is none'})"
        return Decision(None, "no_pool", reason, verdicts)
    first = ranked[0][0]
    is_first_choice = best.position == 0 if wishes.pools else best.preference == first.preference
    if not is_first_choice and waited < wishes.fallback_after:
        passed = _summary(tuple(verdict for verdict in verdicts if not verdict.usable))
        reason = f"waiting up to {wishes.fallback_after:g}s for its first choice ({passed})"
        return Decision(None, "first_choice_unavailable", reason, verdicts)
    code = "first_choice" if is_first_choice else "fallback"
    merits = next(verdict.reason for verdict in verdicts if verdict.usable)
    return Decision(layout.by_name[best.name], code, merits, verdicts)


def _best_ranked(
    judge: Judge, why_no_room: Callable[[str], str | None], keep: int | None
) -> tuple[_Ranked, Rank | None]:
    """Return the pools from the best down, and the best one that is available."""
    ranked: _Ranked = []
    best = None
    for rank in judge.ranks():
        why = why_no_room(rank.name)
        ranked.append((rank, why))
        if why is None and best is None:
            best = rank
        if best and keep and len(ranked) >= keep:
            break
    return ranked, best


def _verdicts(
    judge: Judge,
    layout: Layout,
    wishes: Wishes,
    ranked: _Ranked,
    best: Rank | None,
    keep: int | None,
) -> tuple[Verdict, ...]:
    if keep and len(ranked) > keep:  # the last one is the chosen pool, if there is one
        ranked = [*ranked[: keep - 1], ranked[-1]]
    verdicts = [
        Verdict(rank.name, not why, why or judge.describe(rank, best or rank))
        for rank, why in ranked
    ]
    if wishes.pools or wishes.required or layout.has_kept_pools:
        excluded = (Verdict(p.name, False, w) for p in layout.pools if (w := judge.excluded(p)))
        absent = (n for n in wishes.pools if n not in layout.by_name and n != ANY_POOL)
        verdicts += islice(excluded, keep and keep - len(verdicts))
        verdicts += [Verdict(n, False, "not on this node") for n in islice(absent, keep)]
    return tuple(verdicts)


def _refuse_outright(layout: Layout, request: Request) -> Decision | None:
    wishes, config = request.wishes, layout.config
    if wishes.exclusive_pool and not config.allow_exclusive_pools:
        reason = "nodeplugin.io/exclusive-pool needs allowExclusivePools: true in the node's config"
        if config.borrows:
            reason = (
                "nodeplugin.io/exclusive-pool needs reserved pools, and this node's pools borrow; "
                "remove it, or use another node"
            )
        return Decision(None, "not_allowed", reason)
    if wishes.near and wishes.required and not request.device_cpus:
        reason = f"the locality of {wishes.near} is unknown, and required-topology needs it"
        return Decision(None, "unknown_locality", reason)
    return None


def _refuse_newcomer(layout: Layout, ledger: Ledger, request: Request) -> Decision | None:
    if reason := limits.why_budget_is_refused(layout.config, request.budget):
        return Decision(None, "not_allowed", reason)
    if reason := limits.why_node_is_full(layout.config, ledger):
        return Decision(None, "no_pool", reason)
    return None


def why_no_other_pool(layout: Layout, refusal: Decision, drained: str) -> str:
    """Word a refusal for a container that has to leave a pool, whose cordon is no news."""
    if refusal.code != "no_pool":
        return refusal.reason
    others = tuple(verdict for verdict in refusal.verdicts if verdict.pool != drained)
    if not layout.by_name.keys() - {drained}:
        return "the node has no other pool"
    left_out = len(layout.by_name.keys() - {drained, *(verdict.pool for verdict in others)})
    return f"no other pool can take it ({_summary(others, left_out)})"


def _summary(verdicts: tuple[Verdict, ...], left_out: int = 0) -> str:
    told = [f"{verdict.pool}: {verdict.reason}" for verdict in verdicts[:_SUMMARY_VERDICTS]]
    more = len(verdicts) - len(told) + left_out
    return "; ".join([*told, f"and {more} more"] if more else told)
