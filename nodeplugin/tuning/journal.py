"""The journal of tuned settings. Each change is stored before it is made, so it can be undone."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable

from nodeplugin.errors import OperationError
from nodeplugin.store.records import Tuned
from nodeplugin.store.versioned import Folder, OnUnreadable

FIGHT_WRITES = 3
FIGHT_SECONDS = 60.0
_CLOSING_SECONDS = 0.1


class ClosedError(OperationError):
    """The journal was closed, and may belong to the next daemon by now."""


class TuningJournal:
    def __init__(self, folder: Folder[Tuned], on_unreadable: OnUnreadable) -> None:
        self._folder = folder
        self._entries: dict[str, dict[int, Tuned]] = defaultdict(dict)  # by setting
        for entry in folder.load(on_unreadable):
            self._entries[entry.setting][entry.number] = entry
        self._repairs: dict[tuple[str, int], deque[float]] = {}
        self._step, self._closed = threading.Lock(), False

    def __len__(self) -> int:
        return sum(map(len, self._entries.values()))

    def get(self, setting: str, number: int) -> Tuned | None:
        return self._entries[setting].get(number)

    def numbers(self, setting: str) -> set[int]:
        return set(self._entries[setting])

    def change(
        self,
        setting: str,
        number: int,
        current: str,
        value: str,
        write: Callable[[str], None],
        identity: tuple[str, ...] = (),
    ) -> None:
        """Store a change, and then make it with `write`. Raises OSError if either fails.

        If the setting was changed before, its entry keeps the first original value.
        """
        last = self.get(setting, number)
        original = last.original if last else current
        ours = last.next if last and not holds_ours(last, current) else current
        self.store(Tuned(1, setting, number, original, ours, value, identity))
        self.step(lambda: write(value))
        if last and last.next == value:
            repairs = self._repairs.setdefault((setting, number), deque(maxlen=FIGHT_WRITES))
            repairs.append(time.monotonic())

    def undo(self, entry: Tuned, current: str, write: Callable[[str], None]) -> bool:
        """Put back a setting's original value and forget its entry. Raises OSError if that fails.

        If another program has set the value since, that value stays and the result is False.
        """
        ours = current == entry.original or holds_ours(entry, current)
        if ours and current != entry.original:
            self.step(lambda: write(entry.original))
        self.forget(entry.setting, entry.number)
        return ours

    def contested(self, setting: str) -> list[int]:
        """List the CPUs or interrupts whose setting has lately been repaired again and again."""
        since = time.monotonic() - FIGHT_SECONDS
        return [
            number
            for (kind, number), times in self._repairs.items()
            if kind == setting and len(times) == FIGHT_WRITES and times[0] > since
        ]

    def store(self, entry: Tuned) -> None:
        if entry != self.get(entry.setting, entry.number):
            self._save(entry)
            self._entries[entry.setting][entry.number] = entry

    def forget(self, setting: str, number: int) -> None:
        if number in self._entries[setting]:
            self.step(lambda: self._folder.remove(f"{setting}-{number}"))
            del self._entries[setting][number]
            self._repairs.pop((setting, number), None)

    def store_again(self) -> None:
        """Write every entry to disk again, after the run directory was lost."""
        for entries in self._entries.values():
            for entry in entries.values():
                self._save(entry)

    def _save(self, entry: Tuned) -> None:
        self.step(lambda: self._folder.save(f"{entry.setting}-{entry.number}", entry))

    def step(self, action: Callable[[], object]) -> None:
        """Run one write, to the journal or to a setting. Raises ClosedError after `close`."""
        with self._step:
            if self._closed:
                raise ClosedError("stopping")
            action()

    def close(self) -> None:
        """Refuse all further writes, and wait briefly for one that is under way.

        The event loop calls this before the daemon gives up the run directory's lock.
        """
        self._closed = True
        if self._step.acquire(timeout=_CLOSING_SECONDS):
            self._step.release()


def holds_ours(entry: Tuned, current: str) -> bool:
    return current in (entry.ours, entry.next)
