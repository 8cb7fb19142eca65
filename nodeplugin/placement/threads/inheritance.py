"""Guesses from which thread a new thread has its mask. The kernel does not say who started it."""

from collections.abc import Mapping
from string import digits

from nodeplugin.placement.threads.model import Cpus, Given, KnownProcess, KnownThread, Mask, Why


class Kin:
    """A container's threads, by process and mask."""

    def __init__(self, processes: Mapping[int, KnownProcess]) -> None:
        self._processes = processes
        self._likeliest: dict[tuple[int, Mask], KnownThread] = {}
        self._choosers: dict[tuple[int, Mask, str], KnownThread] = {}  # by the stem of the name too

    def add(self, thread: KnownThread, cpus: Cpus) -> None:
        masks = [cpus.symbol(thread.mask)]
        if not thread.given:
            self._choosers.setdefault((thread.process, masks[0], _stem(thread)), thread)
        elif thread.given.was is not None:
            masks.append(thread.given.was)
        for mask in masks:
            other = self._likeliest.setdefault((thread.process, mask), thread)
            if _rank(thread) < _rank(other):
                self._likeliest[thread.process, mask] = thread

    def giver(self, thread: KnownThread, cpus: Cpus) -> KnownThread | None:
        """Return an older thread with the same mask, of the thread's process or of its parent.

        A namesake that chose the mask comes first, as the new thread will have done the same.
        """
        mask = cpus.symbol(thread.mask)
        for process in (thread.process, self._processes[thread.process].parent):
            namesake = self._choosers.get((process, mask, _stem(thread)))
            for giver in (namesake, self._likeliest.get((process, mask))):
                if giver and giver.birth < thread.birth:
                    return giver
        return None


def inherit(thread: KnownThread, giver: KnownThread, cpus: Cpus) -> Given | None:
    """Return what a new thread has from us, by way of the thread whose mask it was born with."""
    given = giver.given
    if not given or given.why == Why.PIN or thread.mask == given.own:
        return None
    # A thread with a name of its own on one exclusive CPU has most likely pinned itself there.
    is_alone = len(thread.mask) == 1 and thread.mask <= cpus.exclusive
    if is_alone and thread.process == giver.process and thread.name != giver.name:
        return None
    return Given(given.why, given.own, cpus.symbol(thread.mask))


def _stem(thread: KnownThread) -> str:
    return thread.name.rstrip(digits)


def _rank(thread: KnownThread) -> tuple[bool, bool]:
    """Sort the main thread first, as it starts most others.

    If it has another mask, a new thread is taken to have chosen its own when a relative did so.
    """
    return thread.id != thread.process, thread.why not in (None, Why.HOUSEKEEPING)
