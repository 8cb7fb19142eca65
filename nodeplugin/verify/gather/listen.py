"""Counts what runs on the exclusive CPUs between two moments."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nodeplugin.cpuset import CpuSet
from nodeplugin.errors import OperationError
from nodeplugin.host import activity, procfs, thread_stats, threads
from nodeplugin.host.activity import Row
from nodeplugin.host.interrupts import Interrupts
from nodeplugin.verify.noise import CPU_INTERRUPTS, CpuNoise, Kind, Poller, Source
from nodeplugin.verify.observed import Promise, Seen


class _Task(NamedTuple):
    name: str
    last_cpu: int
    runnable: bool
    ran_ns: int
    waited_ns: int
    preemptions: int


_NEW = _Task("", 0, False, 0, 0, 0)


class _Counts(NamedTuple):
    at: float
    interrupts: Mapping[str, Row]
    softirqs: Mapping[str, Row]
    steal: Mapping[int, float]
    tasks: Mapping[int, tuple[procfs.Process, _Task]]


class _Activity(NamedTuple):
    id: int
    process: procfs.Process
    gained: _Task


class Listener:
    """Counts the noise from the moment when it is made until `noise` is called."""

    def __init__(self, promises: Sequence[Promise], interrupts: Interrupts) -> None:
        self._watched = {cpu for promise in promises for cpu in promise.exclusive}
        self._interrupts = interrupts
        self._before = self._count()

    def _count(self) -> _Counts:
        if not self._watched:
            return _Counts(time.monotonic(), {}, {}, {}, {})
        tasks = {
            thread: (process, task)
            for process in procfs.processes(procfs.PROCFS)
            for thread in thread_stats.thread_ids(process.pid)
            if process.pid != os.getpid() and threads.affinity(thread) & self._watched
            if (task := _read_task(thread))
        }
        # A pod's own /proc may have some of these files masked, so the host's is read.
        path = procfs.init(procfs.PROCFS).file(procfs.PROCFS)
        try:
            hard, soft = map(activity.read_table, (path / "interrupts", path / "softirqs"))
            return _Counts(time.monotonic(), hard, soft, activity.read_steal(path / "stat"), tasks)
        except OSError as error:
            raise OperationError(f"cannot read {error.filename}: {error.strerror}") from None

    def noise(self, containers: Sequence[Seen]) -> list[CpuNoise]:
        before, after = self._before, self._count()
        active: dict[int, list[_Activity]] = {}
        for thread, (process, task) in after.tasks.items():
            earlier = before.tasks.get(thread, (process, _NEW))[1]
            gained = task._replace(
                ran_ns=task.ran_ns - earlier.ran_ns,
                waited_ns=task.waited_ns - earlier.waited_ns,
                preemptions=task.preemptions - earlier.preemptions,
            )
            if gained.ran_ns > 0 or task.runnable:  # a tickless CPU adds up its time late
                active.setdefault(task.last_cpu, []).append(_Activity(thread, process, gained))
        owners = {thread.id: seen.promise.name for seen in containers for thread in seen.threads}
        found = []
        for seen in containers:
            for cpu in seen.promise.exclusive:
                ran = sorted(active.get(cpu, ()), key=lambda each: -each.gained.ran_ns)
                pollers = _pollers(seen, ran)
                others = [
                    e for e in ran if e.gained.ran_ns > 0 and all(e.id != p.id for p in pollers)
                ]
                sources = [_intruder(each, seen.promise, owners) for each in others]
                sources += self._interruptions(after, cpu)
                seconds = after.at - before.at
                found.append(CpuNoise(seen.promise, cpu, seconds, pollers, tuple(sources)))
        return found

    def _interruptions(self, after: _Counts, cpu: int) -> Iterator[Source]:
        before = self._before
        for label, count in _grown(before.interrupts, after.interrupts, cpu):
            if label.isdecimal():
                handler = self._interrupts.movable_handler(int(label))
                name = handler or after.interrupts[label].description.rpartition("  ")[2].strip()
                yield Source("movable-irq" if handler else "kernel-irq", f"{label} ({name})", count)
            elif label in CPU_INTERRUPTS:
                yield Source("cpu-irq", label, count)
        for label, count in _grown(before.softirqs, after.softirqs, cpu):
            yield Source("softirq", label, count)
        if (stolen := after.steal.get(cpu, 0) - before.steal.get(cpu, 0)) > 0:
            yield Source("steal", "steal", seconds=stolen)


def _read_task(thread: int) -> _Task | None:
    stat, times = thread_stats.read_stat(thread), thread_stats.read_schedstat(thread)
    switches = thread_stats.read_status(thread)
    if not (stat and times and switches):
        return None
    return _Task(
        stat.name, stat.last_cpu, stat.runnable, times.ran_ns, times.waited_ns, switches.preemptions
    )


def _grown(before: Mapping[str, Row], after: Mapping[str, Row], cpu: int) -> list[tuple[str, int]]:
    """List the interrupts that fired on `cpu`, with their counts, the most frequent first."""
    was = {label: row.counts.get(cpu, 0) for label, row in before.items()}
    counts = ((label, row.counts.get(cpu, 0) - was.get(label, 0)) for label, row in after.items())
    return sorted((each for each in counts if each[1] > 0), key=lambda each: -each[1])


def _pollers(seen: Seen, ran: Sequence[_Activity]) -> tuple[Poller, ...]:
    """Pick a container's pollers from the threads that ran on one of its exclusive CPUs.

    They are its pinned threads or, if none of those ran there, its busiest thread.
    """
    masks: dict[int, CpuSet] = {thread.id: thread.mask for thread in seen.threads}
    own = [each for each in ran if each.id in masks]
    exclusive = seen.promise.exclusive
    first_mask = exclusive if seen.promise.auto else None  # a thread has it without being pinned
    pinned = [each for each in own if first_mask != masks[each.id] <= exclusive]
    return tuple(
        Poller(each.id, each.gained.name, each.gained.waited_ns / 1e9, each.gained.preemptions)
        for each in pinned or own[:1]
    )


def _intruder(thread: _Activity, victim: Promise, owners: Mapping[int, str]) -> Source:
    process, owner = thread.process, owners.get(thread.id, "")
    kind: Kind = "host"
    if owner == victim.name:
        kind = "own"
    elif owner or process.in_pod:
        kind, owner = "pod", owner or process.pod_uid
    elif process.name and not process.is_user_program:
        kind = "kernel"
    name = f"{thread.gained.name} ({thread.id})"
    return Source(kind, name, seconds=thread.gained.ran_ns / 1e9, owner=owner)
