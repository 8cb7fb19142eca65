"""What the daemon remembers across reboots: cordons, sticky pools, its config and its way."""

import asyncio
import logging
from collections.abc import Callable, Set
from functools import partial
from typing import Literal, NoReturn, TypeVar

from nodeplugin.daemon.background import Workers, wait_for_event
from nodeplugin.daemon.recent import put_last
from nodeplugin.daemon.state.changes import Changes, Moved, PoolsChanged, Started
from nodeplugin.daemon.state.problems import Problems
from nodeplugin.errors import OperationError
from nodeplugin.store.records import GoodConfig
from nodeplugin.store.state_dir import StateDir
from nodeplugin.store.versioned import UnreadableFileError

log = logging.getLogger(__name__)

_State = TypeVar("_State")
Maker = Literal["node", "api"]
_CORDON_FILES: dict[Maker, str] = {"node": "cordons.json", "api": "api-cordons.json"}
MAX_STICKY_KEYS = 4096
MAX_CONFIG_SOURCES = 8
HISTORY_DELAY_SECONDS = 0.3
RETRY_SECONDS = 5.0
DISK_SECONDS = 10.0


class SavedState:
    def __init__(self, state: StateDir, problems: Problems, changes: Changes) -> None:
        self._state, self._problems, self._changes = state, problems, changes
        self._disk = Workers(1, DISK_SECONDS)
        self._cordon_lock = asyncio.Lock()
        self._changed = asyncio.Event()
        self._history_unsaved = self._configs_unsaved = False
        self._history: dict[str, str] = {}
        self._configs: dict[str, GoodConfig] = {}
        self.cordoned: Set[str] = set()  # by anyone
        self.cordoned_by: dict[Maker, Set[str]] = {"node": set(), "api": set()}
        self.dra_resource = ""  # the name that this node has served through DRA
        changes.follow(Started, self._remember_pool)
        changes.follow(Moved, self._remember_pool)

    def load(self, has_api: bool) -> None:
        """Read the state directory.

        Without API access, its cordons are ignored, as nobody could lift them.
        """
        for maker in _CORDON_FILES.keys() - (set() if has_api else {"api"}):
            read = partial(self._state.load_cordons, _CORDON_FILES[maker])
            self.cordoned_by[maker] = self._load(read, "cordons") or set()
        self.cordoned = self.cordoned_by["node"] | self.cordoned_by["api"]
        self._history = self._load(self._state.load_history, "sticky pools") or {}
        self._configs = self._load(self._state.load_configs, "last good config") or {}
        self.dra_resource = self._load(self._state.load_dra_resource, "name served by DRA") or ""

    def _load(self, read: Callable[[], _State], what: str) -> _State | None:
        try:
            return read()
        except UnreadableFileError as error:
            self._problems.set_for_file(error, f"starting with no {what}")
            return None

    async def set_cordon(self, pool: str, cordoned: bool) -> None:
        async with self._cordon_lock:
            own = self.cordoned_by["node"]
            await self._replace_cordons("node", own | {pool} if cordoned else own - {pool})

    async def set_api_cordons(self, pools: Set[str]) -> None:
        async with self._cordon_lock:
            await self._replace_cordons("api", pools)

    async def _replace_cordons(self, maker: Maker, pools: Set[str]) -> None:
        """Save the cordons before they take effect, so that they outlast a power cut."""
        if (before := self.cordoned_by[maker]) != pools:
            await self._write(partial(self._state.save_cordons, pools, _CORDON_FILES[maker]))
            self.cordoned_by[maker] = pools
            self.cordoned = self.cordoned_by["node"] | self.cordoned_by["api"]
            for pool in sorted(before ^ pools):
                verb = "cordoned" if pool in pools else "uncordoned"
                log.info("%s pool %s%s", verb, pool, " through the API" * (maker == "api"))
            self._changes.publish(PoolsChanged())

    async def set_dra_resource(self, resource: str) -> None:
        if resource != self.dra_resource:
            await self._write(partial(self._state.save_dra_resource, resource))
            self.dra_resource = resource

    def last_pool(self, key: str) -> str | None:
        return self._history.get(key)

    def _remember_pool(self, change: Started | Moved) -> None:
        key, pool = change.grant.request.sticky_key, change.grant.pool
        is_news = self._history.get(key) != pool
        put_last(self._history, key, pool, MAX_STICKY_KEYS)
        if is_news:
            self._history_unsaved = True
            self._changed.set()

    def good_config(self, source: str) -> GoodConfig | None:
        return self._configs.get(source)

    def remember_config(self, source: str, config: GoodConfig) -> None:
        is_news = self._configs.get(source) != config
        put_last(self._configs, source, config, MAX_CONFIG_SOURCES)
        if is_news:
            self._configs_unsaved = True
            self._changed.set()

    async def keep_saved(self) -> NoReturn:
        while True:
            unsaved = self._history_unsaved or self._configs_unsaved
            await wait_for_event(self._changed, RETRY_SECONDS if unsaved else None)
            if not self._configs_unsaved:
                await asyncio.sleep(HISTORY_DELAY_SECONDS)  # a burst of starts shares one write
            await self.save()

    async def save(self) -> None:
        faults = []
        if self._configs_unsaved:
            configs = dict(self._configs)
            faults.append(await self._try(partial(self._state.save_configs, configs)))
            self._configs_unsaved = bool(faults[-1]) or configs != self._configs
        if self._history_unsaved:
            history = dict(self._history)
            faults.append(await self._try(partial(self._state.save_history, history)))
            self._history_unsaved = bool(faults[-1]) or history != self._history
        fault = next(filter(None, faults), None)
        self._problems.set("state_not_saved", fault and f"{fault}; trying again")

    async def _try(self, write: Callable[[], None]) -> str | None:
        try:
            await self._write(write)
        except OperationError as error:
            return str(error)
        return None

    async def _write(self, write: Callable[[], None]) -> None:
        try:
            await self._disk.run(write)
        except OSError as error:
            raise OperationError(f"cannot write in {self._state.path}: {error.strerror}") from None
        except UnreadableFileError as error:
            raise OperationError(str(error)) from None
