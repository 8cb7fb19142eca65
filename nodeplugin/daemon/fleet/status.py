"""Builds the status of the node's SharedCpuNode.

The status holds nothing that changes with time alone, so an idle node causes no writes.
"""

import time
from dataclasses import dataclass

from msgspec import structs

from nodeplugin.apiserver import trust
from nodeplugin.apiserver.fleet import (
    Condition,
    ConfigStatus,
    ContainerStatus,
    KnobStatus,
    PoolStatus,
    ProblemStatus,
    SharedCpuNodeStatus,
    Unlisted,
    Waiter,
)
from nodeplugin.apiserver.measuring import Measuring
from nodeplugin.apiserver.objects import timestamp
from nodeplugin.apiserver.trust import MOST
from nodeplugin.daemon.background import in_slices
from nodeplugin.daemon.fleet.health import Health
from nodeplugin.daemon.fleet.measurements import Measurements
from nodeplugin.daemon.fleet.orders import Orders
from nodeplugin.daemon.fleet.policies import Policies
from nodeplugin.daemon.reload import Reloader
from nodeplugin.daemon.reporting.reports import Reports
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.turn import Turn
from nodeplugin.placement.moves import is_outdated
from nodeplugin.status import ContainerReport, PoolReport
from nodeplugin.text import plural, some
from nodeplugin.version import __version__


@dataclass(frozen=True)
class Status:
    settings: Settings
    reports: Reports
    reloader: Reloader
    turn: Turn
    orders: Orders
    measurements: Measurements
    health: Health
    policies: Policies | None

    async def now(self, last: SharedCpuNodeStatus) -> SharedCpuNodeStatus:
        # The generation is read first, so that the status is never older than the spec it answers.
        generation, rebalanced = self.orders.generation, self.orders.rebalanced
        config = self._config()
        applied = await self._config_applied()
        containers: list[ContainerStatus] = []
        report = await self.reports.status(lambda each: containers.append(_container(each)))
        why_unready = report.reason
        ready = _condition(
            "Ready", not why_unready, "NotReady" if why_unready else "Ready", why_unready or ""
        )
        findings = self.health.findings
        whole = {key: getattr(report, key) for key in ("pools", "knobs", "waiting", "problems")}
        whole["findings"] = findings or []
        status = SharedCpuNodeStatus(
            version=__version__,
            observed_generation=generation,
            lease_namespace=self.settings.namespace,
            conditions=(_dated(ready, last), _dated(applied, last)),
            config=config,
            runtime=report.runtime.name,
            cpu_multiple=report.cpu_multiple,
            knobs=tuple(KnobStatus(k.name, k.missing) for k in report.knobs[: MOST["knobs"]]),
            pools=tuple(map(_pool, report.pools[: MOST["pools"]])),
            container_count=len(containers),
            containers=tuple(containers[: MOST["containers"]]),
            waiting=tuple(
                Waiter(w.namespace, w.pod, w.container, w.reason, w.code)
                for w in report.waiting[: MOST["waiting"]]
            ),
            problems=tuple(
                ProblemStatus(p.kind, p.message) for p in report.problems[: MOST["problems"]]
            ),
            findings=tuple(whole["findings"][: MOST["findings"]]),
            rebalance=rebalanced,
            measuring=self.measurements.status,
            unlisted=Unlisted(**{key: max(len(whole[key]) - MOST[key], 0) for key in whole}),
        )
        healthy = _dated(_healthy(status, is_checked=findings is not None), last)
        return structs.replace(status, conditions=(*status.conditions, healthy))

    def _config(self) -> ConfigStatus:
        layout, source = self.reports.pools.configured, self.settings.source
        if policy := layout.config.policy:
            origin = "policy", policy.name, policy.generation
        elif layout.has_pools:
            origin = (
                "flag" if source.shared_cpus else "file",
                str(source.path or source.shared_cpus),
                0,
            )
        else:
            origin = "none", "", 0
        return ConfigStatus(
            *origin,
            hash=layout.config.hash,
            follows_policies=bool(self.policies),
            offered=self.policies.offered if self.policies else "",
            offered_revision=self.policies.offered_revision if self.policies else "",
            allow_exclusive_pools=layout.config.allow_exclusive_pools,
        )

    async def _config_applied(self) -> Condition:
        pools, kind = self.reports.pools, "ConfigApplied"
        if self.policies and self.policies.fault:
            return _condition(kind, False, *self.policies.fault)
        if fault := self.reloader.fault or self.reports.readiness.describe_exposure(
            pools.configured
        ):
            return _condition(kind, False, "Refused", fault)
        if not pools.configured.has_pools:
            return _condition(kind, False, "NoPolicy", "no SharedCpuPolicy has been read yet")
        behind = [
            grant.request.name
            async for grant in in_slices(self.reports.containers.ledger)
            if is_outdated(pools.usable, grant) or (grant.leaving is not None and self.turn.policy)
        ]
        if not behind:
            return _condition(kind, True, "Applied", "")
        if pools.configured.config.on_change == "keep":
            return _condition(
                kind, True, "Applied", f"onChange is keep, so {some(behind)} keep their CPUs"
            )
        if self.turn.stuck:
            return _condition(kind, False, "MoveFailed", next(iter(self.turn.stuck.values())))
        waits = self.turn.paced and pools.configured.config.policy and not self.turn.policy
        left = f"{plural(len(behind), 'container')} to move"
        return _condition(kind, False, "WaitingForTurn" if waits else "Moving", left)


def stopped(last: SharedCpuNodeStatus) -> SharedCpuNodeStatus:
    conditions = (_dated(each, last) for each in trust.stopped("its daemon has stopped"))
    return structs.replace(last, conditions=tuple(conditions), measuring=Measuring())


def _healthy(status: SharedCpuNodeStatus, is_checked: bool) -> Condition:
    errors = some(each.code for each in trust.findings(status) if each.severity == "error")
    if not errors and not is_checked:
        return Condition("Healthy", "Unknown", "NotChecked", "doctor and verify have yet to run")
    return _condition("Healthy", not errors, "Errors" if errors else "NoErrors", errors)


def _pool(report: PoolReport) -> PoolStatus:
    return PoolStatus(
        name=report.name,
        cpus=report.cpus,
        containers=report.containers,
        max_containers=report.max_containers,
        budget_used=report.budget_used,
        budget_total=report.budget_total,
        cordoned_by=tuple(report.cordoned_by),
        namespaces=tuple(report.namespaces),
        borrowed=report.borrowed or "",
    )


def _container(report: ContainerReport) -> ContainerStatus:
    return ContainerStatus(
        namespace=report.namespace,
        pod=report.pod,
        container=report.container,
        reason=report.reason,
        state=report.state,
        pool=report.pool,
        exclusive=report.exclusive,
        shared=report.shared,
        budget=report.budget,
    )


def _condition(kind: str, holds: bool, reason: str, message: str) -> Condition:
    return Condition(kind, str(holds), reason, message)


def _dated(condition: Condition, last: SharedCpuNodeStatus) -> Condition:
    before = last.condition(condition.type)
    since = before.last_transition_time if before.status == condition.status else ""
    return structs.replace(condition, last_transition_time=since or timestamp(time.time()))
