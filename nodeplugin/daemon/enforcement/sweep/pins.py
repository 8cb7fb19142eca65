"""Applies `pin` to one container: finds the threads that match, and words what they lack."""

from collections.abc import Mapping, Sequence, Set

from nodeplugin.cpuset import CpuSet
from nodeplugin.daemon.background import in_slices
from nodeplugin.daemon.enforcement.sweep.roster import Roster
from nodeplugin.placement.threads import pinning
from nodeplugin.placement.threads.model import Cpus, KnownThread, Wanted
from nodeplugin.placement.threads.names import matcher


class Pins:
    def __init__(self, roster: Roster, patterns: tuple[str, ...]) -> None:
        self._roster, self._patterns = roster, patterns
        self.matching: set[KnownThread] = set()
        self._inside: set[KnownThread] = set()  # those that are bound within the exclusive CPUs
        self._situation: tuple[Cpus, bool, int] | None = None

    async def update(self, cpus: Cpus, is_early: bool) -> bool:
        """Sort in the threads that have changed, and say whether anything has."""
        roster, matches = self._roster, matcher(self._patterns)
        if (situation := (cpus, is_early, len(roster.threads))) != self._situation:
            if not self._situation or self._situation[0] != cpus:
                roster.all_are_due()
            self._situation = situation
        elif not roster.due:
            return False
        present = set(roster.threads.values())
        self.matching &= present
        self._inside &= present
        async for thread in in_slices(list(roster.due)):
            (self.matching.add if matches(thread.name) else self.matching.discard)(thread)
            (self._inside.add if thread.mask <= cpus.exclusive else self._inside.discard)(thread)
        return True

    def plan(
        self,
        cpus: Cpus,
        cores: Sequence[CpuSet],
        nested: Mapping[int, Set[int]],
        gone: Set[KnownThread],
    ) -> dict[KnownThread, Wanted]:
        """Return the changes. `gone` are threads that another rule is sending to the pool."""
        return pinning.plan(self._inside - gone, self.matching, cpus, cores, nested)

    def shortfall(self, cpus: Cpus, is_early: bool) -> str | None:
        """Say what the container's threads lack. While it is early, they may be yet to start."""
        if not self._roster.threads or (is_early and not self.matching):
            return None
        wanting = {t.id for t in self.matching if pinning.is_meant(t.why, t.id == t.process)}
        threads = self._inside | self.matching
        names, masks = {t.id: t.name for t in threads}, {t.id: t.mask for t in threads}
        found = pinning.shortfalls(self._patterns, wanting, names, masks, CpuSet.of(cpus.exclusive))
        return ". ".join(f"{what}; {fix}" for _, what, fix in found) or None
