"""Chooses the rule for each thread of one container, and collects the masks that are to change."""

from collections.abc import Set

from nodeplugin.daemon.background import in_slices
from nodeplugin.daemon.enforcement.sweep.meter import Meter
from nodeplugin.daemon.enforcement.sweep.roster import Roster
from nodeplugin.placement.grant import Request
from nodeplugin.placement.threads import housekeeping
from nodeplugin.placement.threads.model import DISPLACED, POOL, Cpus, KnownThread, Wanted, Why
from nodeplugin.placement.threads.pollers import PollerRule, is_poller

# A new daemon gives nothing back until it has had time to find the pollers again.
WINDOWS_TO_FIND_POLLERS = 5
HOLD_SECONDS = 60.0


class Planner:
    def __init__(self, roster: Roster, meter: Meter) -> None:
        self._roster, self._meter = roster, meter
        self._situation: object = None
        self._held: set[KnownThread] = set()
        self.pollers: list[KnownThread] = []

    async def plan(
        self, request: Request, cpus: Cpus, guard_is_due: bool, pinned: Set[KnownThread], now: float
    ) -> dict[KnownThread, Wanted]:
        """Judge the threads that are due. A thread stays due until it has what it should.

        `pinned` are the threads that `pin` names, which no other name makes housekeeping.
        """
        roster, processes = self._roster, self._roster.processes
        self.pollers = [
            thread
            for thread in (self._meter.active if request.auto else ())
            if roster.threads.get(thread.id) is thread
            and is_poller(thread, processes[thread.process], cpus)
        ]
        knows_pollers = self._meter.windows >= WINDOWS_TO_FIND_POLLERS
        pollers = {(thread, thread.mask, thread.real_time) for thread in self.pollers}
        if (situation := (cpus, guard_is_due, knows_pollers, pollers)) != self._situation:
            self._situation = situation
            roster.all_are_due()
        if free := {thread for thread in self._held if thread.held_until <= now}:
            self._held -= free
            roster.due |= {thread for thread in free if roster.threads.get(thread.id) is thread}
        if not roster.due:
            return {}

        rule = PollerRule(self.pollers, processes, cpus, now) if request.auto else None
        patterns, changes = housekeeping.patterns(request), {}
        async for thread in in_slices(list(roster.due)):
            wanted = None if thread in pinned else housekeeping.wanted(thread, patterns, cpus)
            if not wanted and rule and (knows_pollers or not _is_settled_aside(thread, cpus)):
                wanted = rule.wanted(thread)
            if not wanted and guard_is_due and cpus.is_whole(thread.mask) and not thread.real_time:
                wanted = Wanted(POOL, Why.GUARD)
            if wanted and not (cpus.matches(thread.mask, wanted.mask) and thread.why == wanted.why):
                changes[thread] = wanted
                if (
                    thread.why == Why.QUIET
                    and wanted.why == Why.RETURNED
                    and thread.activity.active
                ):
                    thread.held_until = now + HOLD_SECONDS
                    self._held.add(thread)
        roster.due = set(changes)
        return changes


def _is_settled_aside(thread: KnownThread, cpus: Cpus) -> bool:
    given = thread.given
    return given is not None and given.why in DISPLACED and cpus.matches(thread.mask, given.ours)
