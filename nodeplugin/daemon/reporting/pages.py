"""Serves the metrics and the probes at --metrics-address, and waits for it while it is busy."""

import asyncio
import errno
import os
from collections.abc import Callable
from functools import partial
from http import HTTPStatus

from nodeplugin.daemon.reporting.exposition import CONTENT_TYPE
from nodeplugin.daemon.reporting.http import Page, Routes, serve_pages
from nodeplugin.daemon.reporting.metrics import Metrics
from nodeplugin.daemon.state.problems import Problems
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.errors import OperationError
from nodeplugin.text import printable

RETRY_SECONDS = 1.0


class Pages:
    def __init__(
        self, address: tuple[str, int], metrics: Metrics, readiness: Readiness, problems: Problems
    ) -> None:
        self._address, self._metrics = address, metrics
        self._readiness, self._problems = readiness, problems
        self._server: asyncio.Server | None = None

    async def listen(self, must_exist: bool = False) -> bool:
        """Try to listen, and return whether that worked.

        With `must_exist`, a bad address raises OperationError. A busy port never does, because the
        last daemon may still hold it.
        """
        routes: Routes = {
            "/metrics": self._metrics_page,
            "/healthz": self._healthz,
            "/readyz": partial(_probe, self._readiness.why_unready),
            "/standbyz": partial(_probe, self._readiness.why_rollout_waits),
        }
        host, port = self._address
        try:
            self._server = self._server or await serve_pages(host, port, routes)
        except (OSError, UnicodeError) as error:
            number = getattr(error, "errno", None) or 0
            why = os.strerror(number) if number > 0 else "no such address"
            fault = f"cannot listen on --metrics-address {host}:{port} ({why})"
            if must_exist and number != errno.EADDRINUSE:
                raise OperationError(f"{fault}; choose another") from None
            self._problems.set("metrics", f"{fault}; trying again")
            return False
        self._problems.set("metrics", None)
        return True

    async def run(self) -> None:
        while not await self.listen():
            await asyncio.sleep(RETRY_SECONDS)

    async def _metrics_page(self) -> Page:
        return Page(HTTPStatus.OK, await self._metrics.page(), CONTENT_TYPE)

    async def _healthz(self) -> Page:
        """Always answer ok, which shows that the event loop runs. A restart cures nothing else."""
        return Page(HTTPStatus.OK, b"ok\n")


async def _probe(why_not: Callable[[], str | None]) -> Page:
    if why := why_not():
        return Page(HTTPStatus.SERVICE_UNAVAILABLE, f"{printable(why)}\n".encode())
    return Page(HTTPStatus.OK, b"ready\n")
