"""`nodeplugin untune` puts back the settings that a stopped daemon has left tuned."""

import argparse
import os

from nodeplugin.cli import options
from nodeplugin.errors import OperationError
from nodeplugin.store.run_dir import RunDir
from nodeplugin.store.versioned import UnreadableFileError
from nodeplugin.text import first_faults, plural, printable
from nodeplugin.tuning.journal import TuningJournal
from nodeplugin.tuning.reconciler import Reconciler
from nodeplugin.tuning.wanted import DesiredTuning, Places


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_paths(parser, "--run-dir", "--sysfs", "--irq-dir", "--procfs")


def main(args: argparse.Namespace) -> int:
    if not os.path.lexists(args.run_dir):
        print(f"Nothing to put back: no daemon has used {args.run_dir} since the boot.")
        return 0
    places = Places(args.sysfs, args.irq_dir, args.procfs)
    unreadable: list[UnreadableFileError] = []
    try:
        run_dir = RunDir(args.run_dir)
        if not run_dir.try_lock():
            raise OperationError("the daemon is running, and would tune again; stop it first")
        try:
            before = len(journal := TuningJournal(run_dir.tuned, unreadable.append))
            outcome = Reconciler(places, journal).run(DesiredTuning())
        finally:
            run_dir.unlock()
    except OSError as error:
        raise OperationError(f"cannot use {args.run_dir}: {error.strerror}; use sudo") from None
    for remark in outcome.remarks:
        print(printable(remark))
    print(f"Settled {plural(before - len(journal), 'setting')}; {len(journal)} left.")
    if faults := [*map(str, unreadable), *outcome.faults]:
        advice = "check --sysfs, --irq-dir and --procfs, and run this again; or reboot"
        raise OperationError("\n".join([*first_faults(faults), advice]))
    return 0
