"""Watches containers for a time, or until Ctrl-C."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from nodeplugin.advice.gather.meter import Recorder
from nodeplugin.advice.observed import ContainerUse, Occupant
from nodeplugin.advice.report import LeftOut
from nodeplugin.cpuset import CpuSet
from nodeplugin.errors import OperationError
from nodeplugin.host import thread_stats, threads
from nodeplugin.host.cgroups import Cgroups
from nodeplugin.text import some

# A window is a second long, unless that would make too few of them, or too many to keep.
_MIN_WINDOWS, _MAX_WINDOWS = 2, 600
_NAP_SECONDS = 0.1


class Recording(NamedTuple):
    seconds: float
    seen: list[ContainerUse]
    left_out: list[LeftOut]
    interrupted: bool


def watch(
    subjects: Sequence[Occupant], cgroup_root: Path, seconds: float, tell: Callable[[float], None]
) -> Recording:
    """Watch for `seconds`, and `tell` how many have passed after each window."""
    if thread_stats.read_schedstat(os.getpid()) is None:
        raise OperationError(
            "this kernel has no /proc/PID/schedstat, so a thread's wait cannot be measured; "
            "use one with CONFIG_SCHED_INFO"
        )
    cgroups = Cgroups(cgroup_root)
    windows = min(max(round(seconds), _MIN_WINDOWS), _MAX_WINDOWS)
    watched = CpuSet.union(each.exclusive for each in subjects)
    with threads.keeping_off(watched), _deferring_ctrl_c() as interrupts:
        began = looked = time.monotonic()
        meters = [meter for each in subjects if (meter := Recorder(each, cgroups)).look()]
        if not meters:
            raise OperationError(
                f"cannot see the threads or the CPU time of {some(s.name for s in subjects)}; "
                "run this in the host's PID namespace, which in a pod takes hostPID: true"
            )
        done = 0
        while meters and done < windows and looked - began < seconds:
            # After a stall, a sliver of a window would only show noise.
            due = max(began + (done + 1) * seconds / windows, looked + seconds / windows / 2)
            while not interrupts and (rest := due - time.monotonic()) > 0:
                time.sleep(min(rest, _NAP_SECONDS))
            if interrupts:
                break
            looked, done = time.monotonic(), done + 1
            meters = [meter for meter in meters if meter.look()]
            tell(min(looked - began, seconds))
    if interrupts and done < _MIN_WINDOWS:
        raise KeyboardInterrupt
    lasted = {meter.subject for meter in meters}
    ended = [LeftOut(each.name, "it ended meanwhile") for each in subjects if each not in lasted]
    return Recording(looked - began, [meter.seen() for meter in meters], ended, bool(interrupts))


@contextmanager
def _deferring_ctrl_c() -> Iterator[list[int]]:
    """Collect Ctrl-C in a list, so that no window is half read."""
    interrupts: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: interrupts.append(number))
    try:
        yield interrupts
    finally:
        signal.signal(signal.SIGINT, handler)
