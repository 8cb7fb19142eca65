"""What the daemon knows, as JSON for the commands."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from nodeplugin.daemon.background import in_slices
from nodeplugin.daemon.enforcement.tuner import Tuner
from nodeplugin.daemon.state.containers import Containers, Entry, Phase
from nodeplugin.daemon.state.kubelet_view import KubeletView
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import Problem, Problems, Subject, of_container
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.daemon.state.refusals import Refusal, Refusals
from nodeplugin.daemon.state.saved import SavedState
from nodeplugin.placement.decide import KEPT_VERDICTS, decide
from nodeplugin.placement.eligibility import POLICY_NONE
from nodeplugin.placement.forecast import Ask, Forecast, foresee, places
from nodeplugin.placement.grant import BUDGET_PER_CPU, Grant, Request, Verdict
from nodeplugin.placement.moves import PlannedMove, is_outdated
from nodeplugin.placement.rebalance import plan_rebalance
from nodeplugin.text import some

Report = dict[str, object]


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

    async def status(self, keep: Callable[[Report], object] = lambda whole: whole) -> Report:
        """`keep` takes what is wanted of each container, so that the rest is freed at once."""
        readiness, why_unready = self.readiness, self.readiness.why_unready()
        return {
            "ready": why_unready is None,
            "reason": why_unready,
            "runtime": {**readiness.runtime._asdict(), "connected": readiness.connected},
            "resources": [
                {"name": n, "registered": is_so} for n, is_so in readiness.registered.items()
            ],
            "dra": readiness.dra_registered and bool(readiness.cdi),
            "draBudgets": readiness.claims_take_budgets,
            "draResource": readiness.dra_resource or None,
            "reservedCpus": str(self.pools.configured.config.reserved_cpus),
            "cpuMultiple": self._cpu_multiple(),
            "knobs": [{"name": k, "missing": why} for k, why in self.tuner.offers.items()],
            "pools": self._pools(),
            "containers": [
                keep(_container(e)) async for e in in_slices(_with_pools(self.containers))
            ],
            "waiting": [_refusal(each) async for each in in_slices(self.refusals.creations())],
            "problems": _problems(await self.open_problems()),
        }

    def _cpu_multiple(self) -> int:
        """The kubelet takes the threads of a core as an average, rounded down."""
        machine = self.pools.configured.machine
        return len(machine.online) // len(machine.cores) if self.kubelet.whole_cores else 1

    def _pools(self) -> list[Report]:
        ledger, usable = self.containers.ledger, self.pools.usable
        return [
            {
                "name": pool.name,
                "cpus": str(pool.cpus),
                "configuredCpus": str(configured.cpus),
                "cordoned": pool.name in self.saved.cordoned,
                "cordonedBy": [
                    by for by, own in self.saved.cordoned_by.items() if pool.name in own
                ],
                "namespaces": pool.namespaces,
                "containers": ledger.containers(pool.name),
                "maxContainers": usable.capacity(pool),
                "budgetUsed": ledger.budget(pool.name),
                "budgetTotal": BUDGET_PER_CPU * len(pool.cpus),
            }
            for pool, configured in zip(usable.pools, self.pools.configured.pools, strict=True)
        ]

    async def explain(self, namespace: str, pod: str) -> Report:
        def named(request: Request) -> bool:
            return request.pod == pod and request.namespace == namespace

        entries = [entry for entry in self.containers if named(entry.request)]
        refusals = [each for each in self.refusals.creations() if named(each.request)]
        subjects = {of_container(entry.id) for entry in entries}
        subjects |= {Subject("pod", entry.request.pod_uid) for entry in entries}
        subjects |= {Subject("group", entry.request.tenant) for entry in entries}
        return {
            "containers": [
                _container(entry) | _verdicts(self._every_verdict(entry))
                async for entry in in_slices(_with_pools(entries))
            ],
            "waiting": [
                _refusal(each) | _verdicts(self._filled_up(each.request, each.verdicts))
                async for each in in_slices(refusals)
            ],
            "problems": _problems(p for p in await self.open_problems() if p.subject in subjects),
            "reason": self.readiness.why_unready(),
        }

    def _every_verdict(self, entry: Entry) -> Sequence[Verdict]:
        return self._filled_up(entry.request, entry.grant.verdicts if entry.grant else ())

    def _filled_up(self, request: Request, kept: Sequence[Verdict]) -> Sequence[Verdict]:
        """Only the best were kept, so the other pools are judged as they are now."""
        if len(kept) < KEPT_VERDICTS:
            return kept
        told = {verdict.pool for verdict in kept}
        situation = self.pools.usable, self.saved.cordoned, self.containers.ledger
        now = decide(*situation, request, waited=math.inf, moving=True).verdicts
        return [
            *kept,
            *(Verdict(v.pool, v.usable, f"now: {v.reason}") for v in now if v.pool not in told),
        ]

    async def forecast(self, asks: Sequence[Ask]) -> Report:
        layout, saved, for_pods = self.pools.usable, self.saved, self.readiness.kubelet_cpus
        policy_none = for_pods is not None and not for_pods
        if for_pods is None:
            for_pods = self.pools.online - self.pools.configured.cpus - layout.config.reserved_cpus
        ledger = self.containers.ledger
        found = (
            _outcome(ask, outcome)
            for place in places(layout, for_pods, asks).items()
            for ask, outcome in zip(
                asks,
                foresee(layout, saved.cordoned, ledger, saved.last_pool, asks, place),
                strict=True,
            )
        )
        outcomes = [outcome async for outcome in in_slices(found)]
        needed = sum(ask.cpus for ask in asks)
        fault = f"it needs {needed} exclusive CPUs, and this node has {len(for_pods)} for pods"
        faults = [] if outcomes else [POLICY_NONE if policy_none else fault]
        return {"outcomes": outcomes, "faults": faults}

    async def open_problems(self) -> list[Problem]:
        """Those that were reported, and those that follow from the ledger."""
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
        return problems + await self._away_from_home()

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


def _outcome(ask: Ask, outcome: Forecast) -> Report:
    decision, near = outcome.decision, ask.wishes.near
    details = {
        "place": outcome.place,
        "assumed": f"its CPUs and {near}" if near and ask.device_nodes is None else "its CPUs",
        "pool": decision.pool and decision.pool.name,
        "code": decision.code,
        "reason": decision.reason,
    }
    return _names(outcome.request) | details | _verdicts(decision.verdicts)


async def moves(steps: list[PlannedMove], dry_run: bool) -> Report:
    moved, stuck = [], []
    async for before, after, reason in in_slices(steps):
        origin = _names(before.request) | {"fromPool": before.pool, "fromCpus": str(before.shared)}
        if after:
            moved.append(
                origin | {"toPool": after.pool, "toCpus": str(after.shared), "reason": reason}
            )
        else:
            stuck.append(origin | {"reason": reason})
    return {"dryRun": dry_run, "moved": moved, "stuck": stuck}


def _with_pools(entries: Iterable[Entry]) -> list[Entry]:
    listed = (entry for entry in entries if entry.grant or entry.phase == Phase.CRIO)
    return sorted(listed, key=lambda entry: entry.request.name)


def _problems(problems: Iterable[Problem]) -> list[Report]:
    return [{"kind": problem.kind, "message": problem.message} for problem in problems]


def _names(request: Request) -> Report:
    return {"namespace": request.namespace, "pod": request.pod, "container": request.container}


def _container(entry: Entry) -> Report:
    request = entry.request
    grant = entry.grant or Grant(request, "cri-o", entry.crio_cpus, entry.site)
    return _names(request) | {
        "id": grant.id,
        "state": entry.phase.value,
        "pool": grant.pool,
        "exclusive": str(request.exclusive),
        "shared": str(grant.shared),
        "cpuset": str(grant.cpuset),
        "budget": request.budget,
        "guard": request.guarded,
        "guardActive": grant.guard_is_due(time.monotonic()),
        "pin": request.wishes.pin,
        "avoidInterrupts": request.wishes.avoid_interrupts,
        "wakeLatency": request.wishes.wake_latency,
        "governor": request.wishes.governor or None,
        "group": request.wishes.group,
        "ticket": grant.site.ticket,
        "claim": grant.site.seat.partition("_")[0] or None,
        "cgroup": grant.site.cgroup,
        "podCgroup": grant.site.pod_cgroup,
        "reason": grant.reason,
    }


def _refusal(refusal: Refusal) -> Report:
    seconds = round(time.monotonic() - refusal.first_at, 1)
    details = {"code": refusal.code, "reason": refusal.reason, "waitedSeconds": seconds}
    return _names(refusal.request) | details


def _verdicts(verdicts: Sequence[Verdict]) -> Report:
    return {
        "verdicts": [{"pool": v.pool, "usable": v.usable, "reason": v.reason} for v in verdicts]
    }
