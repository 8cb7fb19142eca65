"""Gives the system back what a burst of work has left free."""

import asyncio
from typing import NoReturn

from nodeplugin.daemon.state.changes import Changes, Examined, Granted, Moved, Released, Reloaded
from nodeplugin.host.heap import give_back_free_memory

QUIET_SECONDS = 2.0


class SpareMemory:
    def __init__(self, changes: Changes) -> None:
        self._busy = changes.watch(Examined, Granted, Moved, Released, Reloaded)

    async def run(self) -> NoReturn:
        while True:
            await self._busy.wait()
            while self._busy.is_set():
                self._busy.clear()
                await asyncio.sleep(QUIET_SECONDS)
            give_back_free_memory()
