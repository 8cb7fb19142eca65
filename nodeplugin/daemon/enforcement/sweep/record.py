"""The record of the masks that we gave to one container's threads.

Without it, the next daemon would take a thread that we moved for one that chose the pool.
"""

from collections.abc import Iterable

from nodeplugin.daemon.background import in_slices
from nodeplugin.placement.threads.model import Cpus, Given, KnownThread
from nodeplugin.store.thread_records import Masks, ThreadGroup
from nodeplugin.store.versioned import Folder


class MaskRecord:
    def __init__(self, folder: Folder[Masks], container_id: str) -> None:
        self._folder, self._id = folder, container_id
        stored = folder.peek(container_id)
        self._recalled = stored.by_thread() if stored else {}
        self.exists = stored is not None
        self.is_stale = self.exists

    def recall(self, thread: KnownThread, cpus: Cpus) -> bool:
        """Give a thread what an earlier daemon noted of it, and say whether that daemon knew it."""
        started, given = self._recalled.pop(thread.id, (None, None))
        if started != thread.started:
            return False
        if given and cpus.holds(thread.mask, given):
            thread.given = given
        return True

    def note_choice(self) -> None:
        """Note that a thread has chosen a mask, which the next daemon must not take for ours."""
        self.is_stale |= self.exists

    async def collect(self, threads: Iterable[KnownThread], cpus: Cpus) -> Masks | None:
        """Return the record as it should be, or None if no thread has a mask of ours."""
        groups: dict[Given | None, dict[int, float]] = {}
        async for thread in in_slices(threads):
            if thread.given or thread.mask != cpus.exclusive:
                groups.setdefault(thread.given, {})[thread.id] = thread.started
        chose = groups.pop(None, {})
        given = tuple(ThreadGroup.of(key, members) for key, members in groups.items() if key)
        return Masks(1, self._id, given, chose) if given else None

    def save(self, masks: Masks | None) -> None:
        """Write or remove the record. Raises OSError."""
        if masks:
            self._folder.save(self._id, masks)
        elif self.exists:
            self._folder.remove(self._id)
        self.exists, self.is_stale, self._recalled = masks is not None, False, {}
