"""Makes each setting what is wanted, and puts back each that is wanted no longer.

A pass blocks on the kernel's files, so the daemon runs it on a worker thread.
"""

from collections.abc import Callable, Mapping
from functools import partial

from nodeplugin import names
from nodeplugin.host import power
from nodeplugin.host.files import read_start, write_setting
from nodeplugin.tuning import irq_masks
from nodeplugin.tuning.ban import Ban
from nodeplugin.tuning.journal import TuningJournal
from nodeplugin.tuning.outcome import Outcome
from nodeplugin.tuning.wanted import DesiredTuning, Places

_WHAT = {
    names.WAKE_LATENCY: "the wake latency of CPU {}",
    names.GOVERNOR: "the governor of CPU {}",
    irq_masks.IRQ: irq_masks.MASK,
}
_CONTESTED = "another program keeps changing it, and we change it back; find and stop that one"


class Reconciler:
    def __init__(self, places: Places, journal: TuningJournal) -> None:
        self._sysfs, self.journal = places.sysfs, journal
        self._masks, self._ban = irq_masks.IrqMasks(places, journal), Ban(places.procfs, journal)
        self._policies: dict[int, int] = {}  # for each CPU, the first of its cpufreq policy

    def run(
        self, wanted: DesiredTuning, files_done: Callable[[], object] = lambda: None
    ) -> Outcome:
        outcome = Outcome()
        latency, governor = (
            partial(f, self._sysfs) for f in (power.latency_file, power.governor_file)
        )
        self._keep_files(names.WAKE_LATENCY, latency, wanted.latencies, outcome)
        self._keep_files(names.GOVERNOR, governor, self._by_policy(wanted.governors), outcome)
        self._masks.run(wanted, outcome)
        files_done()  # irqbalance may take its time
        self._ban.run(wanted.quiet, outcome)
        for setting, what in _WHAT.items():
            for number in self.journal.contested(setting):
                outcome.fault(what, number, _CONTESTED)
        return outcome

    def _by_policy(self, governors: Mapping[int, str]) -> dict[int, str]:
        for cpu in governors.keys() - self._policies.keys():
            if policy := power.read_policy(self._sysfs, cpu):
                self._policies[cpu] = policy.cpus.first
        return {self._policies.get(cpu, cpu): name for cpu, name in governors.items()}

    def _keep_files(
        self, setting: str, path: Callable[[int], str], values: Mapping[int, str], outcome: Outcome
    ) -> None:
        journal, what = self.journal, _WHAT[setting]
        for cpu in sorted(values.keys() | journal.numbers(setting)):
            with outcome.trying(what, cpu):
                current, write = (
                    read_start(path(cpu)).decode().strip(),
                    partial(write_setting, path(cpu)),
                )
                if cpu in values:
                    if current != values[cpu]:
                        journal.change(setting, cpu, current, values[cpu], write)
                elif (entry := journal.get(setting, cpu)) and not journal.undo(
                    entry, current, write
                ):
                    outcome.give_up(what, cpu)
