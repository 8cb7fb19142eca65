"""The state directory: cordons, sticky pools, good configs and the way. They outlast a reboot."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from nodeplugin.store import versioned
from nodeplugin.store.records import Cordons, GoodConfig, GoodConfigs, History, ServedThroughDra


class StateDir:
    """The files of the state directory.

    Saving waits for the disk, so call it off the event loop.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def load_cordons(self, file: str = "cordons.json") -> set[str]:
        record = versioned.load(self.path / file, Cordons)
        return set(record.pools) if record else set()

    def save_cordons(self, pools: Iterable[str], file: str = "cordons.json") -> None:
        self._save(file, Cordons(1, sorted(pools)))

    def load_history(self) -> dict[str, str]:
        record = versioned.load(self.path / "history.json", History)
        return record.pools if record else {}

    def save_history(self, pools: Mapping[str, str]) -> None:
        self._save("history.json", History(1, dict(pools)))

    def load_configs(self, holds_lock: bool = True) -> dict[str, GoodConfig]:
        read = versioned.load if holds_lock else versioned.peek
        record = read(self.path / "configs.json", GoodConfigs)
        return record.sources if record else {}

    def save_configs(self, sources: Mapping[str, GoodConfig]) -> None:
        self._save("configs.json", GoodConfigs(1, dict(sources)))

    def load_dra_resource(self) -> str:
        record = versioned.load(self.path / "dra-resource.json", ServedThroughDra)
        return record.resource if record else ""

    def save_dra_resource(self, resource: str) -> None:
        self._save("dra-resource.json", ServedThroughDra(1, resource))

    def _save(self, name: str, record: object) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        versioned.save(self.path / name, record, sync=True)
