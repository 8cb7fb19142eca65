"""Builds the reports of `nodeplugin.status` from the daemon's state."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from msgspec import structs

from nodeplugin.daemon.background import in_slices
from nodeplugin.daemon.enforcement.tuner import Tuner
from nodeplugin.daemon.state.containers import Containers, Entry, Phase
from nodeplugin.daemon.state.kubelet_view import KubeletView
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import (
    Problem,
    Problems,
    Subject,
    most_telling_first,
    of_container,
)
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.daemon.state.refusals import Refusal, Refusals
from nodeplugin.daemon.state.saved import SavedState
from nodeplugin.daemon.state.way import Way
from nodeplugin.placement.decide import KEPT_VERDICTS, decide
from nodeplugin.placement.eligibility import POLICY_NONE
from nodeplugin.placement.forecast import Ask, Forecast, foresee, places
from nodeplugin.placement.grant import BUDGET_PER_CPU, Grant, Request, Verdict
from nodeplugin.placement.limits import Standing
from nodeplugin.placement.moves import PlannedMove, is_outdated
from nodeplugin.placement.rebalance import plan_rebalance
from nodeplugin.status import (
    ContainerReport,
    ExplainedContainer,
    ExplainedRefusal,
    ExplainReport,
    ForecastReport,
    KnobReport,
    MovedContainer,
    MovesReport,
    OutcomeReport,
    PoolReport,
    ProblemReport,
    RefusalReport,
    ResourceReport,
    RuntimeReport,
    StatusReport,
    StuckContainer,
    WayReport,
)
from nodeplugin.text import some


@dataclass(frozen=True)
class Reports:
    containers: Containers
    pools: Pools
    readiness: Readiness
    refusals: Refusals
    saved: SavedState
    problems: Problems
    tuner: Tuner
    kubelet: KubeletView
    way: Way

    async def status(self, take: Callable[[ContainerReport], None] | None = None) -> StatusReport:
        """Report the node's state.

        If `take` is given, each container is handed to it and left out of the report. A caller
        that wants only a part of each container thus never holds them all.
        """
        readiness, why_unready = self.readiness, self._why_unready()
        runtime = readiness.runtime
        return StatusReport(
            ready=why_unready is None,
            reason=why_unready,
            runtime=RuntimeReport(runtime.name, runtime.version, readiness.connected),
            resources=[ResourceReport(name, is_so) for name, is_so in readiness.registered.items()],
            dra=readiness.serves_claims,
            dra_budgets=readiness.claims_take_budgets,
            dra_resource=self.way.dra_resource or None,
            way=WayReport(self.way.resource, self.way.kind, self.way.why_not_dra),
            reserved_cpus=str(self.pools.configured.config.reserved_cpus),
            cpu_multiple=self._cpu_multiple(),
            knobs=[
                KnobReport(knob, str(lack), lack.cause, lack.fix) if lack else KnobReport(knob, "")
                for knob, lack in self.tuner.lacks.items()
            ],
            pools=self._pools(),
            containers=await self._containers(take),
            waiting=[_refusal(each) async for each in in_slices(self.refusals.creations())],
            problems=_problems(await self.open_problems()),
        )

    def _why_unready(self) -> str | None:
        """Say why the daemon is not ready. If that is for want of a policy, say why it has none."""
        why = self.readiness.why_unready()
        if not self.pools.configured.has_pools and why == self.readiness.why_no_pools():
            causes = [each.message for each in self.problems if each.kind in ("policy", "config")]
            return f"{why}: {'; '.join(causes)}" if causes else why
        return why

    async def _containers(
        self, take: Callable[[ContainerReport], None] | None
    ) -> list[ContainerReport]:
        kept: list[ContainerReport] = []
        async for entry in in_slices(_with_pools(self.containers)):
            (take or kept.append)(_container(entry))
        return kept

    def _cpu_multiple(self) -> int:
        """Return the number that a container's exclusive CPUs must be a multiple of.

        If the kubelet gives only whole cores, it takes a core's threads as an average, rounded
        down.
        """
        machine = self.pools.configured.machine
        return machine.threads_per_core if self.kubelet.whole_cores else 1

    def _pools(self) -> list[PoolReport]:
        ledger, usable = self.containers.ledger, self.pools.usable
        if not self.pools.configured.has_pools:  # its one empty pool stands in for a policy's
            return []
        places = self.containers.loans.places
        return [
            PoolReport(
                name=pool.name,
                cpus=str(pool.cpus),
                configured_cpus=str(configured.cpus),
                cordoned=pool.name in self.saved.cordoned,
                cordoned_by=[by for by, own in self.saved.cordoned_by.items() if pool.name in own],
                namespaces=pool.namespaces,
                containers=ledger.containers(pool.name),
                max_containers=usable.capacity(pool),
                budget_used=ledger.budget(pool.name),
                budget_total=BUDGET_PER_CPU * pool.size,
                domain=str(pool.domain) or None,
                borrowed=places.get(pool.name),
            )
            for pool, configured in zip(usable.pools, self.pools.present.pools, strict=True)
        ]

    async def explain(self, namespace: str, pod: str) -> ExplainReport:
        def named(request: Request) -> bool:
            return request.pod == pod and request.namespace == namespace

        entries = [entry for entry in self.containers if named(entry.request)]
        refusals = [each for each in self.refusals.creations() if named(each.request)]
        subjects = {of_container(entry.id) for entry in entries}
        subjects |= {Subject("pod", entry.request.pod_uid) for entry in entries}
        subjects |= {Subject("group", entry.request.tenant) for entry in entries}
        return ExplainReport(
            containers=[
                ExplainedContainer(
                    **structs.asdict(_container(entry)), verdicts=self._every_verdict(entry)
                )
                async for entry in in_slices(_with_pools(entries))
            ],
            waiting=[
                ExplainedRefusal(
                    **structs.asdict(_refusal(each)),
                    verdicts=self._filled_up(each.request, each.verdicts),
                )
                async for each in in_slices(refusals)
            ],
            problems=_problems(p for p in await self.open_problems() if p.subject in subjects),
            reason=self._why_unready(),
        )

    def _every_verdict(self, entry: Entry) -> Sequence[Verdict]:
        return self._filled_up(entry.request, entry.grant.verdicts if entry.grant else ())

    def _filled_up(self, request: Request, kept: Sequence[Verdict]) -> Sequence[Verdict]:
        """Add a verdict for each pool that has none in `kept`.

        A decision keeps only its best verdicts, so the other pools are judged as they are now.
        """
        if len(kept) < KEPT_VERDICTS:
            return kept
        told = {verdict.pool for verdict in kept}
        situation = self.pools.usable, self.saved.cordoned, self.containers.ledger
        now = decide(*situation, request, waited=math.inf, standing=Standing(on_node=True)).verdicts
        return [
            *kept,
            *(Verdict(v.pool, v.usable, f"now: {v.reason}") for v in now if v.pool not in told),
        ]

    async def forecast(self, asks: Sequence[Ask]) -> ForecastReport:
        layout, saved, for_pods = self.pools.usable, self.saved, self.readiness.kubelet_cpus
        policy_none = for_pods is not None and not for_pods
        if for_pods is None:
            for_pods = self.pools.online - self.pools.configured.cpus - layout.config.reserved_cpus
        ledger = self.containers.ledger
        found = (
            _outcome(ask, forecast)
            for place in places(layout, for_pods, asks).items()
            for ask, forecast in zip(
                asks,
                foresee(layout, saved.cordoned, ledger, saved.last_pool, asks, place),
                strict=True,
            )
        )
        outcomes = [outcome async for outcome in in_slices(found)]
        needed = sum(ask.cpus for ask in asks)
        fault = f"it needs {needed} exclusive CPUs, and this node has {len(for_pods)} for pods"
        faults = [] if outcomes else [POLICY_NONE if policy_none else fault]
        return ForecastReport(outcomes, faults)

    async def open_problems(self) -> list[Problem]:
        """List the problems that were reported, and the problems that follow from the ledger."""
        ledger, layout = self.containers.ledger, self.pools.usable
        problems, groups = list(self.problems), set()
        async for grant in in_slices(ledger):
            if grant.request.wishes.group:
                groups.add(grant.request.tenant)
            if is_outdated(layout, grant):
                has = f"shared CPUs {grant.shared}" if grant.shared else "no shared CPUs"
                message = f"{grant.request.name} has {has}, unlike pool {grant.pool} now"
                kind = "outdated" if grant.shared else "without_pool"
                message += "; nodeplugin apply moves it"
                problems.append(Problem(kind, of_container(grant.id), message))
        async for group in in_slices(sorted(groups)):
            if len(pools := ledger.pools_of_tenant(group)) > 1:
                message = f"{group} is split across {some(pools)}"
                problems.append(Problem("group_split", Subject("group", group), message))
        return most_telling_first(problems + await self._away_from_home())

    async def _away_from_home(self) -> list[Problem]:
        trial, problems = self.containers.ledger.copy(), []
        units = plan_rebalance(lambda: (self.pools.usable, self.saved.cordoned), trial, trial)
        async for unit in in_slices(units):
            for before, after, reason in unit:
                trial.put(after := after or before)
                message = (
                    f"{before.request.name} is on pool {before.pool}, and {after.pool} could take "
                    f"it now ({reason}); nodeplugin rebalance moves it"
                )
                problems.append(Problem("misplaced", of_container(before.id), message))
        return problems


def _outcome(ask: Ask, forecast: Forecast) -> OutcomeReport:
    decision, near = forecast.decision, ask.wishes.near
    return OutcomeReport(
        *_names(forecast.request),
        place=forecast.place,
        assumed=f"its CPUs and {near}" if near and ask.device_nodes is None else "its CPUs",
        pool=decision.pool.name if decision.pool else None,
        code=decision.code,
        reason=decision.reason,
        verdicts=decision.verdicts,
    )


async def moves(planned: list[PlannedMove], dry_run: bool) -> MovesReport:
    moved, stuck = [], []
    async for before, after, reason in in_slices(planned):
        names, pool, cpus = _names(before.request), before.pool, str(before.shared)
        if after:
            moved.append(
                MovedContainer(
                    *names,
                    from_pool=pool,
                    from_cpus=cpus,
                    to_pool=after.pool,
                    to_cpus=str(after.shared),
                    reason=reason,
                )
            )
        else:
            stuck.append(StuckContainer(*names, from_pool=pool, from_cpus=cpus, reason=reason))
    return MovesReport(dry_run, moved, stuck)


def _with_pools(entries: Iterable[Entry]) -> list[Entry]:
    listed = (entry for entry in entries if entry.grant or entry.phase == Phase.CRIO)
    return sorted(listed, key=lambda entry: entry.request.name)


def _problems(problems: Iterable[Problem]) -> list[ProblemReport]:
    return [ProblemReport(problem.kind, problem.message) for problem in problems]


def _names(request: Request) -> tuple[str, str, str]:
    return request.namespace, request.pod, request.container


def _container(entry: Entry) -> ContainerReport:
    request = entry.request
    grant = entry.grant or Grant(request, "cri-o", entry.crio_cpus, entry.site)
    return ContainerReport(
        *_names(request),
        id=grant.id,
        state=entry.phase.value,
        pool=grant.pool,
        exclusive=str(request.exclusive),
        shared=str(grant.shared),
        cpuset=str(grant.cpuset),
        budget=request.budget,
        guard=request.guarded,
        guard_active=grant.guard_is_due(time.monotonic()),
        pin=request.wishes.pin,
        threads="auto" if request.auto else "manual",
        housekeeping=request.wishes.housekeeping,
        avoid_interrupts=request.wishes.avoid_interrupts,
        wake_latency=request.wishes.wake_latency,
        governor=request.wishes.governor or None,
        group=request.wishes.group,
        ticket=grant.site.ticket,
        claim=grant.site.seat.partition("_")[0] or None,
        cgroup=grant.site.cgroup,
        pod_cgroup=grant.site.pod_cgroup,
        reason=grant.reason,
    )


def _refusal(refusal: Refusal) -> RefusalReport:
    return RefusalReport(
        *_names(refusal.request),
        code=refusal.code,
        reason=refusal.reason,
        waited_seconds=round(time.monotonic() - refusal.first_at, 1),
    )
