"""The journal of `nodeplugin setup`, as it is when a second run is killed in its last stage."""

import contextlib
import os
import re
from unittest import mock

from nodeplugin.setup.journal import Record, Services, SetupJournal
from nodeplugin.setup.state import File, Part
from nodeplugin.setup.transaction import Transaction
from tests.machines import write

_ROOT = "/NODE"  # stands for the directory of the node's files
_SERVICES = Services("kubelet", "/var/lib/kubelet", "containerd", "/run/containerd.sock")


class _Killed(BaseException):
    """Stands for kill -9: nothing catches this exception, so nothing is cleaned up."""


class SetupNode:
    """A node for `setup` whose files are real and whose services do nothing."""

    def __init__(self, directory):
        self._root, self._journal = directory / "node", SetupJournal(directory / "journal")
        self._file = directory / "journal/journal.json"
        self._services = mock.Mock(services=_SERVICES, **{"exclusive_holders.return_value": []})
        self._services.cpu_manager_state = directory / "cpu_manager_state"
        write(self._root / "runtime.toml", "the owner's").chmod(0o600)
        write(self._root / "cpuset.cpus", "0-7")
        self.untouched = self.snapshot()
        with self._transaction() as (transaction, _):
            transaction.set_up(self._wanted("first", "0"), {})
        self.after_first_run = self.snapshot()
        with self._transaction() as (transaction, _), contextlib.suppress(_Killed):
            kill = mock.Mock(side_effect=_Killed)
            transaction.set_up(self._wanted("second", "0-1"), {"kubelet": kill})

    def record(self, folder):
        write(
            folder / "journal.json", self._file.read_text().strip().replace(str(self._root), _ROOT)
        )

    def restore(self, folder):
        """Replace the node's journal with a recorded one, as if this user had run that release."""
        text = (folder / "journal.json").read_text().replace(_ROOT, str(self._root))
        owner = f'"owner":[{os.getuid()},{os.getgid()}]'
        write(self._file, re.sub(r'"owner":\[[0-9,]+]', owner, text))

    def roll_back(self):
        with self._transaction() as (transaction, _):
            transaction.roll_back()

    def undo(self):
        with self._transaction() as (transaction, record):
            transaction.undo(record.original)

    def snapshot(self):
        def content(path):
            if path.is_symlink():
                return path.readlink()
            return path.is_dir() or (path.read_text(), path.stat().st_mode)

        return {path: content(path) for path in self._root.rglob("*")}

    @contextlib.contextmanager
    def _transaction(self):
        record = self._journal.load() or Record(_SERVICES, "first-boot")
        yield Transaction(self._journal, record, self._services, lambda line: None), record

    def _wanted(self, text, system_cpus):
        def file(name, mode=0o644):
            owner = os.getuid(), os.getgid()
            return {str(self._root / name): File(text.encode(), mode=mode, owner=owner)}

        link = str(self._root / "units/a.wants/nodeplugin.service")
        enabled = {link: File(b"../nodeplugin.service", is_link=True)}
        return {
            "runtime": Part(file("runtime.toml", 0o600)),
            "host": Part(knobs={str(self._root / "cpuset.cpus"): system_cpus}),
            "daemon": Part(file("units/nodeplugin.service") | enabled),
            "kubelet": Part(file("kubelet.conf.d/90.conf")),
        }
