"""Refuses a budget where its cap could leak the container, or keep it from restarting.

On cgroup v2 a cap is a threaded cgroup. crun, and runc before 1.2, cannot list the processes of a
container that has one, and containerd depends on that list.
"""

import asyncio
import contextlib
from functools import partial
from typing import NoReturn

from nodeplugin.daemon.background import Workers, wait_for_event
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.changes import Changes, LinkChanged
from nodeplugin.daemon.state.container_info import Applicant
from nodeplugin.daemon.state.kubelet_view import KubeletView
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.daemon.state.refusals import RefusalError
from nodeplugin.discovery.oci_runtimes import unfit_for_threaded_cgroups
from nodeplugin.errors import OperationError
from nodeplugin.host.cgroups import Cgroups

RETRY_SECONDS = 3.0
PATIENCE_SECONDS = 0.5  # the runtime creates no other container meanwhile


class CapSupport:
    def __init__(
        self,
        settings: Settings,
        cgroups: Cgroups,
        kubelet: KubeletView,
        readiness: Readiness,
        changes: Changes,
    ) -> None:
        self._procfs, self._cgroups = settings.procfs, cgroups
        self._kubelet, self._readiness = kubelet, readiness
        self._ask_again, self._worker = changes.watch(LinkChanged), Workers(1)
        self._unfit: dict[str, str] = {}
        self._answered = asyncio.Event()

    @property
    def _is_in_doubt(self) -> bool:
        return self._cgroups.v2 and self._readiness.runtime.is_containerd

    @property
    def is_asking(self) -> bool:
        return self._is_in_doubt and not self._answered.is_set()

    async def wait_briefly(self) -> None:
        if self.is_asking:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._answered.wait(), PATIENCE_SECONDS)

    async def run(self) -> NoReturn:
        while True:
            is_known = not (self._is_in_doubt and self._readiness.hears_runtime)
            if not is_known:
                socket = await self._kubelet.cri_socket(self._readiness.runtime)
                with contextlib.suppress(OperationError):
                    ask = partial(unfit_for_threaded_cgroups, self._procfs, socket)
                    self._unfit, is_known = await self._worker.run(ask), True
                    self._answered.set()
            await wait_for_event(self._ask_again, None if is_known else RETRY_SECONDS)

    def why_unfit(self) -> str | None:
        """Say why a running container, whose runtime handler is not known, must get no cap."""
        if self.is_asking:
            return "containerd has not told whether its OCI runtime can serve a cap"
        if self._is_in_doubt and self._unfit:
            runtime = min(self._unfit.values())
            return f"on cgroup v2 a cap needs runc 1.2 or later, and containerd has {runtime}"
        return None

    def check(self, applicant: Applicant) -> None:
        """Raise RefusalError if the container, which has a budget, must not be capped here.

        A restart is let through, as its pod is at work here and would stay down for certain.
        """
        if applicant.is_restart or not self._is_in_doubt:
            return
        if self.is_asking:
            why = "containerd has not yet told whether its OCI runtime can serve a budget"
            raise RefusalError("not_ready", f"{why}; if that lasts, check --cri-socket")
        if runtime := self._unfit.get(applicant.handler):
            self._ask_again.set()  # a new runc needs no restart of containerd
            source = "the budget" if applicant.proof.budget else "defaultBudget and maxBudget"
            raise RefusalError(
                "not_allowed",
                f"on cgroup v2, containerd with {runtime} can leak a container that has a budget, "
                f"or never restart it; use runc 1.2 or later, or remove {source}",
            )
