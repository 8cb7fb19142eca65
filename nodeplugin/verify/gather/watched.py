"""What `verify` and `top` have in common: whom to watch, and for how long."""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nodeplugin.cli import client, options
from nodeplugin.cli.output import container_name
from nodeplugin.cpuset import CpuSet
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.host.cgroups import Cgroups
from nodeplugin.host.interrupts import Interrupts
from nodeplugin.host.sysfs import read_online
from nodeplugin.placement.grant import Grant
from nodeplugin.store.run_dir import peek_grants
from nodeplugin.text import parse_duration, quote
from nodeplugin.verify.gather.listen import Listener
from nodeplugin.verify.gather.observe import observe
from nodeplugin.verify.noise import CpuNoise
from nodeplugin.verify.observed import Observation, Promise

MAX_SECONDS = 3600


@dataclass(frozen=True, slots=True)
class Ledger:
    promises: list[Promise]
    pools: dict[str, CpuSet]
    without_pool: list[str]  # the daemon's word on each such container
    silent: str | None = None  # why the daemon's records had to stand in for the daemon


def add_arguments(parser: argparse.ArgumentParser, shortest: float) -> None:
    parser.add_argument(
        "--interval",
        type=_interval(shortest),
        default=2.0,
        metavar="TIME",
        help="how long to watch the threads for (2s)",
    )
    options.add_paths(parser, "--run-dir", "--cgroup-root", "--sysfs", "--irq-dir")
    options.add_json(parser)


def _interval(shortest: float) -> Callable[[str], float]:
    def read(text: str) -> float:
        try:
            seconds = parse_duration(text if text[-1:].isalpha() else f"{text}s")
        except BadInputError:
            seconds = 0
        if not shortest <= seconds <= MAX_SECONDS:
            raise argparse.ArgumentTypeError(
                f"{quote(text)} must be a time from {shortest:g}s to 1h"
            )
        return seconds

    return read


def read_ledger(run_dir: Path) -> Ledger:
    try:
        status = client.call(run_dir, "status")
    except OperationError as error:
        if (grants := peek_grants(run_dir)) is None:
            raise
        promises = [_recorded(grant) for grant in grants if grant.bound]
        return Ledger(promises, {each.pool: each.shared for each in promises}, [], str(error))
    return Ledger(
        [_reported(entry) for entry in status["containers"] if entry["state"] != "assumed"],
        {pool["name"]: CpuSet.parse(pool["cpus"]) for pool in status["pools"]},
        [entry["message"] for entry in status["problems"] if entry["kind"] == "without_pool"],
    )


def look(args: argparse.Namespace, ledger: Ledger, others: bool) -> Observation:
    cgroups, online = Cgroups(args.cgroup_root), read_online(args.sysfs)
    if not online:
        raise BadInputError(f"no CPUs under --sysfs {quote(args.sysfs, 4096)}; check the path")
    placed = [promise for promise in ledger.promises if promise.cgroup]
    return observe(placed, cgroups, online, args.interval if placed or not others else 0, others)


def listen(
    args: argparse.Namespace, ledger: Ledger, others: bool
) -> tuple[Observation, list[CpuNoise]]:
    """As `look`, and over the same time the noise on each exclusive CPU."""
    with _keeping_off(CpuSet.union(promise.exclusive for promise in ledger.promises)):
        listener = Listener(ledger.promises, Interrupts(args.irq_dir))
        observation = look(args, ledger, others)
        return observation, listener.noise(observation.containers)


@contextmanager
def _keeping_off(cpus: CpuSet) -> Iterator[None]:
    """Or we would be the noise."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, before - set(cpus) or before)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def _reported(entry: dict[str, Any]) -> Promise:
    exclusive = CpuSet.parse(entry["exclusive"])
    return Promise(
        name=container_name(entry),
        id=entry["id"],
        pool=entry["pool"],
        exclusive=exclusive,
        shared=CpuSet.parse(entry["cpuset"]) - exclusive,
        cgroup=entry["cgroup"],
        budget=entry["budget"],
        guarded=entry["guardActive"],
        moving=entry["state"] == "moving",
        ours=entry["state"] != "cri-o",
        # An older daemon has none of these.
        pin=tuple(entry.get("pin", ())),
        avoid_interrupts=entry.get("avoidInterrupts", False),
        wake_latency=entry.get("wakeLatency"),
        governor=entry.get("governor") or "",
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
    )
