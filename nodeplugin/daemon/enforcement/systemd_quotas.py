"""Tells systemd of each quota that we change, or `daemon-reload` would write the old one back."""

import asyncio
from functools import partial
from typing import NamedTuple, NoReturn

from nodeplugin.daemon.background import Workers, wait_for_event
from nodeplugin.daemon.state.changes import Changes, PodsEnded
from nodeplugin.daemon.state.problems import Problems, Subject
from nodeplugin.errors import OperationError
from nodeplugin.host import systemd
from nodeplugin.host.cgroups import Cgroups, systemd_unit

RETRY_SECONDS = 30.0


class _News(NamedTuple):
    unit: str
    percent: int | None  # None is unlimited


class SystemdQuotas:
    def __init__(self, cgroups: Cgroups, problems: Problems, changes: Changes) -> None:
        self._cgroups, self._problems = cgroups, problems
        self._bus, self._wake = Workers(1), asyncio.Event()
        self._untold: dict[str, dict[str, _News]] = {}  # by pod UID, then by cgroup
        self._due: dict[str, None] = {}  # pod UIDs, oldest first
        changes.follow(PodsEnded, self._forget)

    def tell(self, pod_uid: str, path: str, percent: int | None = None) -> None:
        if unit := systemd_unit(path):
            self._untold.setdefault(pod_uid, {})[path] = _News(unit, percent)
            self._due[pod_uid] = None
            self._wake.set()

    async def run(self) -> NoReturn:
        while True:
            while self._due:
                del self._due[pod_uid := next(iter(self._due))]
                await self._tell_of(pod_uid)
            if not await wait_for_event(self._wake, RETRY_SECONDS if self._untold else None):
                self._due = dict.fromkeys(self._untold)

    async def _tell_of(self, pod_uid: str) -> None:
        untold, fault = self._untold.get(pod_uid, {}), None
        for path, news in list(untold.items()):
            try:
                if self._exists(path):  # or systemd would make a slice anew
                    await self._bus.run(partial(systemd.set_unit_quota, *news))
            except OperationError as error:
                if self._exists(path):
                    fault = fault or error
                    continue
            if untold.get(path) is news:
                del untold[path]
        if self._untold.get(pod_uid) is untold:  # the pod has not ended meanwhile
            message = f"{fault}; a daemon-reload restores quotas until the next drift check"
            self._problems.set("systemd", message if fault else None, Subject("pod", pod_uid))
            if not untold:
                del self._untold[pod_uid]

    def _exists(self, path: str) -> bool:
        return self._cgroups.has_quota(path) is not None

    def _forget(self, ended: PodsEnded) -> None:
        for pod_uid in ended.uids:
            self._untold.pop(pod_uid, None)
            self._problems.forget(Subject("pod", pod_uid))
