"""What /proc says of one thread, for the commands and for the daemon.

Each `read_` function reads one file, so that a caller pays only for what it needs. A thread can
end at any moment, and they then return None. The status file is by far the dearest of the three.
"""

import os
from typing import NamedTuple

from nodeplugin.host.files import read_file

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_FORKED_WITHOUT_EXEC = 0x40  # among the flags in the stat file


class ThreadStat(NamedTuple):
    name: str
    state: str  # the kernel's letter, such as R or S
    cpu_seconds: float  # user and system time, which the kernel counts in ticks
    started: float  # seconds after the boot; it tells a thread from an earlier one with its id
    last_cpu: int
    parent: int  # of its process
    forked: bool  # for a main thread: its process has not called exec

    @property
    def runnable(self) -> bool:
        return self.state == "R"


class Schedstat(NamedTuple):
    ran_ns: int
    waited_ns: int  # for a CPU, while the thread was runnable


class ThreadStatus(NamedTuple):
    process: int
    runnable: bool
    caught_signals: int  # signal 1 is the lowest bit
    sleeps: int
    preemptions: int


def thread_ids(pid: int) -> list[int]:
    """List the threads of a process, given the id of any of them. An ended process has none."""
    try:
        return sorted(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return []


def read_stat(thread: int) -> ThreadStat | None:
    if not (data := _read(thread, "stat")):
        return None
    name, _, rest = data.partition(b"(")[2].rpartition(b")")  # the name may hold brackets too
    fields = rest.split()  # the first is number 3 in proc_pid_stat(5)
    return ThreadStat(
        name=name.decode(errors="replace"),
        state=fields[0].decode(),
        cpu_seconds=(int(fields[11]) + int(fields[12])) / _TICKS_PER_SECOND,
        started=int(fields[19]) / _TICKS_PER_SECOND,
        last_cpu=int(fields[36]),
        parent=int(fields[1]),
        forked=bool(int(fields[6]) & _FORKED_WITHOUT_EXEC),
    )


def read_schedstat(thread: int) -> Schedstat | None:
    """Read the scheduler's times. A kernel without CONFIG_SCHED_INFO has them for no thread."""
    if not (data := _read(thread, "schedstat")):
        return None
    ran, waited, _ = map(int, data.split())
    return Schedstat(ran, waited)


def read_status(thread: int) -> ThreadStatus | None:
    if not (data := _read(thread, "status")):
        return None

    def value(key: bytes) -> bytes:
        return data.rpartition(b"\n%s:" % key)[2].split(maxsplit=1)[0]

    return ThreadStatus(
        process=int(value(b"Tgid")),
        runnable=value(b"State") == b"R",
        caught_signals=int(value(b"SigCgt"), 16),
        sleeps=int(value(b"voluntary_ctxt_switches")),
        preemptions=int(value(b"nonvoluntary_ctxt_switches")),
    )


def _read(thread: int, file: str) -> bytes:
    try:
        # The stat file directly under /proc/ID would add up the times of the whole process.
        return read_file(f"/proc/{thread}/task/{thread}/{file}")
    except OSError:
        return b""
