"""Looks at threads and cgroups twice, a short time apart, for `verify` and `top`."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import psutil

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.host import procfs, thread_stats, threads
from nodeplugin.host.cgroups import Cgroups, cap_of
from nodeplugin.host.cpu_stats import read_quota, throttled_periods
from nodeplugin.verify.observed import Cap, Observation, Promise, Seen, Thread


class _Reading(NamedTuple):
    at: float
    name: str
    mask: CpuSet
    last_cpu: int
    runnable: bool
    cpu_seconds: float
    times: thread_stats.Schedstat | None
    sleeps: int
    preemptions: int
    real_time: bool
    in_pod: bool
    is_main: bool
    started: float


class _Group(NamedTuple):
    members: frozenset[int]
    capped: frozenset[int]
    throttled: Mapping[str, int]


class _Snapshot(NamedTuple):
    at: float
    groups: list[_Group]
    readings: dict[int, _Reading]
    cpu_times: list[tuple[float, float]]  # idle and total, for each online CPU


def observe(
    promises: Sequence[Promise], cgroups: Cgroups, online: CpuSet, seconds: float, others: bool
) -> Observation:
    """Watch the containers' threads for `seconds`. Containers that have ended are left out.

    With `others`, also watch the threads of other programs that can reach the containers' CPUs.
    """
    watched = CpuSet.union(promise.cpuset for promise in promises if others)
    before = _snapshot(promises, cgroups, watched)
    time.sleep(seconds)
    after = _snapshot(promises, cgroups, watched)
    found = {
        tid: _thread(tid, before.readings.get(tid), reading, after.at - before.at)
        for tid, reading in sorted(after.readings.items())
    }
    containers = []
    for promise, first, last in zip(promises, before.groups, after.groups, strict=True):
        if not last.members:
            continue
        leaf = cgroups.leaf(promise.cgroup)
        limited = filter(cgroups.has_quota, last.throttled)
        stalls = {path: n - first.throttled.get(path, n) for path, n in last.throttled.items()}
        quota = read_quota(cgroups, cap_of(leaf))
        throughout, ever = first.capped & last.capped, first.capped | last.capped
        containers.append(
            Seen(
                promise,
                cpuset=cgroups.effective_cpuset(leaf, on_v1=True),
                threads=tuple(found.pop(tid) for tid in sorted(last.members) if tid in found),
                quota_files=tuple(map(cgroups.quota_file, limited)),
                throttled={path: periods for path, periods in stalls.items() if periods > 0},
                cap=Cap(quota.percent, throughout, ever, quota.is_hold),
            )
        )
    busy = {
        cpu: 1 - (idle - idle_before) / (total - total_before)
        for cpu, (idle_before, total_before), (idle, total) in zip(
            online, before.cpu_times, after.cpu_times, strict=False
        )
        if total > total_before
    }
    return Observation(after.at - before.at, online, tuple(containers), tuple(found.values()), busy)


def _snapshot(promises: Sequence[Promise], cgroups: Cgroups, watched: CpuSet) -> _Snapshot:
    at = time.monotonic()
    groups = [_group(cgroups, promise.cgroup) for promise in promises]
    members = {tid for group in groups for tid in group.members}
    everyone = procfs.processes(procfs.PROCFS) if watched else ()
    readings: dict[int, _Reading] = {}
    for tid in sorted(members):
        if tid not in readings:  # a thread is read with the rest of its process
            readings |= _read_process(tid, members, NO_CPUS)
    for process in everyone:
        if process.pid not in readings and process.pid != os.getpid() and process.is_user_program:
            readings |= _read_process(process.pid, members, watched)
    times = [
        (cpu.idle + cpu.iowait, sum(cpu) - cpu.guest - cpu.guest_nice)
        for cpu in psutil.cpu_times(percpu=True)
    ]
    return _Snapshot(at, groups, readings, times)


def _group(cgroups: Cgroups, path: str) -> _Group:
    leaf = cgroups.leaf(path)
    lineage = (leaf, *map(str, PurePosixPath(leaf).parents[:-1]))
    return _Group(
        frozenset(cgroups.threads_below(path)),
        frozenset(cgroups.threads_below(cap_of(leaf))),
        {each: throttled_periods(cgroups, each) for each in lineage},
    )


def _read_process(pid: int, members: set[int], watched: CpuSet) -> Iterator[tuple[int, _Reading]]:
    """Read each thread of the process that is in `members`, or that can reach a watched CPU."""
    in_pod = procfs.Process(procfs.PROCFS / str(pid)).in_pod
    for tid in thread_stats.thread_ids(pid):
        mask = CpuSet.of(threads.affinity(tid))
        if not mask or not (tid in members or mask & watched):
            continue
        stat, switches = thread_stats.read_stat(tid), thread_stats.read_status(tid)
        if stat and switches:
            reading = _Reading(
                at=time.monotonic(),
                name=stat.name.strip(" \n"),
                mask=mask,
                last_cpu=stat.last_cpu,
                runnable=stat.runnable,
                cpu_seconds=stat.cpu_seconds,
                times=thread_stats.read_schedstat(tid) if tid in members else None,
                sleeps=switches.sleeps,
                preemptions=switches.preemptions,
                real_time=threads.is_real_time(tid),
                in_pod=in_pod,
                is_main=pid == tid,
                started=stat.started,
            )
            yield tid, reading


def _thread(tid: int, before: _Reading | None, now: _Reading, seconds: float) -> Thread:
    used, ran, never_slept = now.cpu_seconds, True, False
    if before:
        used, seconds = max(now.cpu_seconds - before.cpu_seconds, 0), now.at - before.at
        ran = used > 0 or (now.sleeps, now.preemptions) != (before.sleeps, before.preemptions)
        # A poller is told by its sleeps. Its share of CPU time would halve beside a second poller.
        never_slept = used > 0 and before.runnable and now.runnable and now.sleeps == before.sleeps
    earlier = before.times.waited_ns if before and before.times else 0
    return Thread(
        id=tid,
        name=now.name,
        mask=now.mask,
        last_cpu=now.last_cpu,
        busy=min(used / seconds, 1.0),
        waiting=min(max(now.times.waited_ns - earlier, 0) / 1e9 / seconds, 1)
        if now.times
        else None,
        ran=ran,
        never_slept=never_slept,
        real_time=now.real_time,
        in_pod=now.in_pod,
        is_main=now.is_main,
        started=now.started,
        settled=before is not None and before.mask == now.mask,
    )
