"""What we have overwritten on the node, noted before each write so that it can be put back."""

import contextlib
from collections.abc import Iterator

from nodeplugin.store.records import Overwritten
from nodeplugin.store.versioned import Folder, OnUnreadable


class QuotaJournal:
    """A full disk must not leave a poller throttled, so a note that cannot be stored is kept."""

    def __init__(self, folder: Folder[Overwritten]) -> None:
        self._folder = folder
        self._notes: dict[str, Overwritten] = {}
        self._unsaved: set[str] = set()

    def load(self, on_unreadable: OnUnreadable) -> None:
        self._notes = {_key(n.setting, n.target): n for n in self._folder.load(on_unreadable)}

    def note(self, setting: str, target: str, original: str, ours: str, user: str) -> None:
        """`original` is what is there now. If it differs from an earlier one, its owner set it."""
        earlier = self.get(setting, target)
        users = tuple(dict.fromkeys([*(earlier.users if earlier else ()), user]))
        note = Overwritten(1, setting, target, original, ours, users)
        if note != earlier:
            self._notes[_key(setting, target)] = note
            self._unsaved.add(_key(setting, target))
            self.save()

    def get(self, setting: str, target: str) -> Overwritten | None:
        return self._notes.get(_key(setting, target))

    def forget(self, setting: str, target: str) -> None:
        if self._notes.pop(key := _key(setting, target), None):
            self._unsaved.discard(key)
            with contextlib.suppress(OSError):  # the next start finds that nobody needs it
                self._folder.remove(key)

    def save(self, everything: bool = False) -> None:
        if everything:
            self._unsaved = set(self._notes)
        with contextlib.suppress(OSError):
            for key in list(self._unsaved):
                self._folder.save(key, self._notes[key])
                self._unsaved.remove(key)

    def __iter__(self) -> Iterator[Overwritten]:
        return iter(list(self._notes.values()))


def _key(setting: str, target: str) -> str:
    """The last part of a target, such as a pod's cgroup, is unique on the node."""
    return f"{setting}-{target.rpartition('/')[2]}"
