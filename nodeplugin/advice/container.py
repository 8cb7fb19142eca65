"""Decides how many CPUs one container needs, and the change to its manifest."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from nodeplugin import names
from nodeplugin.advice import programs, routes
from nodeplugin.advice.demand import high, percent
from nodeplugin.advice.observed import NodeCpus, Occupant, ThreadUse
from nodeplugin.advice.report import ContainerAdvice, ThreadAdvice
from nodeplugin.advice.roles import Roles, stem
from nodeplugin.advice.routes import Route, Stuck
from nodeplugin.cpuset import CpuSet
from nodeplugin.placement.threads.activity import BUSY_SHARE
from nodeplugin.text import plural, quote, some

MIN_BUDGET = 5  # so that a probe still answers
_LIGHT = 0.8  # more than this would take as much of a pool as it frees
_FILL = 0.5  # work that stays on exclusive CPUs fills them no further, or it would queue
_BUDGET_SLACK = 1.1
_MAX_KINDS = 20
_MAX_KEY = 63  # the longest name of an annotation, after its prefix


class Need(NamedTuple):
    cpus: int
    without_pool: int
    reason: str
    route: Route | None = None  # set if `cpus` takes a pool

    def at_least(self, cpus: int, reason: str) -> "Need":
        if cpus <= self.cpus:
            return self
        route = self.route if cpus < self.without_pool else None
        return Need(cpus, max(cpus, self.without_pool), reason, route)


def need(roles: Roles, node: NodeCpus) -> Need:
    cpus, hot, demand = len(roles.seen.subject.exclusive), roles.hot_cpus, roles.demand

    def whole(count: int) -> int:
        return min(cpus, round_up(count, node.multiple))

    on_pool = list(filter(roles.is_on_pool, roles.housekeeping))
    rest = demand.of((t for t in roles.housekeeping if not roles.is_on_pool(t)), short_lived=True)
    plain, pooled = whole(hot + max(1, math.ceil(rest / _FILL))), whole(hot)
    has = f"It has {plural(hot, 'hot thread')}"
    if not hot:
        reason = f"It has no hot thread, and its work takes {percent(rest)}% of a CPU."
        found = Need(plain, plain, reason)
    elif hot >= cpus:
        found = Need(cpus, cpus, f"{has}, so it needs all its CPUs.")
    elif pooled == plain:
        found = Need(plain, plain, f"{has}, and a whole core leaves room for its housekeeping.")
    elif rest >= _LIGHT:
        found = Need(plain, plain, f"{has}, and its other work is too heavy to gain by a pool.")
    elif isinstance(route := routes.find(roles), Stuck):
        reason = (
            f"{has}. The daemon could not move {route.what}, which would take "
            f"{percent(route.share)}% of a CPU from them. To free {plain - pooled} more, give that "
            "work a thread with a name of its own, or pin it to $SHARED_CPUS."
        )
        found = Need(plain, plain, reason)
    else:
        found = Need(pooled, plain, f"{has}. With a pool, {route.how}.", route)

    if node.multiple > 1 and (cores := _cores_apart(roles, node)):
        found = found.at_least(whole(cores * node.multiple), f"{has}, each on a core of its own.")
    if any(high([*t.ran]) >= BUSY_SHARE for t in on_pool if t.ran):
        found = found.at_least(cpus, "A thread is busy on its pool, and may need a CPU itself.")
    if roles.is_throttled and not roles.seen.subject.mixed:
        found = found.at_least(cpus, "Its CPU limit throttles it already.")
    return found


def round_up(count: int, multiple: int) -> int:
    return math.ceil(count / multiple) * multiple


def _cores_apart(roles: Roles, node: NodeCpus) -> int:
    """Count the cores of hot threads that have pinned themselves to one each, if they are many."""
    if len(roles.hot) < 2 or any(len(thread.mask) > 1 for thread in roles.hot):
        return 0
    used = CpuSet.union(thread.mask for thread in roles.hot)
    cores = [core for core in node.machine.cores if core.overlaps(used)]
    return len(cores) if len(cores) == len(used) and all(len(c) > 1 for c in cores) else 0


def advise(roles: Roles, needed: Need, node: NodeCpus) -> ContainerAdvice:
    subject, mixed = roles.seen.subject, roles.seen.subject.mixed
    cpus, route = len(subject.exclusive), needed.route
    shares = roles.demand.by_window(roles.housekeeping, short_lived=True)
    budget = max(MIN_BUDGET, percent(high(shares)))
    warnings = list(_warnings(roles, needed, node))
    if (route or mixed) and max(shares) >= max(BUSY_SHARE, 2 * high(shares)):
        warnings.append(f"its housekeeping peaked at {percent(max(shares))}% of a CPU.")

    limits: dict[str, int] = {"cpu": needed.cpus} if needed.cpus < cpus else {}
    budget_fits, reason = None, needed.reason
    if mixed:
        budget_fits, verdict, raised = _judge_budget(roles, budget)
        limits |= {names.BUDGET_RESOURCE: raised} if raised and mixed.names_budget else {}
        request = "fits" if needed.cpus == cpus else f"is {cpus - needed.cpus} too high"
        request = "is too low" if roles.hot_cpus > cpus else request
        reason = f"It is mixed already, and its request {request}. {verdict} {reason}"
    elif needed.cpus < cpus and not route:
        reason += " A lower request needs no pool."
    elif route and (pins := routes.pin_patterns(roles)):
        cap = f"the limit {names.BUDGET_RESOURCE}: {budget}"
        pin = f"{_key('pin', subject)}: {quote(','.join(pins), 1024)}"
        reason += f" To cap it, add {cap}{'' if route.word == 'pin' else f' together with {pin}'}."
    elif route:
        reason += " Name no budget: with one, it would start on the pool too, and could pin to it."
    resources: dict[str, Any] = {"requests": limits, "limits": dict(limits)} if limits else {}
    if route and not mixed:
        resources["limits"][names.DEFAULT_RESOURCES[0]] = 1
    return ContainerAdvice(
        name=subject.name,
        cpus=cpus,
        suggested_cpus=needed.cpus,
        budget=budget,
        hot_cpus=roles.hot_cpus,
        uses_pool=bool(route or mixed),
        mixed=bool(mixed),
        present_budget=mixed.budget or None if mixed else None,
        request_fits=roles.hot_cpus <= cpus == needed.cpus if mixed else None,
        budget_fits=budget_fits,
        hot_threads=_kinds(roles, roles.hot, roles.hot),
        housekeeping=_housekeeping(roles),
        reason=reason,
        annotations=(
            {_key(route.word, subject): ",".join(route.patterns)} if route and route.word else {}
        ),
        resources=resources,
        warnings=warnings,
    )


def _key(word: str, subject: Occupant) -> str:
    """Return an annotation's key for this container alone, or else for its whole pod."""
    own = f"{word}.{subject.container}"
    return names.PREFIX + (own if len(own) <= _MAX_KEY else word)


def _judge_budget(roles: Roles, budget: int) -> tuple[bool | None, str, int]:
    """Say whether a mixed container's budget fits, and why, and to what it should be raised."""
    present = roles.seen.subject.mixed.budget if roles.seen.subject.mixed else 0
    if not present:
        return None, "It has no budget.", 0
    if roles.seen.held_back and not roles.is_throttled:
        return None, "Its pool is crowded and holds it to its share, so no budget would help.", 0
    on_pool = filter(roles.is_on_pool, roles.housekeeping)
    if roles.is_throttled or percent(roles.demand.of(on_pool)) > present * _BUDGET_SLACK:
        # A cap that is hit in bursts hides how much more they would take.
        raised = max(budget, math.ceil(present * 1.5))
        return False, f"Its budget of {present} holds it back; raise that to {raised}.", raised
    if present > 2 * budget + MIN_BUDGET:
        return False, f"Its budget of {present} is over twice the {budget} that it used.", 0
    return True, f"Its budget of {present} fits.", 0


def _warnings(roles: Roles, needed: Need, node: NodeCpus) -> Iterator[str]:
    if needed.cpus == len(roles.seen.subject.exclusive):
        return
    if sizing := programs.sizing(roles):
        yield f"with fewer CPUs it may lose a worker. {sizing}."
    if pinned := some(quote(t.name) for t in roles.seen.threads if roles.is_pinned(t)):
        yield f"it pins {pinned}. It must pick their CPUs from its mask, as those will change."
    if _cores_apart(roles, node) and needed.cpus < 2 * roles.hot_cpus:
        yield "its hot threads have a core each now, and would come to share cores."


def _housekeeping(roles: Roles) -> list[ThreadAdvice]:
    kinds = _kinds(roles, roles.housekeeping, {})
    if demand := percent(high(roles.seen.short_lived)):
        kinds.append(ThreadAdvice(name="(short-lived)", count=0, demand=demand))
    return sorted(kinds, key=lambda kind: -kind.demand)[:_MAX_KINDS]


def _kinds(
    roles: Roles, threads: Iterable[ThreadUse], whys: Mapping[ThreadUse, str]
) -> list[ThreadAdvice]:
    groups = defaultdict(list)
    for thread in threads:
        groups[stem(thread.name), whys.get(thread, "")].append(thread)
    kinds = (
        ThreadAdvice(
            name=group[0].name if len({thread.name for thread in group}) == 1 else kind,
            count=len(group),
            demand=percent(roles.demand.of(group)),
            why=why,
        )
        for (kind, why), group in groups.items()
    )
    return sorted(kinds, key=lambda kind: -kind.demand)[:_MAX_KINDS]
