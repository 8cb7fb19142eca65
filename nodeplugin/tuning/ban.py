"""Bans irqbalance from the quiet CPUs through its socket, with no restart or edited file."""

import time
from functools import partial
from pathlib import Path

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.host import irqbalance
from nodeplugin.store.records import Tuned
from nodeplugin.tuning.journal import TuningJournal
from nodeplugin.tuning.outcome import Outcome

BAN = "irqbalance"
WHAT = "the ban of irqbalance (process {})"
LAG_SECONDS = 25.0  # irqbalance shows a new ban after a cycle, which is 10 s by default


class Ban:
    def __init__(self, procfs: Path, journal: TuningJournal) -> None:
        self._procfs, self._journal = procfs, journal
        # The pid of the irqbalance that we last told, its own ban, and when we told it.
        self._told: tuple[int, CpuSet, float] | None = None

    def run(self, quiet: CpuSet, outcome: Outcome) -> None:
        known = self._journal.numbers(BAN)
        pid = irqbalance.reachable(self._procfs) if quiet or known else None
        for each in known | {pid} if pid else known:
            with outcome.trying(WHAT, each):
                if each == pid or irqbalance.is_running(self._procfs, each):
                    self._keep(each, quiet, outcome)
                else:
                    self._journal.forget(BAN, each)

    def _keep(self, pid: int, quiet: CpuSet, outcome: Outcome) -> None:
        journal, told = self._journal, self._told
        entry, shown = journal.get(BAN, pid), irqbalance.read_ban(self._procfs, pid)
        lags = told and told[0] == pid and time.monotonic() - told[2] < LAG_SECONDS
        original = CpuSet.parse(entry.original) if entry else told[1] if told and lags else shown
        # `ours` is every CPU that irqbalance may still show as banned because of us.
        ours = CpuSet.parse(entry.ours) if entry else original | (shown if lags else NO_CPUS)
        if quiet <= original:
            if entry and original <= shown <= ours:
                self._tell(pid, None, original)
            elif entry:
                outcome.give_up(WHAT, pid)
            journal.forget(BAN, pid)
            return
        ban = original | quiet
        if not (entry and entry.next == str(ban) and (shown == ban or lags)):
            journal.store(Tuned(1, BAN, pid, str(original), str(ours | ban), str(ban)))
            self._tell(pid, ban, original)

    def _tell(self, pid: int, ban: CpuSet | None, original: CpuSet) -> None:
        self._told = None
        self._journal.step(partial(irqbalance.set_ban, self._procfs, pid, ban))
        self._told = pid, original, time.monotonic()
