"""The run directory's lock, which lets only one daemon serve a node.

A second daemon waits for the lock here. The holder makes the directory again if somebody removes
it.
"""

import asyncio
import errno
import logging
import os
from typing import NoReturn

from nodeplugin.daemon import loading
from nodeplugin.daemon.background import (
    MustStopError,
    Workers,
    in_slices,
    until_tick,
    wait_for_event,
)
from nodeplugin.daemon.loading import Loaded
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.changes import Changes, RunDirInDoubt, RunDirRemade
from nodeplugin.daemon.state.containers import Containers
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.host.files import file_identity
from nodeplugin.names import CONTROL_SOCKET
from nodeplugin.pools import Layout
from nodeplugin.store.records import GoodConfig
from nodeplugin.store.run_dir import RunDir, peek_offer

log = logging.getLogger(__name__)

STANDBY_LOOK_SECONDS = 0.5
POLL_SECONDS = 3.0
SETTLE_SECONDS = 0.2  # so that we do not mend in the middle of `rm -r`


class RunDirLock:
    def __init__(
        self,
        settings: Settings,
        run_dir: RunDir,
        containers: Containers,
        readiness: Readiness,
        changes: Changes,
    ) -> None:
        self._settings, self._run_dir, self._containers = settings, run_dir, containers
        self._readiness, self._changes = readiness, changes
        self._in_doubt = changes.watch(RunDirInDoubt)
        self._mending = False
        self._socket = str(run_dir.path / CONTROL_SOCKET)

    async def stand_by(self, loaded: Loaded) -> Layout:
        """Wait until the lock is ours.

        Meanwhile, check the config as it changes, and touch no record.
        """
        while not self.try_lock():
            freed = asyncio.ensure_future(Workers(1).run(self._run_dir.wait_for_lock))
            try:
                while not freed.done():
                    if loading.identity(self._settings.source) != loaded.identity:
                        loaded = loading.load(self._settings, GoodConfig.of(loaded.layout))
                    self._readiness.stand_by(self._why_less_fit(loaded))
                    await asyncio.wait([freed], timeout=STANDBY_LOOK_SECONDS)
            finally:
                freed.cancel()
        return loaded.layout

    def _why_less_fit(self, loaded: Loaded) -> str | None:
        """Say why this daemon would serve worse than the one that it is to replace.

        A policy that does not fit the node is no part of an upgrade, and both daemons refuse it.
        """
        source = self._settings.source
        if loaded.fault and source.policy and source.file == source.policy:
            offer = peek_offer(self._run_dir.path)
            if loaded.layout.has_pools or not (offer and offer.cpus):
                return None
        return loaded.fault

    def try_lock(self) -> bool:
        try:
            return self._run_dir.try_lock()
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.EROFS, errno.EEXIST, errno.ENOTDIR):
                raise
            # It was mounted into our pod or unit, and only a new start mounts it anew.
            raise MustStopError(
                f"{self._run_dir.path} was removed, and cannot be made again from here "
                f"({error.strerror}); stopping, so that the next start makes it"
            ) from None

    async def run(self) -> NoReturn:
        whole_as: object = object()  # removing any of its entries changes a directory's identity
        while True:
            in_doubt = await wait_for_event(self._in_doubt, until_tick(POLL_SECONDS))
            identity = file_identity(self._run_dir.path)
            if (identity == whole_as and not in_doubt) or self._is_whole():
                self._mending, whole_as = False, identity
            else:
                await asyncio.sleep(SETTLE_SECONDS)
                if not self._is_whole():
                    await self._mend()

    def _is_whole(self) -> bool:
        is_there = (
            os.access(self._socket, os.F_OK) and not self._containers.loans.has_lost_its_file()
        )
        return is_there and self._run_dir.is_whole()

    async def _mend(self) -> None:
        path = self._run_dir.path
        if not self.try_lock():
            raise MustStopError(f"{path}/lock was removed, and another daemon has it now; stopping")
        self._run_dir.make_folders()
        if not self._mending:
            self._mending = True
            log.warning(
                "parts of %s were removed, and are made again. A container whose directory was "
                "among them sees no files until it restarts",
                path,
            )
        self._changes.publish(RunDirRemade())
        async for _ in in_slices(self._containers.rewrite()):
            pass
