"""Reads from the daemon's record which threads have a mask that the daemon gave them."""

from dataclasses import replace
from pathlib import Path

from nodeplugin.placement.threads.model import Cpus, Mask
from nodeplugin.store.run_dir import peek_masks
from nodeplugin.verify.observed import Seen, Thread


def with_reasons(seen: Seen, run_dir: Path) -> Seen:
    promise = seen.promise
    if not (record := peek_masks(run_dir, promise.id)):
        return seen
    recorded, online = record.by_thread(), seen.cpuset or promise.cpuset
    cpus = Cpus(Mask(promise.exclusive), Mask(promise.shared & online), promise.moving)

    def with_reason(thread: Thread) -> Thread:
        started, given = recorded.get(thread.id, (None, None))
        if given and started == thread.started and cpus.matches(Mask(thread.mask), given.ours):
            return replace(thread, why=given.why)
        return thread

    return replace(seen, threads=tuple(map(with_reason, seen.threads)))
