"""Tells the fleet that the daemon stops, unless another daemon takes over."""

import asyncio
import contextlib
import os
from pathlib import Path

from nodeplugin.daemon.background import Job
from nodeplugin.names import CONTROL_SOCKET

HAND_OVER_SECONDS = 0.5
PATIENCE_SECONDS = 3.0


class Farewell:
    def __init__(self, run_dir: Path) -> None:
        self._socket = run_dir / CONTROL_SOCKET
        self.say: Job | None = None  # set once the daemon is in a fleet

    async def run(self) -> None:
        """Wait to be cancelled. That must come once the lock is free, or a hand-over waits."""
        try:
            await asyncio.Event().wait()
        finally:
            if self.say:
                await asyncio.sleep(HAND_OVER_SECONDS)
                if not os.access(self._socket, os.F_OK):  # ours is gone, and nobody has made one
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self.say(), PATIENCE_SECONDS)
