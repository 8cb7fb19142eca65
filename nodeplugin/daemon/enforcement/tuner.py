"""Runs the reconciler of `nodeplugin.tuning`, which is imported only on a node that tunes."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from nodeplugin.cpuset import NO_CPUS
from nodeplugin.daemon.background import Workers, until_tick, wait_for_event
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.changes import (
    Changes,
    Connected,
    Corrected,
    Granted,
    PoolsChanged,
    Released,
    ReportChanged,
    RunDirRemade,
)
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import Problems
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.knobs import Offers
from nodeplugin.placement.ledger import Ledger
from nodeplugin.store.run_dir import RunDir
from nodeplugin.text import first_faults
from nodeplugin.tuning.lack import Lack

if TYPE_CHECKING:
    from nodeplugin.tuning.facts import Facts
    from nodeplugin.tuning.reconciler import Reconciler
    from nodeplugin.tuning.wanted import Places

log = logging.getLogger(__name__)

PASS_SECONDS = 5.0
FACTS_SECONDS = 60.0
START_SECONDS = 0.5
_UNEXAMINED = Lack("the daemon has yet to look for it", "the kubelet will try again")


class Tuner:
    def __init__(
        self,
        settings: Settings,
        run_dir: RunDir,
        ledger: Ledger,
        pools: Pools,
        problems: Problems,
        changes: Changes,
    ) -> None:
        self._settings, self._folder = settings, run_dir.tuned
        self._ledger, self._pools = ledger, pools
        self._problems, self._changes = problems, changes
        self._facts: Facts | None = None
        self._reconciler: Reconciler | None = None
        self._examined_at, self._in_doubt = 0.0, False
        self._served: set[str] = set()  # ids of the containers that the last pass tuned
        self._progress = asyncio.Event()
        self._wake = changes.watch(Connected, PoolsChanged, RunDirRemade)
        self._synchronised, self._remade = changes.watch(Connected), changes.watch(RunDirRemade)
        changes.follow(Granted, self._wake_if_tuned)
        changes.follow(Corrected, self._wake_if_tuned)
        changes.follow(Released, self._wake_if_tuned)
        self._worker = Workers(1)

    def _wake_if_tuned(self, change: Granted | Corrected | Released) -> None:
        if change.grant.request.wishes.knobs:
            self._wake.set()

    @property
    def facts(self) -> "Facts | None":
        """What the node can tune, or None until that has been read for the config in force."""
        facts = self._facts
        return facts if facts and facts.layout.config == self._pools.configured.config else None

    @property
    def lacks(self) -> Mapping[str, Lack | None]:
        """For each knob that the config allows, why the node cannot serve it, or None if it can."""
        if facts := self.facts:
            return facts.lacks
        return dict.fromkeys(self._pools.configured.config.knobs, _UNEXAMINED)

    @property
    def offers(self) -> Offers:
        return {knob: str(lack or "") for knob, lack in self.lacks.items()}

    def doubt_facts(self) -> None:
        """Have the facts read again. A container was refused by them, and they may be stale."""
        self._in_doubt = True
        self._wake.set()

    def start(self) -> None:
        """Read the facts for the first time. Call this before any container is judged."""
        if self._pools.configured.config.knobs:
            self._facts, self._examined_at = self._examine(), time.monotonic()

    async def wait_until_tuned(self, grant: Grant) -> None:
        """Wait until the grant's knobs are set, but for `START_SECONDS` at most.

        A container that starts untuned is better than one that fails to start.
        """
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(START_SECONDS):
                while grant.id not in self._served:
                    await self._progress.wait()

    async def run(self) -> NoReturn:
        has_journal = any(self._folder.path.glob("*.json"))
        try:
            while True:
                self._wake.clear()
                await self._refresh_facts()
                grants = [grant for grant in self._ledger if grant.request.wishes.knobs]
                # Only the runtime's list says for sure that nobody needs a setting any more.
                if (grants or has_journal) and self._synchronised.is_set():
                    has_journal = await self._reconcile(grants)
                period = FACTS_SECONDS if self._pools.configured.config.knobs else None
                pause = PASS_SECONDS if grants or has_journal else period
                await wait_for_event(self._wake, pause and until_tick(pause))
        except asyncio.CancelledError:
            if self._reconciler:
                self._reconciler.journal.close()
            raise

    async def _refresh_facts(self) -> None:
        layout, facts = self._pools.configured, self._facts
        before = self.lacks
        if not layout.config.knobs:
            return
        if self._in_doubt or not facts or facts.layout is not layout:
            self._in_doubt = False
            self._facts = await self._worker.run(self._examine)
        elif time.monotonic() - self._examined_at > FACTS_SECONDS:
            await self._worker.run(facts.look_for_irqbalance)
        else:
            return
        self._examined_at = time.monotonic()
        if self.lacks != before:
            self._changes.publish(ReportChanged())

    async def _reconcile(self, grants: list[Grant]) -> bool:
        """Run one pass of the reconciler, and return whether settings or faults are left."""
        from nodeplugin.tuning.wanted import DesiredTuning

        reconciler = self._reconciler = self._reconciler or self._load()
        if self._remade.is_set():
            await self._worker.run(reconciler.journal.store_again)
            self._remade.clear()
        pools = self._pools
        reserved = pools.reserved if pools.configured.config.borrows else NO_CPUS
        wanted = DesiredTuning.of(grants, pools.present, pools.online, reserved)
        ids, loop = {grant.id for grant in grants}, asyncio.get_running_loop()
        done = partial(loop.call_soon_threadsafe, self._note_served, ids)
        outcome = await self._worker.run(partial(reconciler.run, wanted, done))
        faults = ". ".join(first_faults(outcome.faults))
        self._problems.set("tuning", f"{faults}. It is tried again every 5 s" if faults else None)
        for remark in outcome.remarks:
            log.info("%s", remark)
        return bool(reconciler.journal or outcome.faults)

    def _note_served(self, ids: set[str]) -> None:
        self._served = ids
        self._progress.set()
        self._progress.clear()

    def _places(self) -> "Places":
        from nodeplugin.tuning.wanted import Places

        return Places(self._settings.source.sysfs, self._settings.irq_dir, self._settings.procfs)

    def _examine(self) -> "Facts":
        from nodeplugin.tuning.facts import Facts

        return Facts(self._places(), self._pools.configured)

    def _load(self) -> "Reconciler":
        from nodeplugin.tuning.journal import TuningJournal
        from nodeplugin.tuning.reconciler import Reconciler

        unreadable = partial(self._problems.set_for_file, consequence="it is not put back")
        return Reconciler(self._places(), TuningJournal(self._folder, unreadable))
