"""The formats of the files about containers' threads. Each field is a promise, as in `records`."""

from typing import Literal

from msgspec import Struct, structs

from nodeplugin.cpuset import CpuSet
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.threads.model import Given, Mask, Why


class ThreadMode(Struct, frozen=True):
    """How a container's threads are placed. A grant with no such record is manual."""

    version: Literal[1]
    container_id: str
    auto: bool
    housekeeping: tuple[str, ...]

    @classmethod
    def of(cls, grant: Grant) -> "ThreadMode":
        return cls(1, grant.id, grant.request.auto, grant.request.wishes.housekeeping)

    def added_to(self, grant: Grant) -> Grant:
        wishes = structs.replace(grant.request.wishes, housekeeping=self.housekeeping)
        request = structs.replace(grant.request, wishes=wishes, auto=self.auto)
        return structs.replace(grant, request=request)


class ThreadGroup(Struct, frozen=True):
    """Threads that were given the same mask. An empty CPU list stands for the pool."""

    why: Why
    own: CpuSet
    ours: CpuSet
    was: CpuSet | None
    threads: dict[int, float]  # each with its start, which tells it from a later one with its id

    @classmethod
    def of(cls, given: Given, threads: dict[int, float]) -> "ThreadGroup":
        was = None if given.was is None else CpuSet.of(given.was)
        return cls(given.why, CpuSet.of(given.own), CpuSet.of(given.ours), was, threads)

    def value(self) -> Given:
        was = None if self.was is None else Mask(self.was)
        return Given(self.why, Mask(self.own), Mask(self.ours), was)


class Masks(Struct, frozen=True):
    """The masks that we gave to a container's threads."""

    version: Literal[1]
    container_id: str
    given: tuple[ThreadGroup, ...]
    chose: dict[int, float]  # the threads whose masks are their own, each with its start

    def by_thread(self) -> dict[int, tuple[float, Given | None]]:
        """Return each thread's start, and what it was given."""
        found: dict[int, tuple[float, Given | None]] = {t: (s, None) for t, s in self.chose.items()}
        for group in self.given:
            given = group.value()
            found |= {thread: (started, given) for thread, started in group.threads.items()}
        return found
