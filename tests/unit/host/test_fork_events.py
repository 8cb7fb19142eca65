"""The kernel's news of forks. Other programs fork on the same CPU meanwhile."""

import contextlib
import os
import select
import threading

import pytest

from nodeplugin.host import threads
from nodeplugin.host.fork_events import ForkEvents

CPU = min(os.sched_getaffinity(0))
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="a CPU's perf events need root")


@pytest.fixture
def events():
    others = os.sched_getaffinity(0) - {CPU}
    with threads.keeping_off(others), contextlib.closing(ForkEvents(CPU)) as opened:
        yield opened


def fork():
    os.waitpid(os.posix_spawnp("true", ["true"], os.environ), 0)


def start_a_thread():
    (thread := threading.Thread(target=int)).start()
    thread.join()


@needs_root
def test_a_fork_is_told_once_and_a_new_thread_is_no_fork(events):
    fork()
    assert select.select([events], [], [], 10)[0]
    assert os.getpid() in events.take_parents()
    start_a_thread()
    assert os.getpid() not in events.take_parents()


@needs_root
def test_a_ring_that_has_overflowed_still_tells_the_next_fork(events):
    for _ in range(3000):
        start_a_thread()
    select.select([events], [], [], 0)
    fork()
    assert select.select([events], [], [], 10)[0]
    assert os.getpid() in events.take_parents()


@needs_root
def test_closing_leaves_no_descriptor():
    before = os.listdir("/proc/self/fd")
    ForkEvents(CPU).close()
    assert len(os.listdir("/proc/self/fd")) <= len(before)


@pytest.mark.parametrize(
    ("version", "machine", "cpu", "words"),
    [
        ("#1 SMP PREEMPT_RT Debian 6.12.43-1", "x86_64", CPU, "real-time kernel"),
        ("#1 SMP PREEMPT RT Tue May 4", "x86_64", CPU, "real-time kernel"),
        ("#1 SMP PREEMPT_DYNAMIC", "s390x", CPU, "s390x"),
        ("#1 SMP PREEMPT_DYNAMIC", os.uname().machine, 100_000, "perf_event_open: "),
    ],
)
def test_a_refusal_names_its_cause(monkeypatch, version, machine, cpu, words):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "", "", version, machine)))
    with pytest.raises(OSError, match=words):
        ForkEvents(cpu)
