"""Keeps containers from starting without the daemon, by the blockers of `store/blockers.py`.

Claims always have a blocker, and tickets have one unless the daemon has --no-fail-closed.
"""

import asyncio
import contextlib
import zlib
from collections.abc import Sequence
from typing import NoReturn

from nodeplugin import names
from nodeplugin.daemon.background import until_tick, wait_for_event
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.changes import Changes, Connected, LinkChanged, RunDirRemade
from nodeplugin.daemon.state.kubelet_view import KubeletView
from nodeplugin.daemon.state.problems import Problems, Subject
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.errors import OperationError
from nodeplugin.kubelet import cri
from nodeplugin.kubelet.device_checkpoint import allocated_cdi_devices
from nodeplugin.kubelet.device_plugin import Edits
from nodeplugin.remedies import ENABLE_CDI
from nodeplugin.store.blockers import Blockers, cdi_id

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
        self._allocated_by_cdi: set[str] | None = None

    def for_ticket(self) -> Edits:
        """Return the blocker for a ticket that the kubelet allocates now."""
        if not self._settings.fail_closed:
            return Edits({})
        # CRI-O counts no restart anyway, and would refuse the device to a privileged container.
        linked = self._blockers.linked_device if self._readiness.runtime.is_containerd else {}
        return Edits({names.BLOCKER_MOUNT: names.BLOCKER_FILE}, linked)

    def restore_cdi_ticket(self, ticket: str) -> None:
        """Write a ticket's CDI file, if its pod was admitted with one. Raises OperationError.

        Release 0.2.0 gave tickets the blocker of a claim, and the kubelet keeps that for good.
        """
        if self._allocated_by_cdi is None:
            with contextlib.suppress(OperationError):  # the next gate tries again
                self._allocated_by_cdi = allocated_cdi_devices(self._settings.device_plugin_dir)
        if cdi_id(name := cdi_name(ticket)) in (self._allocated_by_cdi or ()):
            self.write(name, ticket)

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
                changed = await wait_for_event(self._link_changed, until_tick(LOOK_SECONDS))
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
        off = f"containerd has CDI off, which claims need; {ENABLE_CDI}"
        readiness.set_cdi(is_on, "" if is_on else off)
        return True


def cdi_name(ticket: str) -> str:
    resource, _, number = ticket.rpartition("/")
    return f"ticket-{zlib.crc32(resource.encode()):08x}-{number}"
