"""Reports what the sweep sees in one container and cannot mend."""

from collections.abc import Set

from nodeplugin.daemon.enforcement.sweep.meter import Meter
from nodeplugin.daemon.enforcement.sweep.roster import Roster
from nodeplugin.daemon.state.changes import Changes, Harmed
from nodeplugin.daemon.state.problems import Problems, of_container
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.threads import harm
from nodeplugin.placement.threads.model import Cpus, KnownThread

# These count windows in a row, so that a burst of work or a short pause changes no report.
WINDOWS_TO_TELL = 5
WINDOWS_TO_CLEAR = 2


class Warnings:
    def __init__(self, problems: Problems, changes: Changes, roster: Roster, meter: Meter) -> None:
        self._problems, self._changes, self._roster, self._meter = problems, changes, roster, meter
        self._harmful = self._harmless = 0
        self._told: set[KnownThread] = set()

    @property
    def has_suspects(self) -> bool:
        return bool(self._harmful)

    def of_pin(self, grant: Grant, shortfall: str | None) -> None:
        self._set("pin", grant, shortfall)

    def of_real_time(self, grant: Grant, cpus: Cpus, changing: Set[KnownThread]) -> None:
        """Report a real-time thread that escapes the guard or the budget."""
        request = grant.request
        escaping = [
            thread.id
            for thread in self._roster.real_time - changing
            if (request.budget and not thread.mask <= cpus.exclusive)
            or (request.guarded and cpus.is_whole(thread.mask))
        ]
        note = escaping and f"real-time thread {min(escaping)} can use the pool"
        self._set(
            "real_time_thread",
            grant,
            f"{note}, and is never moved or capped; pin it" if note else None,
        )

    def of_harm(self, grant: Grant, cpus: Cpus) -> None:
        """At the end of a window, report threads that work on the pool beside an idle CPU."""
        roster, meter = self._roster, self._meter
        for thread in list(roster.real_time):
            roster.note_class(thread)
        suspects = harm.misplaced(meter.active | roster.real_time, cpus)
        if suspects and harm.has_idle_cpu(meter.active, meter.use, cpus):
            self._harmful, self._harmless = self._harmful + 1, 0
            # The words change only once none of the threads that they name is at fault any more.
            if self._harmful >= WINDOWS_TO_TELL and self._told.isdisjoint(suspects):
                self._told, message = set(suspects), harm.describe(suspects, grant.pool)
                self._set("work_on_pool", grant, message)
                self._changes.publish(Harmed(grant, message))
        elif self._harmful:
            self._harmless += 1
            if self._harmless >= WINDOWS_TO_CLEAR:
                self._harmful, self._told = 0, set()
                self._set("work_on_pool", grant, None)

    def _set(self, kind: str, grant: Grant, text: str | None) -> None:
        self._problems.set(kind, text and f"{grant.request.name}: {text}", of_container(grant.id))
