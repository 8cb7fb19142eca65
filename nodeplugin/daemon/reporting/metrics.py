"""/metrics, /healthz and /readyz.

A label is a fixed word, or a pool or resource name from the config. None comes from a pod.
"""

import asyncio
import os
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from http import HTTPStatus

from nodeplugin.daemon.node import Node
from nodeplugin.daemon.reporting.exposition import (
    CONTENT_TYPE,
    counter,
    counters,
    gauge,
    gauges,
    histograms,
)
from nodeplugin.daemon.reporting.http import Page, serve_pages
from nodeplugin.daemon.reporting.pool_use import PoolUse
from nodeplugin.daemon.reporting.reports import open_problems
from nodeplugin.errors import OperationError
from nodeplugin.placement.decide import BUDGET_PER_CPU
from nodeplugin.text import printable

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


async def serve_metrics(address: tuple[str, int], node: Node) -> asyncio.Server:
    exporter = _Exporter(node)
    node.counters.on_nri_call = exporter.observe_nri_call

    async def metrics() -> Page:
        await exporter.pool_use.refresh()
        return Page(HTTPStatus.OK, exporter.page(), CONTENT_TYPE)

    async def healthz() -> Page:
        """An answer shows that the loop turns. A restart would cure nothing else."""
        return Page(HTTPStatus.OK, b"ok\n")

    async def readyz() -> Page:
        if why := node.why_unready():
            return Page(HTTPStatus.SERVICE_UNAVAILABLE, f"{printable(why)}\n".encode())
        return Page(HTTPStatus.OK, b"ready\n")

    host, port = address
    try:
        routes = {"/metrics": metrics, "/healthz": healthz, "/readyz": readyz}
        return await serve_pages(host, port, routes)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        why = os.strerror(number) if number > 0 else "no such address"
        raise OperationError(
            f"cannot listen on --metrics-address {host}:{port} ({why}); choose another"
        ) from None


class _Exporter:
    def __init__(self, node: Node) -> None:
        self._node = node
        self.pool_use = PoolUse(node)
        self._calls = defaultdict[str, list[int]](lambda: [0] * (len(_BUCKETS) + 1))
        self._seconds = defaultdict[str, float](float)

    def observe_nri_call(self, method: str, seconds: float) -> None:
        """Only methods that we serve get here, so their names are a fixed set."""
        self._calls[method][bisect_left(_BUCKETS, seconds)] += 1
        self._seconds[method] += seconds

    def page(self) -> bytes:
        return "".join([*self._health(), *self._events(), *self._pools(), self._latency()]).encode()

    def _health(self) -> Iterator[str]:
        node = self._node
        problems = Counter(problem.kind for problem in open_problems(node))
        yield gauge("ready", "1 while containers can be given a pool.", not node.why_unready())
        yield gauge("nri_connected", "1 while the runtime sends us its events.", node.connected)
        yield gauges(
            "kubelet_registered", "1 while the kubelet knows it.", "resource", node.registered
        )
        yield gauge(
            "containers_waiting",
            "Containers that were refused, and that the kubelet will try again.",
            sum(1 for _ in node.refusals),
        )
        yield gauge(
            "containers_without_pool",
            "Containers that asked for a pool and run without one.",
            problems["without_pool"],
        )
        yield gauges("problems", "Open problems, as in nodeplugin status.", "kind", problems)

    def _events(self) -> Iterator[str]:
        seen = self._node.counters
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
        node, use = self._node, self.pool_use
        cpus = {pool.name: len(pool.cpus) for pool in node.layout.pools}
        for name, text, values in (
            ("cpus", "Usable CPUs.", cpus),
            ("cordoned", "1 while cordoned.", {p: p in node.memory.cordoned for p in cpus}),
            ("containers", "Containers in the pool.", {p: node.ledger.containers(p) for p in cpus}),
            (
                "max_containers",
                "Containers that the pool takes.",
                {pool.name: node.layout.capacity(pool) for pool in node.layout.pools},
            ),
            (
                "budget_cpus",
                "CPUs promised as budgets.",
                {p: node.ledger.budget(p) / BUDGET_PER_CPU for p in cpus},
            ),
        ):
            yield gauges(f"pool_{name}", text, "pool", values)
        for name, text, totals in (
            ("busy_seconds", "Time that the pool's CPUs worked, for anyone.", use.busy_seconds),
            ("throttled_periods", "Periods in which a quota stalled exclusive CPUs.", use.stalled),
            ("budget_throttled_periods", "Periods in which a budget ran out.", use.capped),
        ):
            yield counters(f"pool_{name}", text, "pool", {pool: totals[pool] for pool in cpus})

    def _latency(self) -> str:
        text = "Time to answer the runtime, which waits meanwhile."
        return histograms(
            "nri_request_duration_seconds", text, "method", _BUCKETS, self._calls, self._seconds
        )
