"""Repeats a test on a new guest when the guest's kernel has died under it.

QEMU's emulated CPUs can race, and now and then that crashes the kernel. A crash that a test itself
causes comes again, and fails it.
"""

import contextlib

import pytest
from _pytest.runner import runtestprotocol

from testbed import Cluster

MAX_NEW_GUESTS = 2  # in one run
_CRASHED = pytest.StashKey[bool]()
_repeated = []


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    cluster = getattr(item, "funcargs", {}).get("cluster")
    if report.failed and isinstance(cluster, Cluster) and cluster.record.guest:
        item.stash[_CRASHED] = item.stash.get(_CRASHED, False) or cluster.node.has_crashed()
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item, nextitem):
    if "cluster" not in getattr(item, "fixturenames", ()):
        return None
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    reports = runtestprotocol(item, log=False, nextitem=nextitem)
    if item.stash.get(_CRASHED, False) and len(_repeated) < MAX_NEW_GUESTS:
        _repeated.append(item.nodeid)
        with contextlib.suppress(Exception):  # no fixture can tidy a dead guest
            item.session._setupstate.teardown_exact(None)
        reports = runtestprotocol(item, log=False, nextitem=nextitem)
    for report in reports:
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
    return True


def pytest_terminal_summary(terminalreporter):
    for name in _repeated:
        terminalreporter.line(f"REPEATED {name}: the guest's kernel died under it", yellow=True)
