"""What the daemon remembers across reboots: cordons, and each sticky key's last pool."""

import asyncio
import logging
from collections.abc import Callable
from typing import NoReturn, TypeVar

from nodeplugin.daemon.background import Workers, wait_for_event
from nodeplugin.daemon.state.problems import Problems
from nodeplugin.errors import OperationError
from nodeplugin.host.files import DamagedFileError
from nodeplugin.store.state_dir import StateDir

log = logging.getLogger(__name__)

_State = TypeVar("_State")
MAX_STICKY_KEYS = 4096
HISTORY_DELAY_SECONDS = 0.3
RETRY_SECONDS = 5.0


class Memory:
    def __init__(self, state: StateDir, problems: Problems) -> None:
        self._state, self._problems = state, problems
        self._disk = Workers(1)
        self._cordon_lock = asyncio.Lock()
        self._unsaved = False
        self._changed = asyncio.Event()
        self.cordoned: set[str] = set()
        self._history: dict[str, str] = {}

    def load(self) -> None:
        self.cordoned = self._load(self._state.load_cordons, "cordons") or set()
        self._history = self._load(self._state.load_history, "sticky pools") or {}

    def _load(self, read: Callable[[], _State], what: str) -> _State | None:
        try:
            return read()
        except DamagedFileError as error:
            self._problems.set("damaged_file", f"{error}; starting with no {what}", what)
            return None

    async def set_cordon(self, pool: str, cordoned: bool) -> None:
        """On disk before it takes effect, so an acknowledged cordon outlasts a power cut."""
        async with self._cordon_lock:
            pools = self.cordoned | {pool} if cordoned else self.cordoned - {pool}
            if pools != self.cordoned:
                await self._save(lambda: self._state.save_cordons(pools))
                self.cordoned = pools
                log.info("%s pool %s", "cordoned" if cordoned else "uncordoned", pool)

    def last_pool(self, key: str) -> str | None:
        return self._history.get(key)

    def remember(self, key: str, pool: str) -> None:
        last = self._history.pop(key, None)
        self._history[key] = pool
        if len(self._history) > MAX_STICKY_KEYS:
            del self._history[next(iter(self._history))]
        if last != pool:
            self._unsaved = True
            self._changed.set()

    async def keep_saved(self) -> NoReturn:
        while True:
            await wait_for_event(self._changed, RETRY_SECONDS if self._unsaved else None)
            await asyncio.sleep(HISTORY_DELAY_SECONDS)
            await self.save_history()

    async def save_history(self) -> None:
        if self._unsaved:
            history = dict(self._history)
            try:
                await self._save(lambda: self._state.save_history(history))
                self._unsaved = history != self._history
                self._problems.set("state_not_saved", None)
            except OperationError as error:
                self._problems.set("state_not_saved", f"{error}; trying again")

    async def _save(self, write: Callable[[], None]) -> None:
        try:
            await self._disk.run(write)
        except OSError as error:
            raise OperationError(f"cannot write in {self._state.path}: {error.strerror}") from None
