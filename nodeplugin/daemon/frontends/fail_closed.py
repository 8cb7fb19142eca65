"""Keeps containers from starting without the daemon, by the blockers of `store/cdi.py`.

Claims always have a blocker, and tickets have one under --fail-closed.
"""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import NoReturn

from nodeplugin.daemon.background import wait_for_event
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.changes import Changes, Connected, LinkChanged, RunDirRemade
from nodeplugin.daemon.state.kubelet_view import KubeletView
from nodeplugin.daemon.state.problems import Problems, Subject
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.errors import OperationError
from nodeplugin.kubelet import cri
from nodeplugin.remedies import ENABLE_CDI
from nodeplugin.store.cdi import Blockers

LOOK_SECONDS = 3.0
_SPECS = Subject("node", "CDI's directory")


class FailClosed:
    def __init__(
        self,
        settings: Settings,
        blockers: Blockers,
        kubelet: KubeletView,
        readiness: Readiness,
        problems: Problems,
        changes: Changes,
    ) -> None:
        self._kubelet = kubelet
        self._settings, self._blockers = settings, blockers
        self._readiness, self._problems = readiness, problems
        self._link_changed = changes.watch(Connected, LinkChanged, RunDirRemade)
        self._reconnected = changes.watch(LinkChanged)

    def key_among(self, sources: Sequence[str]) -> str | None:
        return next(filter(None, map(self._blockers.key_in, sources)), None)

    def write(self, name: str, key: str) -> None:
        """Write a blocker's CDI file.

        Raises OperationError, and reports the problem, if that fails.
        """
        try:
            self._blockers.write(name, key)
        except OSError as error:
            fault = f"cannot write in {self._settings.cdi_dir} ({error.strerror}); check --cdi-dir"
            self._problems.set("cdi", fault, _SPECS)
            raise OperationError(fault) from None
        self._problems.set("cdi", None, _SPECS)

    def exists(self, name: str) -> bool:
        return self._blockers.exists(name)

    def remove(self, name: str) -> None:
        self._blockers.remove(name)

    def renew_soon(self, name: str, key: str) -> None:
        """Write a blocker again, just after the current NRI call.

        The runtime has just looked the device up, and would otherwise not check again that a daemon
        is there.
        """

        def renew() -> None:
            with contextlib.suppress(OperationError):
                if self._blockers.exists(name):
                    self.write(name, key)

        asyncio.get_running_loop().call_soon(renew)

    async def keep_link(self) -> NoReturn:
        """Let creations with a blocker through only while this daemon hears the runtime."""
        changed = True
        try:
            while True:
                if self._readiness.hears_runtime:
                    self._blockers.let_creations_through(take_over=changed)
                else:
                    self._blockers.hold_creations()
                changed = await wait_for_event(self._link_changed, LOOK_SECONDS)
        finally:
            self._blockers.hold_creations()

    async def watch_runtime(self) -> NoReturn:
        """Ask each runtime whether CDI is on. If it is off, a container starts with no blocker."""
        while True:
            known = not self._readiness.hears_runtime or await self._ask()
            await wait_for_event(self._reconnected, None if known else LOOK_SECONDS)

    async def _ask(self) -> bool:
        readiness = self._readiness
        socket = await self._kubelet.cri_socket(readiness.runtime)
        try:
            is_on = readiness.runtime.is_crio or await cri.containerd_has_cdi(socket)
        except OperationError as error:
            readiness.set_cdi(None, f"cannot tell whether CDI is on: {error}; trying again")
            return False
        off = f"containerd has CDI off, which --dra and --fail-closed need; {ENABLE_CDI}"
        readiness.set_cdi(is_on, "" if is_on else off)
        return True
