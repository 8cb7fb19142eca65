"""The rules that `verify` holds each container to. A finding that is an error is a violation."""

import math
from collections.abc import Iterable, Iterator

from nodeplugin import names
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.finding import Finding
from nodeplugin.placement.threads import pinning
from nodeplugin.placement.threads.model import DISPLACED, Why
from nodeplugin.placement.threads.names import matcher
from nodeplugin.text import plural, some
from nodeplugin.verify.observed import Observation, Promise, Seen, Thread

_REPAIR = "the daemon repairs this while it runs; if it does not, see nodeplugin doctor"


def judge(observation: Observation) -> list[Finding]:
    findings: list[Finding] = []
    for seen in observation.containers:
        findings += _cpuset(seen, observation.online)
        findings += _quota(seen)
        findings += _masks(seen)
        findings += _pins(seen)
        findings += _budget(seen)
        findings += _pool_manners(seen)
        findings += _foreigners(seen, observation)
    findings += _others_on_pools(observation)
    return sorted(findings, key=lambda finding: finding.severity != "error")


def without_pool(message: str) -> Finding:
    fix = "clear the cause, and the daemon gives it a pool; or delete the pod"
    return Finding("without-pool", "error", message, fix)


def untuned(promise: Promise, lapses: Iterable[str]) -> Iterator[Finding]:
    if found := some(lapses):
        fix = "the daemon repairs this within 5 s; if it does not, nodeplugin status says why"
        yield Finding("knob-not-in-force", "error", f"{promise.name}: {found}", fix)


def unseen(promises: Iterable[Promise], known_to_run: bool) -> Finding:
    """Report containers in whose cgroups no thread was found.

    This is only a warning while the daemon is down, as its records then outlast their containers.
    """
    return Finding(
        "container-not-found",
        "error" if known_to_run else "warning",
        f"found no thread in the cgroup of {some(promise.name for promise in promises)}",
        "unless it has just ended, give --cgroup-root, or run this on the node itself",
    )


def _threads(threads: Iterable[Thread]) -> str:
    listed = list(threads)
    return f"{'thread' if len(listed) == 1 else 'threads'} {some(listed)}"


def _cpuset(seen: Seen, online: CpuSet) -> Iterator[Finding]:
    promise = seen.promise
    wanted = promise.cpuset & online
    if promise.moving and seen.cpuset and promise.exclusive & online <= seen.cpuset <= wanted:
        return
    if seen.cpuset != wanted:
        found = "cannot be read" if seen.cpuset is None else f"is {seen.cpuset}"
        yield Finding(
            "cpuset",
            "error",
            f"{promise.name}: its cpuset {found}, but it was promised exclusive CPU "
            f"{promise.exclusive} and shared CPU {promise.shared}",
            _REPAIR,
        )


def _quota(seen: Seen) -> Iterator[Finding]:
    name = seen.promise.name
    # CRI-O sets a quota that covers the pool as well.
    if seen.quota_files and seen.promise.ours:
        message = f"{name}: a CPU quota in {some(seen.quota_files)} can stall its exclusive CPUs"
        yield Finding("quota", "error", message, _REPAIR)
    for cgroup, periods in seen.throttled.items():
        message = f"{name}: {cgroup} was throttled in {plural(periods, 'period')}"
        yield Finding("throttled", "error", message, f"its quota must go; {_REPAIR}")


def _masks(seen: Seen) -> Iterator[Finding]:
    promise = seen.promise
    if promise.guarded:
        movable = (thread for thread in seen.threads if thread.settled and not thread.real_time)
        if loose := [thread for thread in movable if promise.cpuset <= thread.mask]:
            message = f"{promise.name}: guard is on, but {_threads(loose)} can use exclusive CPUs"
            yield Finding("unguarded-thread", "error", message, _REPAIR)
    if seen.threads and seen.cpuset:
        reached = CpuSet.union(thread.mask for thread in seen.threads)
        if idle := promise.exclusive & seen.cpuset - reached:
            yield Finding(
                "exclusive-unreached",
                "warning",
                f"{promise.name}: no thread's mask has exclusive CPU {idle}",
                f"the guard keeps unpinned threads on the pool; name one in {names.PREFIX}pin, or "
                "request fewer CPUs"
                if promise.guarded
                else "pin a thread there, or request fewer CPUs"
                if promise.auto
                else "pin a thread there; an old runc or crun hands down the runtime's own mask",
            )


def _pins(seen: Seen) -> Iterator[Finding]:
    promise = seen.promise
    if not (promise.pin and seen.threads):
        return
    matches, exclusive = matcher(promise.pin), promise.exclusive & (seen.cpuset or NO_CPUS)
    named = {thread.id: thread.name for thread in seen.threads}
    matching = {
        t.id for t in seen.threads if matches(t.name) and pinning.is_meant(t.why, t.is_main)
    }
    masks = {thread.id: set(thread.mask) for thread in seen.threads}
    due = pinning.assign(matching, masks, exclusive, ())
    if late := [thread for thread in seen.threads if thread.id in due and thread.settled]:
        message = f"{promise.name}: pin matches {_threads(late)}, with no exclusive CPU so far"
        yield Finding("unpinned-thread", "error", message, _REPAIR)
    for code, message, fix in pinning.shortfalls(promise.pin, matching, named, masks, exclusive):
        yield Finding(code, "warning", f"{promise.name}: {message}", fix)


def _budget(seen: Seen) -> Iterator[Finding]:
    promise, cap = seen.promise, seen.cap
    is_held = cap.is_hold and (cap.percent or 0) <= (promise.budget or math.inf)
    if not (promise.budget or is_held):
        return
    if cap.percent != promise.budget and not is_held:
        found = "no cap" if cap.percent is None else f"a cap of {cap.percent}%"
        message = f"{promise.name}: it has {found} for its budget of {promise.budget}%"
        yield Finding("budget-cap", "error", message, _REPAIR)
        return
    threads = [thread for thread in seen.threads if thread.settled and not thread.real_time]
    if held := [t for t in threads if t.mask <= promise.exclusive and t.id in cap.throughout]:
        message = f"{promise.name}: its cap holds back {_threads(held)}, pinned to exclusive CPUs"
        yield Finding("exclusive-thread-capped", "error", message, _REPAIR)
    free = [t for t in threads if t.mask - promise.exclusive and t.id not in cap.ever]
    if free and promise.budget:
        message = f"{promise.name}: {_threads(free)} can use the pool outside the budget"
        yield Finding("thread-outside-budget", "error", message, _REPAIR)


def _pool_manners(seen: Seen) -> Iterator[Finding]:
    promise = seen.promise
    where = f"pool {promise.pool}"
    if urgent := [t for t in seen.threads if t.real_time and t.mask & promise.shared]:
        yield Finding(
            "real-time-on-pool",
            "error",
            f"{promise.name}: real-time {_threads(urgent)} can starve the other users of {where}",
            "pin it inside $EXCLUSIVE_CPUS, or give it the normal scheduling class",
        )
    # A busy child or exec that gave way to a poller is where it should be.
    stayers = (thread for thread in seen.threads if thread.why not in {*DISPLACED, Why.INHERITED})
    if pollers := [t for t in stayers if t.never_slept and t.last_cpu in promise.shared]:
        capped = all(thread.id in seen.cap.throughout for thread in pollers)
        yield Finding(
            "poller-on-pool",
            "warning" if capped else "error",
            f"{promise.name}: {_threads(pollers)} ran on {where} and never slept",
            "pin it inside $EXCLUSIVE_CPUS"
            + ("" if capped else ", or cap it with nodeplugin.io/shared-cpu-percent"),
        )


def _foreigners(seen: Seen, observation: Observation) -> Iterator[Finding]:
    promise = seen.promise
    neighbours = (t for other in observation.containers if other is not seen for t in other.threads)
    near = [t for t in (*neighbours, *observation.others) if t.mask & promise.exclusive]

    def trespasses(thread: Thread) -> bool:
        # No one confines a pod's pause process, but it never runs.
        may_be_pause = thread.name == "pause" or observation.online <= thread.mask
        active = thread.in_pod and (thread.ran or not may_be_pause)
        return active or thread.mask <= promise.exclusive

    if intruders := [thread for thread in near if trespasses(thread)]:
        cpus = CpuSet.union(thread.mask for thread in intruders) & promise.exclusive
        yield Finding(
            "foreign-thread",
            "error",
            f"{promise.name}: foreign {_threads(intruders)} can run on exclusive CPU {cpus}",
            "the kubelet narrows other pods within 10 s; if this lasts, find what pinned it there",
        )
    visitors = [t for t in near if t.ran and t.last_cpu in promise.exclusive and not trespasses(t)]
    if visitors:
        yield Finding(
            "host-thread-on-exclusive",
            "warning",
            f"{promise.name}: the host's {some(thread.name for thread in visitors)} ran on "
            f"exclusive CPU {CpuSet.of(thread.last_cpu for thread in visitors)}",
            "keep host daemons on the system CPUs, as nodeplugin doctor shows",
        )


def _others_on_pools(observation: Observation) -> Iterator[Finding]:
    promises = (seen.promise for seen in observation.containers)
    pools = CpuSet.union(promise.shared for promise in promises if not promise.borrows)
    if hogs := [
        thread
        for thread in observation.others
        if thread.last_cpu in pools and (thread.never_slept or (thread.real_time and thread.ran))
    ]:
        yield Finding(
            "foreign-load-on-pool",
            "warning",
            f"foreign {_threads(hogs)} polled or ran real-time on pool CPU "
            f"{CpuSet.of(thread.last_cpu for thread in hogs)}",
            "keep ordinary pods and host daemons off the pools, as nodeplugin doctor shows",
        )
