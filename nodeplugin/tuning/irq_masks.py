"""Keeps the masks of interrupts, and the default for new ones, off the quiet CPUs."""

import errno
import os
from functools import partial

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.host.files import read_file, write_setting
from nodeplugin.host.interrupts import Interrupts, mask_like, read_identity
from nodeplugin.store.records import Tuned
from nodeplugin.tuning.journal import TuningJournal, holds_ours
from nodeplugin.tuning.outcome import Outcome
from nodeplugin.tuning.wanted import DesiredTuning, Places

IRQ, DEFAULT = "irq", "irq-default"
MASK = "the mask of interrupt {}"
_DEFAULT_MASK = "the default mask of interrupts"
_KERNEL_OWNS = (errno.EPERM, errno.EIO)
_CROWDED = "the system CPUs have no vector left, so it may fire on the pools; reserve more CPUs"


class _RefusedError(OSError):
    """The kernel refused a mask. Any other OSError comes from the disk under the journal."""


class IrqMasks:
    def __init__(self, places: Places, journal: TuningJournal) -> None:
        self._interrupts, self._sysfs = Interrupts(places.irq_dir), places.sysfs
        self._journal = journal
        # A mask that reads as it did when it was found right needs no other file read.
        self._settled: dict[int, bytes] = {}
        self._settled_for: object = None
        self._crowded: set[int] = set()

    def run(self, wanted: DesiredTuning, outcome: Outcome) -> None:
        with outcome.trying(_DEFAULT_MASK, 0):
            self._keep_default(wanted.quiet)
        if wanted.quiet or self._journal.numbers(IRQ):
            with outcome.trying("the list of interrupts", 0):
                self._keep_all(wanted, outcome)
        self._crowded &= self._journal.numbers(IRQ)
        for number in sorted(self._crowded):
            outcome.fault(MASK, number, _CROWDED)

    def _keep_all(self, wanted: DesiredTuning, outcome: Outcome) -> None:
        os.stat(self._interrupts.default_file)  # in a wrong directory, all would seem to be gone
        masks, goal = self._interrupts.raw_masks(), (wanted.quiet, wanted.system)
        settled = self._settled if goal == self._settled_for else {}
        if masks and masks == settled:
            return
        for gone in self._journal.numbers(IRQ) - masks.keys():
            self._journal.forget(IRQ, gone)
        self._settled, self._settled_for = {}, goal
        for number, text in sorted(masks.items()):
            with outcome.trying(MASK, number):
                is_right = settled.get(number) == text
                if is_right or self._keep(number, CpuSet.parse(text.decode()), wanted, outcome):
                    self._settled[number] = text

    def _keep_default(self, quiet: CpuSet) -> None:
        """Keep the default mask of new interrupts off the quiet CPUs.

        CRI-O edits that mask too, so the journal's entry holds only the CPUs that we took out.
        """
        journal, path = self._journal, self._interrupts.default_file
        entry = journal.get(DEFAULT, 0)
        if not (entry or quiet):
            return
        text = read_file(path).decode().strip()
        current = CpuSet.parse_mask(text)
        cleared = (CpuSet.parse(entry.original) if entry else NO_CPUS) | current & quiet

        def note(cpus: CpuSet) -> None:
            if cpus:
                journal.store(Tuned(1, DEFAULT, 0, str(cpus), "", ""))
            else:
                journal.forget(DEFAULT, 0)

        if (mask := (current | cleared) - quiet) != current:
            note(cleared)
            journal.step(partial(write_setting, path, mask_like(mask, text)))
        note(cleared & quiet)

    def _keep(self, number: int, current: CpuSet, wanted: DesiredTuning, outcome: Outcome) -> bool:
        """Steer one interrupt off the quiet CPUs or back, and return whether it needed nothing."""
        journal, quiet = self._journal, wanted.quiet
        entry, disturbs = journal.get(IRQ, number), current.overlaps(quiet)
        if not (entry or disturbs):
            return True
        identity = read_identity(self._sysfs, number)
        if entry and not _is_same(entry.identity, identity):
            journal.forget(IRQ, number)
            entry = None
        original = CpuSet.parse(entry.original) if entry else current
        write = partial(write_setting, self._interrupts.mask_file(number))
        if not disturbs:
            if not entry:
                return True
            if not (holds_ours(entry, str(current)) and original.overlaps(quiet)):
                if not journal.undo(entry, str(current), write):
                    outcome.give_up(MASK, number)
                return False
            if current in (original - quiet, self._home(number, wanted)) or number in self._crowded:
                return True
        elif not entry and not identity[-1]:
            return False  # it cannot fire, and a driver may take it with its mask unchanged
        elif not self._interrupts.is_writable(number):
            return True
        return self._move(
            number, current, original - quiet, wanted, entry.identity if entry else identity
        )

    def _move(
        self,
        number: int,
        current: CpuSet,
        left: CpuSet,
        wanted: DesiredTuning,
        identity: tuple[str, ...],
    ) -> bool:
        def write(text: str) -> None:
            try:
                write_setting(self._interrupts.mask_file(number), text)
            except OSError as error:
                raise _RefusedError(error.errno, error.strerror) from None

        def change(cpus: CpuSet) -> None:
            self._journal.change(IRQ, number, str(current), str(cpus), write, identity)

        # An interrupt that must leave its CPU is sent to the system CPUs. Left to choose, the
        # kernel would pick any other CPU, such as another pod's.
        stays = left and self._interrupts.effective(number) <= left
        self._crowded.discard(number)
        try:
            change(left if stays else self._home(number, wanted))
        except _RefusedError as error:
            if error.errno in _KERNEL_OWNS:
                self._journal.forget(IRQ, number)
                return True
            if error.errno != errno.ENOSPC:
                raise
            change(wanted.system | wanted.pools)
            self._crowded.add(number)
        return False

    def _home(self, number: int, wanted: DesiredTuning) -> CpuSet:
        near = wanted.nodes.get(self._interrupts.numa_node(number), NO_CPUS)
        return wanted.system & near or wanted.system or wanted.pools


def _is_same(recorded: tuple[str, ...], found: tuple[str, ...]) -> bool:
    """Tell whether an interrupt is still the one that the journal recorded.

    An interrupt whose driver has let go of it counts as the same, because it keeps our mask.
    """
    return recorded == found or (recorded[:-1] == found[:-1] and not found[-1])
