"""The containers that `verify` and `top` watch, each with what it was promised."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

from nodeplugin.cpuset import CpuSet
from nodeplugin.errors import BadInputError
from nodeplugin.host.cgroups import Cgroups
from nodeplugin.host.interrupts import Interrupts
from nodeplugin.host.sysfs import read_online
from nodeplugin.host.threads import keeping_off
from nodeplugin.names import LOANS_FILE
from nodeplugin.placement.grant import Grant
from nodeplugin.status import ContainerReport, StatusReport
from nodeplugin.store.run_dir import peek_grants
from nodeplugin.text import quote
from nodeplugin.verify.gather.listen import Listener
from nodeplugin.verify.gather.observe import observe
from nodeplugin.verify.noise import CpuNoise
from nodeplugin.verify.observed import Observation, Promise


@dataclass(frozen=True, slots=True)
class Watched:
    promises: list[Promise]
    pools: dict[str, CpuSet]
    without_pool: list[str]  # the daemon's message for each container that lacks a pool
    silent: str | None = None  # why the daemon's records had to stand in for the daemon


def from_status(status: StatusReport) -> Watched:
    borrowed = {pool.name for pool in status.pools if pool.borrowed}
    started = (entry for entry in status.containers if entry.state != "assumed")
    return Watched(
        [replace(_reported(entry), borrows=entry.pool in borrowed) for entry in started],
        {pool.name: CpuSet.parse(pool.cpus) for pool in status.pools},
        [entry.message for entry in status.problems if entry.kind == "without_pool"],
    )


def from_records(run_dir: Path, why_silent: str) -> Watched | None:
    """Read the records of a daemon that gives no answer. None if no daemon has run here."""
    if (grants := peek_grants(run_dir)) is None:
        return None
    borrows = (run_dir / LOANS_FILE).exists()
    promises = [replace(_recorded(grant), borrows=borrows) for grant in grants if grant.bound]
    return Watched(promises, {each.pool: each.shared for each in promises}, [], why_silent)


@dataclass(frozen=True, slots=True)
class Watcher:
    cgroup_root: Path
    sysfs: Path
    irq_dir: Path
    seconds: float

    def look(self, watched: Watched, others: bool) -> Observation:
        """Watch the containers' threads, and with `others` those of the rest of the node too."""
        cgroups, online = Cgroups(self.cgroup_root), read_online(self.sysfs)
        if not online:
            raise BadInputError(f"no CPUs under --sysfs {quote(self.sysfs, 4096)}; check the path")
        placed = [promise for promise in watched.promises if promise.cgroup]
        return observe(placed, cgroups, online, self.seconds if placed or not others else 0, others)

    def listen(self, watched: Watched, others: bool) -> tuple[Observation, list[CpuNoise]]:
        """Do as `look` does, and count the noise on each exclusive CPU over the same time."""
        with keeping_off(CpuSet.union(promise.exclusive for promise in watched.promises)):
            listener = Listener(watched.promises, Interrupts(self.irq_dir))
            observation = self.look(watched, others)
            return observation, listener.noise(observation.containers)


def _reported(entry: ContainerReport) -> Promise:
    exclusive = CpuSet.parse(entry.exclusive)
    return Promise(
        name=entry.name,
        id=entry.id,
        pool=entry.pool,
        exclusive=exclusive,
        shared=CpuSet.parse(entry.cpuset) - exclusive,
        cgroup=entry.cgroup,
        budget=entry.budget,
        guarded=entry.guard_active,
        moving=entry.state == "moving",
        ours=entry.state != "cri-o",
        pin=tuple(entry.pin),
        avoid_interrupts=entry.avoid_interrupts,
        wake_latency=entry.wake_latency,
        governor=entry.governor or "",
        auto=entry.threads == "auto",
    )


def _recorded(grant: Grant) -> Promise:
    wishes = grant.request.wishes
    return Promise(
        name=grant.request.name,
        id=grant.id,
        pool=grant.pool,
        exclusive=grant.request.exclusive,
        shared=grant.pool_cpus,
        cgroup=grant.site.cgroup,
        budget=grant.request.budget,
        guarded=grant.guard_is_due(time.monotonic()),
        moving=grant.leaving is not None,
        pin=wishes.pin,
        avoid_interrupts=wishes.avoid_interrupts,
        wake_latency=wishes.wake_latency,
        governor=wishes.governor,
        auto=grant.request.auto,
    )
