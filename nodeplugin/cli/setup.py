"""`nodeplugin setup` carries out the plan on this node, or undoes it."""

import argparse
import difflib
import os
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from nodeplugin import names
from nodeplugin.cli import client, plan, proposal
from nodeplugin.cli import main as run_cli
from nodeplugin.cli.output import console, print_item
from nodeplugin.cli.plain_options import seconds
from nodeplugin.cli.proposal import Proposal
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.planning import files
from nodeplugin.planning.steps import steps
from nodeplugin.remedies import CLASSES_COMMAND
from nodeplugin.setup import job, state
from nodeplugin.setup.edits import CannotActError
from nodeplugin.setup.job import Job
from nodeplugin.setup.journal import Record, SetupJournal, for_this_run
from nodeplugin.setup.node import LocalNode
from nodeplugin.setup.state import STAGES, File, Part
from nodeplugin.setup.transaction import Transaction, refuse_if_held
from nodeplugin.text import plural, printable, some

_EFFECTS = {
    "runtime": "The runtime restarts. Containers keep running.",
    "host": "The host's daemons and interrupts are moved.",
    "daemon": "The daemon and its keeper are stopped, and run again if they have a unit.",
    "kubelet": "The kubelet restarts, and makes its cpu_manager_state anew.",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    proposal.add_arguments(parser)
    add = parser.add_argument
    add("--yes", "-y", action="store_true", help="do not ask")
    add("--dry-run", action="store_true", help="show the changes, and make none")
    add("--undo", action="store_true", help="put back all that setup has changed")
    add("--no-daemon", action="store_true", help="leave the daemon to the Helm chart")
    add("--timeout", type=seconds, default=180.0, metavar="TIME", help="for each service (3m)")


def main(args: argparse.Namespace) -> int:
    os.umask(0o022)
    try:
        if (args.sysfs, args.procfs) != (Path("/sys"), Path("/proc")):
            raise CannotActError("--sysfs or --procfs names another machine")
        job.check_host()
        journal = SetupJournal()
        with journal.locked():
            record = _recovered(journal, args)
            return _undo(journal, record, args) if args.undo else _set_up(journal, record, args)
    except CannotActError as why:
        if not args.undo:
            _print_steps(args)
        raise OperationError(f"setup cannot act here, and has changed nothing: {why}") from None
    except OSError as error:
        raise OperationError(f"{error.filename or 'setup'}: {error.strerror}") from None


def _print_steps(args: argparse.Namespace) -> None:
    made = proposal.make(args)
    plan.print_proposal(made, args.pods)
    if args.out:
        plan.write_files(made, args.out, args.force)
    where = args.out or "the DIR of nodeplugin plan --out DIR"
    console().print()
    print_item("", f"To do it by hand, as root in {where}:")
    plan.print_steps(steps(made.plan, made.target))


def _recovered(journal: SetupJournal, args: argparse.Namespace) -> Record | None:
    record = journal.load()
    if record and record.unfinished:
        _say("An earlier run was cut off, and is rolled back first.")
        if args.dry_run:
            raise OperationError("what would follow depends on that; leave out --dry-run")
        _transaction(journal, record, LocalNode(record.services, args.timeout)).roll_back()
    return record


def _set_up(journal: SetupJournal, record: Record | None, args: argparse.Namespace) -> int:
    made = proposal.make(args)
    # A daemon that answers and is not systemd's belongs to the Helm chart, so we install none.
    with_daemon = not args.no_daemon and (job.daemon_is_ours() or _readiness() is None)
    todo = job.for_plan(
        made.plan, made.target, made.texts, made.kubelet, made.runtime, with_daemon, args.timeout
    )
    plan.print_proposal(made, args.pods)
    if args.out:
        plan.write_files(made, args.out, args.force)
    if todo.wanted:
        if not _agreed(todo, args):
            return int(not args.dry_run)
        record = for_this_run(record, todo.node.services)
        _transaction(journal, record, todo.node).set_up(todo.wanted, todo.checks)
    _say("\nThe node is set up. nodeplugin setup --undo restores it.")
    lasting = (
        f"To keep interrupts there through a reboot, boot with irqaffinity={made.plan.system}."
    )
    print_item("", "Boot with the kernel arguments above." if made.target.low_latency else lasting)
    if with_daemon and made.target.can_have_dra:
        print_item("", "If you have not yet, run this in a clone, once for the whole cluster:")
        console().print(f"  {CLASSES_COMMAND}", soft_wrap=True)
    deadline = time.monotonic() + args.timeout
    while with_daemon and todo.wanted and not _readiness() and time.monotonic() < deadline:
        time.sleep(0.5)
    console().print()
    return _doctor(made, args)


def _doctor(made: Proposal, args: argparse.Namespace) -> int:
    flags = {"--cdi": args.dra, "--low-latency": args.low_latency}
    flags |= {"--no-balancing": args.no_balancing}
    checks = [flag for flag, is_on in flags.items() if is_on]
    with tempfile.NamedTemporaryFile("w") as config:  # there may be no daemon to name the pools
        print(made.texts[files.CONFIG], file=config, flush=True)
        places = f"--kubelet-dir={made.target.root}", f"--config={config.name}"
        return run_cli(["doctor", *places, *checks])


def _undo(journal: SetupJournal, record: Record | None, args: argparse.Namespace) -> int:
    if not (record and record.original):
        _say("There is nothing to undo.")
        return 0
    todo = job.for_undo(record, args.timeout)
    if not _agreed(todo, args):
        return int(not args.dry_run)
    _transaction(journal, record, todo.node).undo(todo.wanted)
    _say("The node is as it was before setup.")
    return 0


def _agreed(todo: Job, args: argparse.Namespace) -> bool:
    shown = {path: state.read_file(path) for part in todo.wanted.values() for path in part.files}
    for stage in STAGES:
        if part := todo.wanted.get(stage):
            console().print(f"\n{_EFFECTS[stage]}", style="bold")
            for path, file in state.differing(part).items():
                _print_change(path, state.read_file(path), file)
            if count := sum(map(state.is_interrupt, part.knobs)):
                console().print(f"{plural(count, 'interrupt')} in /proc/irq")
    console().print()
    refuse_if_held(todo.node)
    if args.dry_run or args.yes:
        return not args.dry_run
    if not sys.stdin.isatty():
        raise BadInputError("there is no terminal to ask on; add --yes, or --dry-run")
    with suppress(EOFError):
        if input("Make these changes? [y/N] ").strip().lower() in ("y", "yes"):
            if edited := state.differing(Part(shown)):
                raise OperationError(
                    f"{some(edited)} changed while setup was asking, so it has changed nothing; "
                    "run it again"
                )
            return True
    _say("Nothing was changed.")
    return False


def _print_change(path: str, old: File | None, new: File | None) -> None:
    """Print the change to one file. No context is shown, as it can hold a registry's password."""
    before, after = (f.data.decode(errors="replace").splitlines() if f else [] for f in (old, new))
    print_item("", f"{'change' if old and new else 'create' if new else 'remove'} {path}")
    if new and (old or not path.endswith(".service")):  # a new unit is long, and is our own
        for line in list(difflib.unified_diff(before, after, n=0, lineterm=""))[2:]:
            if not line.startswith("@@"):
                console().print(f"  {printable(line)}", soft_wrap=True)


def _transaction(journal: SetupJournal, record: Record, node: LocalNode) -> Transaction:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a lost connection must not stop it half way
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return Transaction(journal, record, node, _say)


def _say(text: str) -> None:
    with suppress(OSError):
        print("\n".join(map(printable, text.split("\n"))), flush=True)


def _readiness() -> bool | None:
    """Return whether the daemon is ready, or None if no daemon answers."""
    with suppress(OperationError):
        return client.status(Path(names.RUN_DIR)).ready
    return None
