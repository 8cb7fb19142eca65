"""The state directory: cordons and the sticky history. They outlast a reboot."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

from msgspec import Struct

from nodeplugin.host.files import encode_record, read_record, replace_file


class _Cordons(Struct):
    version: Literal[1]
    pools: list[str]


class _History(Struct):
    version: Literal[1]
    pools: dict[str, str]  # by sticky key, oldest first


class StateDir:
    """Saving waits for the disk, so it belongs off the event loop."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def load_cordons(self) -> set[str]:
        record = read_record(self.path / "cordons.json", _Cordons)
        return set(record.pools) if record else set()

    def save_cordons(self, pools: Iterable[str]) -> None:
        self._save("cordons.json", _Cordons(1, sorted(pools)))

    def load_history(self) -> dict[str, str]:
        record = read_record(self.path / "history.json", _History)
        return record.pools if record else {}

    def save_history(self, pools: Mapping[str, str]) -> None:
        self._save("history.json", _History(1, dict(pools)))

    def _save(self, name: str, record: object) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        replace_file(self.path, name, encode_record(record), sync=True)
