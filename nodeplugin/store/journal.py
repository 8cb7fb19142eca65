"""The CPU quotas that we have overwritten, noted before each write so that they can be put back."""

import contextlib
from collections.abc import Iterator

from nodeplugin.store.records import Overwritten
from nodeplugin.store.versioned import Folder, OnUnreadable


class QuotaJournal:
    """The notes, in memory and in the run directory.

    A full disk must not leave a poller throttled. So a note that cannot be stored is kept in
    memory, and the quota is lifted all the same.
    """

    def __init__(self, folder: Folder[Overwritten]) -> None:
        self._folder = folder
        self._notes: dict[str, Overwritten] = {}
        self._unsaved: set[str] = set()

    def load(self, on_unreadable: OnUnreadable) -> None:
        self._notes = {_key(n.setting, n.target): n for n in self._folder.load(on_unreadable)}

    def note(self, setting: str, target: str, original: str, ours: str, user: str) -> None:
        """Note that we are about to replace `original` with `ours`. `user` is the pod's UID.

        If an earlier note has another original, the setting's owner has changed it since, and the
        new one counts.
        """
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
    """Name a note by its target's last part, such as a pod's cgroup, which is unique."""
    return f"{setting}-{target.rpartition('/')[2]}"
