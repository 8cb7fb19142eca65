"""Reads and sets threads' affinity, and reads their name and scheduling class.

Any thread can end at any moment, and that is no error here. `thread_stats` reads their counters.
"""

import contextlib
import os
import re
import time
from collections.abc import Iterable, Iterator

from nodeplugin.config.node_facts import KERNEL_KEEPS_PINNING_SINCE
from nodeplugin.host.files import read_start

_REAL_TIME = (os.SCHED_FIFO, os.SCHED_RR, 6)  # 6 is SCHED_DEADLINE


def clock() -> float:
    """Return the seconds since the boot. The kernel gives a thread's start on this clock."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def affinity(thread: int) -> set[int]:
    """Return the CPUs that a thread may run on, or an empty set if the thread is gone."""
    try:
        return os.sched_getaffinity(thread)
    except ProcessLookupError:
        return set()


def name(thread: int) -> str:
    """Return a thread's name, or "" if the thread is gone."""
    try:
        return read_start(f"/proc/{thread}/comm")[:-1].decode(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def pin(thread: int, cpus: Iterable[int]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.sched_setaffinity(thread, cpus)


@contextlib.contextmanager
def keeping_off(cpus: Iterable[int]) -> Iterator[None]:
    """Keep this thread off `cpus` for a while, so that it does not disturb what it watches."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, before - set(cpus) or before)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def is_real_time(thread: int) -> bool:
    try:
        return os.sched_getscheduler(thread) & ~os.SCHED_RESET_ON_FORK in _REAL_TIME
    except ProcessLookupError:
        return False


def kernel_keeps_pinning(release: str | None = None) -> bool:
    """Tell whether threads keep their masks when their cpuset changes, as from Linux 6.2 on."""
    version = re.findall(r"[0-9]+", release or os.uname().release)[:2]
    return tuple(map(int, version)) >= KERNEL_KEEPS_PINNING_SINCE
