"""Builds the page at /metrics.

A label's value is a fixed word or the version, or comes from the config. No label comes from a pod,
so the number of series is bounded.
"""

import os
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain

from nodeplugin.daemon.background import in_slices
from nodeplugin.daemon.reporting.exposition import counter, counters, gauge, gauges, histograms
from nodeplugin.daemon.reporting.pool_use import PoolUse
from nodeplugin.daemon.reporting.reports import Reports
from nodeplugin.daemon.state import changes as change
from nodeplugin.host.thread_stats import read_schedstat
from nodeplugin.placement.grant import BUDGET_PER_CPU
from nodeplugin.version import __version__

_BUCKETS = (0.00025, 0.001, 0.0025, 0.01, 0.05, 0.25, 1.0, 2.0)  # the runtime gives up at 2 s

# These series start at zero, so that increase() sees the first event too.
GRANTS = ("first_choice", "fallback", "kept")
REFUSALS = (
    *("bad_request", "first_choice_unavailable", "host", "looking_up", "no_pool"),
    *("not_allowed", "not_exclusive", "not_ready", "unknown_locality"),
)
REPAIRS = ("adopted", "container_quota", "cpuset", "pod_quota")
MOVES = ("done", "undone", "unfinished")
RELOADS = ("applied", "refused")


class Counters:
    """Counts the changes that the daemon has published since it started."""

    def __init__(self, changes: change.Changes) -> None:
        self.connections = 0
        self.registrations, self.reloads = Counter[str](), Counter[str]()
        self.grants, self.refusals = Counter[str](), Counter[str]()
        self.repairs, self.moves = Counter[str](), Counter[str]()
        self.findings: Counter[str] | None = None  # of the last health check, by severity
        changes.follow(change.Examined, self._count_findings)
        changes.follow(change.Connected, self._count_connection)
        changes.follow(change.Registered, lambda it: self.registrations.update([it.resource]))
        changes.follow(change.Reloaded, lambda it: self.reloads.update([it.result]))
        changes.follow(change.Granted, self._count_grant)
        changes.follow(change.Refused, lambda it: self.refusals.update([it.code]))
        changes.follow(change.Repaired, lambda it: self.repairs.update(it.kinds))
        changes.follow(change.Moved, lambda it: self.moves.update([it.result]))

    def _count_connection(self, _: change.Connected) -> None:
        self.connections += 1

    def _count_findings(self, examined: change.Examined) -> None:
        self.findings = Counter(examined.severities)

    def _count_grant(self, granted: change.Granted) -> None:
        self.grants[granted.code] += 1
        self.repairs["adopted"] += granted.adopted


class Metrics:
    def __init__(
        self,
        reports: Reports,
        pool_use: PoolUse,
        waited: defaultdict[str, float],
        changes: change.Changes,
    ) -> None:
        self._reports, self._pool_use, self._counters = reports, pool_use, Counters(changes)
        self._waited = waited
        self._calls = defaultdict[str, list[int]](lambda: [0] * (len(_BUCKETS) + 1))
        self._seconds = defaultdict[str, float](float)

    def observe_nri_call(self, method: str, seconds: float) -> None:
        """Count one NRI call. Only the methods that we serve get here, so the labels are few."""
        self._calls[method][bisect_left(_BUCKETS, seconds)] += 1
        self._seconds[method] += seconds

    async def page(self) -> bytes:
        await self._pool_use.refresh()
        ready = not self._reports.readiness.why_unready()  # asking can open a problem
        problems = Counter(problem.kind for problem in await self._reports.open_problems())
        parts = chain(self._health(ready, problems), self._events(), self._pools(), self._latency())
        return "".join([part async for part in in_slices(parts)]).encode()

    def _health(self, ready: bool, problems: Counter[str]) -> Iterator[str]:
        readiness = self._reports.readiness
        yield gauge("ready", "1 while containers can be given a pool.", ready)
        yield gauge(
            "nri_connected", "1 while the runtime sends us its events.", readiness.connected
        )
        yield gauges(
            "kubelet_registered", "1 while the kubelet knows it.", "resource", readiness.registered
        )
        yield gauge(
            "containers_waiting",
            "Containers that were refused, and that the kubelet will try again.",
            sum(1 for _ in self._reports.refusals.creations()),
        )
        yield gauge(
            "containers_without_pool",
            "Containers that asked for a pool and run without one.",
            problems["without_pool"],
        )
        yield gauges("problems", "Open problems, as in nodeplugin status.", "kind", problems)
        yield gauges("build_info", "The daemon's version.", "version", {__version__: 1})
        config = self._reports.pools.configured.config
        yield gauges("config_info", "The config in force.", "hash", {config.hash: 1})
        if (found := self._counters.findings) is not None:
            counts = {severity: found[severity] for severity in ("error", "warning")}
            yield gauges("findings", "What doctor and verify last found.", "severity", counts)

    def _events(self) -> Iterator[str]:
        seen = self._counters
        yield counter("nri_connections", "Connections made to the runtime.", seen.connections)
        for name, text, label, known, counts in (
            ("kubelet_registrations", "Registrations.", "resource", (), seen.registrations),
            ("grants", "Containers given a pool.", "reason", GRANTS, seen.grants),
            ("refusals", "Creations refused, retries too.", "reason", REFUSALS, seen.refusals),
            ("repairs", "Drift put right.", "kind", REPAIRS, seen.repairs),
            ("moves", "Moves of running containers.", "result", MOVES, seen.moves),
            ("config_reloads", "Changed or bad configs read.", "result", RELOADS, seen.reloads),
        ):
            yield counters(name, text, label, dict.fromkeys(known, 0) | counts)

    def _pools(self) -> Iterator[str]:
        reports, use = self._reports, self._pool_use
        layout, ledger, cordoned = (
            reports.pools.usable,
            reports.containers.ledger,
            reports.saved.cordoned,
        )
        cpus = {pool.name: len(pool.cpus) for pool in layout.pools}
        places = reports.containers.loans.places
        for name, text, values in (
            ("cpus", "Usable CPUs.", cpus),
            ("borrows", "1 if its CPUs are borrowed.", {p: p in places for p in cpus}),
            (
                "away",
                "1 while it finds no free core of its own to borrow.",
                {p: places.get(p) in ("far", "reserved") for p in cpus},
            ),
            (
                "on_reserved",
                "1 while it finds no free core at all, and uses the kubelet's reserved CPUs.",
                {p: places.get(p) == "reserved" for p in cpus},
            ),
            ("cordoned", "1 while cordoned.", {p: p in cordoned for p in cpus}),
            ("containers", "Containers in the pool.", {p: ledger.containers(p) for p in cpus}),
            (
                "max_containers",
                "Containers that the pool takes.",
                {pool.name: layout.capacity(pool) for pool in layout.pools},
            ),
            (
                "budget_cpus",
                "CPUs promised as budgets.",
                {p: ledger.budget(p) / BUDGET_PER_CPU for p in cpus},
            ),
        ):
            yield gauges(f"pool_{name}", text, "pool", values)
        for name, text, totals in (
            ("busy_seconds", "Time that the pool's CPUs worked, for anyone.", use.busy_seconds),
            ("throttled_periods", "Periods in which a quota stalled exclusive CPUs.", use.stalled),
            ("budget_throttled_periods", "Periods in which a budget ran out.", use.capped),
        ):
            yield counters(f"pool_{name}", text, "pool", {pool: totals[pool] for pool in cpus})
        if read_schedstat(os.getpid()):  # a zero would claim that nobody waits
            text = "Time that mixed containers' threads on the pool were ready and did not run."
            yield counters("pool_wait_seconds", text, "pool", {p: self._waited[p] for p in cpus})

    def _latency(self) -> Iterator[str]:
        text = "Time to answer the runtime, which waits meanwhile."
        yield histograms(
            "nri_request_duration_seconds", text, "method", _BUCKETS, self._calls, self._seconds
        )
