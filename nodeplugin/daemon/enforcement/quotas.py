"""Lifts CPU quotas and puts them back. Each is noted in the journal before it is written.

A pod's quota stays lifted between the restarts of its containers, until the pod ends.
"""

import asyncio
import contextlib
from functools import partial
from typing import NoReturn

from nodeplugin.daemon.background import Workers, in_slices, wait_for_event
from nodeplugin.daemon.enforcement.systemd_quotas import SystemdQuotas
from nodeplugin.daemon.state.changes import Changes, PodsEnded, Released, RunDirRemade
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.errors import OperationError
from nodeplugin.host.cgroups import Cgroups, is_pod_cgroup
from nodeplugin.host.cpu_stats import read_quota
from nodeplugin.placement.grant import Grant, Request, Site
from nodeplugin.placement.ledger import Ledger
from nodeplugin.store.journal import QuotaJournal
from nodeplugin.store.records import Overwritten

QUOTA = "quota"
WRITE_SECONDS = 5.0


class Quotas:
    def __init__(
        self,
        cgroups: Cgroups,
        journal: QuotaJournal,
        systemd_quotas: SystemdQuotas,
        ledger: Ledger,
        readiness: Readiness,
        changes: Changes,
    ) -> None:
        self._cgroups, self._journal, self._systemd_quotas = cgroups, journal, systemd_quotas
        self._ledger, self._readiness = ledger, readiness
        self._writers = Workers(8, WRITE_SECONDS)
        self._putting_back: dict[str, asyncio.Event] = {}  # by cgroup
        self._ended: set[str] = set()  # pod UIDs
        self._wake = changes.watch(PodsEnded)
        changes.follow(PodsEnded, lambda ended: self._ended.update(ended.uids))
        changes.follow(Released, self._forget_if_stopped)
        changes.follow(RunDirRemade, lambda _: journal.save(everything=True))

    def pod_uids(self) -> set[str]:
        return {user for note in self._journal for user in note.users}

    def pod_is_limited(self, site: Site) -> bool:
        """Say whether the pod has a quota. If its cgroup cannot be found, go by its container's."""
        if site.pod_cgroup in self._putting_back:
            return True
        path = site.pod_cgroup
        finite = self._cgroups.has_quota(path) if is_pod_cgroup(path) else None
        return site.had_quota if finite is None else finite

    def is_lifted(self, path: str) -> bool:
        return self._cgroups.has_quota(path) is False

    def limited_levels(self, site: Site, leaf: str) -> list[str]:
        return list(filter(self._cgroups.has_quota, dict.fromkeys([site.cgroup, leaf])))

    def note_lifted_by_runtime(self, request: Request, site: Site, quota: int) -> None:
        """Note the container's quota, which our answer to the runtime is about to replace."""
        if quota > 0 and site.cgroup:
            self._journal.note(
                QUOTA, site.cgroup, str(quota), self._cgroups.no_quota, request.pod_uid
            )

    def remind_systemd(self, grant: Grant) -> None:
        """Tell systemd of the pod's lifted quota again, in case the last daemon died first."""
        if grant.site.had_quota:
            self._systemd_quotas.tell(grant.request.pod_uid, grant.site.pod_cgroup)

    async def lift_pod(self, request: Request, site: Site) -> bool:
        """Lift the pod's quota, and say whether it had one.

        Raises OperationError if the quota stays.
        """
        if under_way := self._putting_back.get(site.pod_cgroup):
            await under_way.wait()
        if not self.pod_is_limited(site):
            return False
        if not is_pod_cgroup(site.pod_cgroup):
            raise OperationError(f'cannot lift the quota: "{site.pod_cgroup}" is no pod cgroup')
        try:
            await self._lift(request, site.pod_cgroup, noted=True)
        except OperationError:
            above = site.pod_cgroup.rpartition("/")[0] or "/"
            self._readiness.failed_to_lift_a_quota(self._cgroups.directory("cpu", above))
            raise
        return True

    async def lift_container(self, request: Request, site: Site) -> bool:
        """Lift the container's quota in its cgroup, and say whether it had one.

        We write the file ourselves, as crun passes no unlimited quota on to systemd.
        """
        finite = self.limited_levels(site, self._cgroups.leaf(site.cgroup))
        for path in finite:
            await self._lift(request, path, noted=path == site.cgroup)
        return bool(finite)

    async def _lift(self, request: Request, path: str, noted: bool) -> None:
        cgroups = self._cgroups
        try:
            if noted:
                original = cgroups.quota(path)
                self._journal.note(QUOTA, path, original, cgroups.no_quota, request.pod_uid)
            await self._writers.run(partial(cgroups.lift_quota, path))
        except OSError as error:
            file = cgroups.quota_file(path)
            raise OperationError(f"cannot lift the quota in {file}: {error.strerror}") from None
        self._systemd_quotas.tell(request.pod_uid, path)

    def original_of_container(self, site: Site) -> int:
        """Return the quota that the container had before we lifted it, for a CRI call.

        The result is 0, which CRI leaves alone, if the cgroup no longer holds our value.
        """
        note = self._journal.get(QUOTA, site.cgroup)
        microseconds = note.original.partition(" ")[0] if note else ""
        ours = microseconds.isdecimal() and not self._cgroups.has_quota(site.cgroup)
        return int(microseconds) if ours else 0

    async def give_back(self, request: Request, site: Site) -> None:
        """Restore the pod's quota of a disowned container, whose own the runtime has restored."""
        self.forget_container(site)
        if (note := self._journal.get(QUOTA, site.pod_cgroup)) and await self._put_back(note):
            percent = read_quota(self._cgroups, note.target).percent
            self._systemd_quotas.tell(request.pod_uid, note.target, percent)

    async def run(self) -> NoReturn:
        """Put back the quotas of ended pods. systemd is not told, as it removes their slices."""
        while True:
            await wait_for_event(self._wake, None)
            ended, self._ended = self._ended, set()
            async for note in in_slices(self._journal):
                if note.setting == QUOTA and ended.issuperset(note.users):
                    with contextlib.suppress(OperationError):  # its cgroup is going
                        await self._put_back(note)
            self._journal.save()

    async def _put_back(self, note: Overwritten) -> bool:
        """Restore the noted quota unless a pod still needs ours, and say whether it was written."""
        if any(map(self._ledger.pools_of_pod, note.users)) or note.target in self._putting_back:
            return False
        if not self.is_lifted(note.target) or not note.original:
            self._journal.forget(QUOTA, note.target)  # it is gone, or somebody else's by now
            return False
        done = self._putting_back[note.target] = asyncio.Event()
        try:
            await self._writers.run(partial(self._cgroups.set_quota, note.target, note.original))
        except OSError as error:
            if self._cgroups.has_quota(note.target) is not None:
                file = self._cgroups.quota_file(note.target)
                raise OperationError(f"cannot restore {file}: {error.strerror}") from None
        finally:
            del self._putting_back[note.target]
            done.set()
        self._journal.forget(QUOTA, note.target)
        return True

    def forget_container(self, site: Site) -> None:
        self._journal.forget(QUOTA, site.cgroup)

    def _forget_if_stopped(self, released: Released) -> None:
        if released.for_good:
            self.forget_container(released.grant.site)
