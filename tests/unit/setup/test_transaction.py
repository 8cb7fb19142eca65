"""How `setup` applies and undoes its changes, on the test's own files and a stand-in systemd."""

import itertools
import os
import shutil
import sys
from types import SimpleNamespace

import pytest

from nodeplugin.cli import setup as command
from nodeplugin.errors import OperationError
from nodeplugin.setup import state
from nodeplugin.setup.job import Job
from nodeplugin.setup.journal import Record, Services, SetupJournal, boot_id
from nodeplugin.setup.state import File, Part
from nodeplugin.setup.transaction import Transaction
from tests.machines import build_machine, write, write_sysfs

OWNER = os.getuid(), os.getgid()


class Killed(BaseException):
    """Stands for kill -9: nothing catches this exception, so nothing is cleaned up."""


class Machine:
    """A node whose kubelet starts only if its saved state is absent or fits its present config."""

    services = Services("kubelet", "", "containerd")

    def __init__(self, root):
        self.root, self.journal = root / "node", SetupJournal(root / "journal")
        self.config = self.root / "kubelet.conf.d/90.conf"
        self.cpu_manager_state = write(root / "cpu_manager_state", "none")
        self.knob = write(root / "cpuset.cpus", "0-7")
        write(self.root / "runtime.toml", "off").chmod(0o600)
        self.runs, self.runtime, self.holders, self.admits = True, "off", [], []

    def settings(self):
        return self.config.read_text().strip() if self.config.exists() else "none"

    def systemctl(self, *argv):
        if argv == ("stop", "kubelet"):
            self.runs, self.holders = False, self.holders + self.admits

    def exclusive_holders(self):
        return self.holders

    def restart_runtime(self):
        self.runtime = (self.root / "runtime.toml").read_text().strip()
        if self.runtime == "broken":
            raise OperationError("containerd did not come back")

    def start_kubelet(self):
        saved = self.cpu_manager_state
        if self.settings() == "broken" or (
            saved.exists() and saved.read_text().strip() != self.settings()
        ):
            raise OperationError("kubelet did not come back")
        write(saved, self.settings())
        self.runs = True

    def wanted(self, runtime="on", kubelet="static"):
        def file(text, mode=0o644):
            return File(text.encode(), mode=mode, owner=OWNER)

        unit = str(self.root / "units/nodeplugin.service")
        link = str(self.root / "units/a.wants/nodeplugin.service")
        return {
            "runtime": Part({str(self.root / "runtime.toml"): file(runtime, 0o600)}),
            "host": Part(knobs={str(self.knob): "0"}),
            "daemon": Part({unit: file("[Unit]"), link: File(unit.encode(), is_link=True)}),
            "kubelet": Part({str(self.config): file(kubelet)}),
        }

    def next_run(self):
        record = self.journal.load() or Record(self.services, boot_id())
        transaction = Transaction(self.journal, record, self, lambda text: None)
        transaction.roll_back()
        return transaction, record

    def set_up(self, **changes):
        self.next_run()[0].set_up(self.wanted(**changes), {})

    def undo(self):
        transaction, record = self.next_run()
        transaction.undo(record.original)

    def snapshot(self):
        paths = self.root.rglob("*")
        files = {path: path.is_dir() or state.read_file(str(path)) for path in paths}
        live = self.runs, self.runtime, self.knob.read_text(), self.cpu_manager_state.read_text()
        return files, live


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_undo_gives_back_what_was_there_before_the_first_run(machine):
    before = machine.snapshot()
    machine.set_up()
    assert machine.snapshot()[1] == (True, "on", "0\n", "static\n")
    machine.set_up(kubelet="static, wider")
    machine.undo()
    assert (machine.snapshot(), machine.journal.directory.exists()) == (before, False)


@pytest.mark.parametrize("broken", ["runtime", "kubelet"])
@pytest.mark.parametrize("again", [False, True])
def test_a_service_that_does_not_come_back_is_rolled_back(machine, broken, again):
    if again:
        machine.set_up()
    before = machine.snapshot()
    with pytest.raises(OperationError, match="did not come back\neverything has been put back"):
        machine.set_up(**{broken: "broken"})
    assert machine.snapshot() == before


@pytest.mark.parametrize("action", ["set_up", "undo"])
def test_a_kill_at_any_call_is_rolled_back_by_the_next_run(tmp_path, monkeypatch, action):
    left = None

    def trapped(real):
        def call(*args, **named):
            nonlocal left
            if left is not None and (left := left - 1) < 0:
                left = None
                raise Killed
            return real(*args, **named)

        return call

    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    for name in ("fsync", "rename", "replace", "unlink", "mkdir", "rmdir", "symlink", "fchmod"):
        monkeypatch.setattr(os, name, trapped(getattr(os, name)))
    for name in ("systemctl", "restart_runtime", "start_kubelet"):
        monkeypatch.setattr(Machine, name, trapped(getattr(Machine, name)))
    for calls in itertools.count():
        machine = Machine(tmp_path / str(calls))
        untouched = machine.snapshot()
        if action == "undo":
            machine.set_up()
        before, left = machine.snapshot(), calls
        try:
            getattr(machine, action)()
            break
        except Killed:
            record = machine.journal.load()
        machine.next_run()
        assert machine.snapshot() == before or not (record and record.unfinished), calls
        machine.undo()
        assert machine.snapshot() == untouched, calls
        assert not (machine.journal.directory / "kept").exists(), calls
    left = None
    assert calls > 30


@pytest.mark.parametrize("late", [False, True])
def test_nobody_loses_exclusive_cpus(machine, late):
    """With `late`, the kubelet admits the pod that holds the CPUs just before it stops."""
    before, state_file = machine.snapshot(), machine.cpu_manager_state.stat().st_mtime_ns
    (machine.admits if late else machine.holders).append("ran/du/l1 (CPUs 4-5)")
    with pytest.raises(OperationError, match=r"ran/du/l1 \(CPUs 4-5\); drain"):
        machine.set_up()
    assert machine.snapshot() == before
    assert late or machine.cpu_manager_state.stat().st_mtime_ns == state_file


def test_an_edit_made_since_is_kept_as_a_copy(machine):
    machine.set_up()
    write(machine.root / "runtime.toml", "on, and a mirror")
    machine.undo()
    [copy] = machine.journal.directory.rglob("runtime.toml")
    assert (copy.read_text(), machine.runtime) == ("on, and a mirror\n", "off")


def copies(machine):
    kept = (machine.journal.directory / "kept").rglob("*")
    return sorted(path.read_text().strip() for path in kept if path.is_file())


def raising(error):
    def check():
        raise error

    return check


@pytest.mark.parametrize("again", [False, True])
@pytest.mark.parametrize(
    ("stage", "file"), [("runtime", "runtime.toml"), ("kubelet", "kubelet.conf.d/90.conf")]
)
def test_an_edit_made_after_a_kill_is_kept_as_a_copy(machine, stage, file, again):
    if again:
        machine.set_up(runtime="first", kubelet="first")
    before = machine.snapshot()
    with pytest.raises(Killed):
        machine.next_run()[0].set_up(machine.wanted(), {stage: raising(Killed)})
    write(machine.root / file, "mine")
    machine.next_run()
    assert (copies(machine), machine.snapshot()) == (["mine"], before)


@pytest.mark.parametrize("edits", [[], ["mine"]])
def test_after_a_rollback_it_still_tells_an_edit_from_its_own_file(machine, edits):
    machine.set_up()
    for text in edits:
        write(machine.config, text)
        write(machine.cpu_manager_state, text)
    with pytest.raises(OperationError):
        machine.set_up(kubelet="broken")
    shutil.rmtree(machine.journal.directory / "kept", ignore_errors=True)
    machine.undo()
    assert copies(machine) == edits


def test_an_edit_made_while_it_runs_is_kept_as_a_copy(machine):
    def edit():
        write(machine.config, "before its stage")
        write(machine.root / "runtime.toml", "after its stage")

    checks = {"host": edit, "kubelet": raising(OperationError("wrong CPUs"))}
    with pytest.raises(OperationError, match="wrong CPUs"):
        machine.next_run()[0].set_up(machine.wanted(), checks)
    assert copies(machine) == ["after its stage", "before its stage"]


def test_an_edit_made_while_it_asks_stops_it(machine, monkeypatch):
    file = machine.root / "runtime.toml"
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(isatty=lambda: True))
    monkeypatch.setattr("builtins.input", lambda _: write(file, "mine") and "y")
    with pytest.raises(OperationError, match=f"{file} changed while setup was asking"):
        command._agreed(Job(machine, machine.wanted()), SimpleNamespace(dry_run=False, yes=False))


def test_it_syncs_its_own_files_and_directories_and_no_others(machine, monkeypatch):
    synced = set()
    monkeypatch.delattr(os, "sync")
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    machine.set_up()
    write(machine.config, "mine")
    made = [machine.journal.directory, machine.root / "runtime.toml", *machine.config.parents]
    assert {path.stat().st_ino for path in made} <= synced
    machine.undo()
    assert {path.stat().st_ino for path in machine.journal.directory.rglob("*")} <= synced


def test_a_damaged_journal_stops_it_and_stays(machine):
    file = write(machine.journal.directory / "journal.json", '{"version": 2}')
    with pytest.raises(OperationError, match="use the release that wrote it"):
        machine.set_up()
    assert file.exists()


def test_only_one_runs_at_a_time(machine):
    with machine.journal.locked(), pytest.raises(OperationError, match="another"):
        machine.journal.locked().__enter__()


def test_where_it_cannot_act_it_prints_the_steps(cli, tmp_path):
    sysfs = write_sysfs(tmp_path / "sys", build_machine())
    code, out, err = cli("setup", "--yes", "--sysfs", sysfs, "--distribution=k0s")
    assert (code, "--profile=nodeplugin" in out, "has changed nothing" in err) == (1, True, True)
