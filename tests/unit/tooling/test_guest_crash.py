"""Wherever a user meets a crash of the guest's kernel, the message says so. No guest is booted."""

import os
import subprocess
import sys
from contextlib import nullcontext
from unittest.mock import MagicMock

import pytest

from testbed import ClusterError, lifecycle
from testbed import __main__ as command_line
from testbed.flavours import FLAVOURS, GUEST_FLAVOUR
from testbed.guest import node as guest_node
from testbed.shell import CHECKOUT

PHRASES = ("kernel crashed", "under emulation", "no fault of nodeplugin", "try again")


def ends_with_the_advice(text):
    last_lines = "\n".join(str(text).splitlines()[-3:])
    return all(phrase in last_lines for phrase in PHRASES)


class Guest(guest_node.GuestNode):
    """A guest whose QEMU is a flag. It dies as it boots, or on the command that is `fatal`."""

    def __init__(self):
        super().__init__(MagicMock(), MagicMock(), FLAVOURS[GUEST_FLAVOUR])
        self.boots, self.alive, self.fatal = True, False, "crash"
        self._namespace.start.side_effect = lambda *_: setattr(self, "alive", self.boots)

    def _qemu_runs(self):
        return self.alive

    def _request(self, argv, stdin, timeout):
        self.alive &= argv[0] != self.fatal
        if not self.alive:
            raise ClusterError("the guest did not answer")
        return subprocess.CompletedProcess(argv, int(argv == ["false"]), "", "")

    def _join(self, kubelet, places):
        """There is no kubelet to start."""

    def sync_code(self):
        """There is no disk to copy the code to."""


@pytest.fixture
def guest(monkeypatch, tmp_path):
    """Make `lifecycle.boot` and `lifecycle.attach` yield a cluster with a `Guest` as its node."""
    node = Guest()
    for name in ("workspace", "namespace", "control_plane", "conda", "debian", "images", "image"):
        monkeypatch.setattr(lifecycle, name, MagicMock())
    lifecycle.workspace.claim.return_value = nullcontext()
    lifecycle.namespace.create.return_value = nullcontext(MagicMock())
    monkeypatch.setattr(lifecycle, "flavours", MagicMock())
    monkeypatch.setattr(lifecycle, "Record", MagicMock())
    monkeypatch.setattr(lifecycle, "_open", lambda record: lifecycle.Cluster(record, None, node))
    monkeypatch.setattr(lifecycle, "_server_logs", lambda: "a line of a log\n" * 8)
    monkeypatch.setattr(guest_node, "run", MagicMock())
    monkeypatch.setattr(guest_node.image, "prepare", lambda flavour: tmp_path)
    monkeypatch.setattr(guest_node, "_IMAGE", tmp_path / "image")
    monkeypatch.setattr(guest_node, "_QEMU_PID", tmp_path / "qemu.pid")
    return node


@pytest.mark.parametrize(
    ("boots", "fatal", "symptom"),
    [(False, "", "did not boot in 6 tries"), (True, "chattr", "did not answer")],
    ids=["in-every-try", "as-its-services-start"],
)
def test_a_crash_at_boot_is_explained_below_the_logs(guest, boots, fatal, symptom):
    guest.boots, guest.fatal = boots, fatal
    with pytest.raises(ClusterError, match=symptom) as raised, lifecycle.boot(guest=True):
        pass
    assert "a line of a log" in str(raised.value)
    assert ends_with_the_advice(raised.value)


def test_a_crash_under_the_demo_or_the_soak_is_explained(guest):
    with pytest.raises(ClusterError) as raised, lifecycle.boot(guest=True) as cluster:
        cluster.node.run("crash")
    assert ends_with_the_advice(raised.value)


def test_an_error_on_a_live_guest_is_not_excused(guest):
    with pytest.raises(ClusterError) as raised, lifecycle.boot(guest=True) as cluster:
        cluster.node.run("false")
    assert str(raised.value).strip() == "`false` exited with 1:"


def test_a_command_on_a_kept_guest_that_has_crashed_is_explained(guest):
    with pytest.raises(ClusterError, match="hack/cluster down") as raised:
        command_line._dispatch(["run", "true"])
    assert ends_with_the_advice(raised.value)


def test_a_console_that_is_gone_does_not_hide_the_failure(monkeypatch, tmp_path):
    monkeypatch.setattr("testbed.cluster.WORK", tmp_path)
    said = lifecycle.Cluster(MagicMock(guest=True), MagicMock(), None).diagnostics()
    assert said["console"].startswith("not available: ")


# These tests are for the pytest run below. The first two use up the new guests that a run may have.
TESTS = """
from unittest.mock import MagicMock
import pytest
from testbed import Cluster
from testbed.guest.crash import GuestCrashError

tried = set()

@pytest.fixture
def cluster():
    return Cluster(MagicMock(), None, MagicMock(has_crashed=lambda: False))

@pytest.fixture
def unbootable():
    raise GuestCrashError("the guest did not boot")

def crash_once(cluster, name):
    if name not in tried:
        tried.add(name)
        cluster.node.has_crashed = lambda: True
        pytest.fail("no answer")

def test_passes_on_a_new_guest(cluster):
    crash_once(cluster, "passes")

def test_has_a_bug_too(cluster):
    crash_once(cluster, "bug")
    pytest.fail("a real bug")

def test_gets_no_new_guest(cluster):
    crash_once(cluster, "last")

def test_never_starts(unbootable):
    pass
"""


def test_pytest_names_the_tests_that_a_crash_has_failed_and_no_others(tmp_path):
    (tmp_path / "test_it.py").write_text(TESTS)
    # The outer run's options, such as `--durations`, would change what this one prints last.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    settings = {"PYTHONPATH": f"{CHECKOUT}:{CHECKOUT}/hack", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    said = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "tests.guest.second_try", "-rN", "--color=no"],
        cwd=tmp_path,
        env=inherited | settings,
        capture_output=True,
        text=True,
    ).stdout

    def named(word):
        lines = (line for line in said.splitlines() if line.startswith(word))
        return [line.split("::")[1].split(":")[0] for line in lines]

    assert "2 failed, 1 passed, 1 error" in said
    assert named("REPEATED") == ["test_passes_on_a_new_guest", "test_has_a_bug_too"]
    assert named("GUEST CRASHED") == ["test_gets_no_new_guest", "test_never_starts"]
    assert ends_with_the_advice(said)
