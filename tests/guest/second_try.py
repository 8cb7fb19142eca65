"""This plugin repeats a test on a new guest when the guest's kernel has died under it.

QEMU's emulated CPUs can race, and now and then that crashes the kernel. A crash that a test itself
causes comes again, and fails it. When a test fails on a dead guest, both its report and the summary
of the run say that the kernel crashed.
"""

import contextlib

import pytest
from _pytest.runner import runtestprotocol

from testbed import Cluster
from testbed.guest.crash import ADVICE, GuestCrashError

MAX_NEW_GUESTS = 2  # This is the limit for a whole run.
_SECTION = ("the guest's kernel crashed", ADVICE)
_CRASHED = pytest.StashKey[bool]()
_repeated = []


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    cluster = getattr(item, "funcargs", {}).get("cluster")
    if report.failed and isinstance(cluster, Cluster) and cluster.record.guest:
        item.stash[_CRASHED] = item.stash.get(_CRASHED, False) or cluster.node.has_crashed()
    never_booted = call.excinfo and call.excinfo.errisinstance(GuestCrashError)
    if report.failed and (never_booted or item.stash.get(_CRASHED, False)):
        report.sections.append(_SECTION)
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    if "cluster" not in getattr(item, "fixturenames", ()):
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    reports = runtestprotocol(item, log=False, nextitem=nextitem)
    if item.stash.get(_CRASHED, False) and len(_repeated) < MAX_NEW_GUESTS:
        _repeated.append(item.nodeid)
        item.stash[_CRASHED] = False  # A failure on the new guest may have another cause.
        with contextlib.suppress(Exception):  # No fixture can tidy a dead guest.
            item.session._setupstate.teardown_exact(None)
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


def pytest_terminal_summary(terminalreporter):
    for name in _repeated:
        why = "the guest's kernel crashed under emulation, which is no fault of nodeplugin"
        terminalreporter.line(f"REPEATED {name}: {why}", yellow=True)
    failures = [*terminalreporter.getreports("failed"), *terminalreporter.getreports("error")]
    if names := {report.nodeid: None for report in failures if _SECTION in report.sections}:
        for name in names:
            terminalreporter.line(f"GUEST CRASHED {name}", yellow=True)
        terminalreporter.line(ADVICE, yellow=True)
