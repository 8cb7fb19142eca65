"""`--avoid-pools`: keeps the daemon's own threads on the system's CPUs."""

import contextlib
import os
from typing import NoReturn

from nodeplugin.daemon.background import wait_for_event
from nodeplugin.daemon.state.changes import Changes, KubeletAnswered, PoolsChanged
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.host import threads


class OwnThreads:
    def __init__(self, pools: Pools, readiness: Readiness, changes: Changes) -> None:
        self._pools, self._readiness = pools, readiness
        self._changed = changes.watch(PoolsChanged, KubeletAnswered)
        self._first = self._current = threads.affinity(0)

    async def run(self) -> NoReturn:
        while True:
            system = set(self._readiness.system_cpus())
            home = system or self._first - set(self._pools.configured.cpus)
            if home and home != self._current:
                for thread in os.listdir("/proc/self/task"):
                    with contextlib.suppress(OSError):
                        threads.pin(int(thread), home)
                self._current = home
            await wait_for_event(self._changed, None)
