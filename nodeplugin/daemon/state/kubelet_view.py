"""What the daemon takes from the kubelet's own settings. They are read off the loop."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from nodeplugin.config.kubelet.keys import WHOLE_CORES_OPTION
from nodeplugin.daemon.background import Workers, wait_for_event
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.changes import Changes, KubeletAnswered, Registered
from nodeplugin.daemon.state.readiness import Runtime
from nodeplugin.discovery.kubelet import Kubelet, find_kubelet
from nodeplugin.errors import BadInputError
from nodeplugin.kubelet import cri


class KubeletView:
    def __init__(self, settings: Settings, changes: Changes) -> None:
        self._given, self._changes = settings.cri_socket, changes
        self._find = partial(_find, settings.source.kubelet_dir, settings.procfs)
        self._workers, self._registered = Workers(1), changes.watch(Registered)
        self._endpoint: Path | None = None
        self._names_no_endpoint = False  # then a look at each move would find none
        self.whole_cores = False  # it admits only requests for those

    async def run(self) -> NoReturn:
        while True:
            await wait_for_event(self._registered, None)  # it may have restarted on new settings
            await self._look()

    async def cri_socket(self, runtime: Runtime) -> Path:
        if self._given:
            return self._given
        if not (self._names_no_endpoint or (self._endpoint and self._endpoint.exists())):
            await self._look()
        return self._endpoint or cri.find_socket(*runtime)

    async def feature_gates(self) -> Mapping[str, bool] | None:
        """Return the gates that the kubelet's settings state, or None if no kubelet runs."""
        kubelet, _ = await self._workers.run(self._find)
        return kubelet.settings.gates if kubelet and kubelet.runs else None

    async def _look(self) -> None:
        kubelet, self._endpoint = await self._workers.run(self._find)
        self._names_no_endpoint = bool(kubelet and kubelet.process and not kubelet.endpoint)
        whole_cores = bool(kubelet and kubelet.settings.options.get(WHOLE_CORES_OPTION))
        if kubelet and whole_cores != self.whole_cores:
            self.whole_cores = whole_cores
            self._changes.publish(KubeletAnswered())


def _find(root: Path, proc: Path) -> tuple[Kubelet | None, Path | None]:
    with suppress(BadInputError):  # `doctor` reports that
        kubelet = find_kubelet(root, proc)
        if not (kubelet and kubelet.process and (name := kubelet.endpoint)):
            return kubelet, None
        # The way through its process ends with it, so our own name for the socket comes first.
        return kubelet, next(filter(os.path.exists, (Path(name), kubelet.file(name))), None)
    return None, None
