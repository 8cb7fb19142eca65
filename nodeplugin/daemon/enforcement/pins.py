"""Gives each thread whose name matches an exclusive CPU of its own."""

import time
from collections.abc import Mapping, Set

from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import Problems, of_container
from nodeplugin.host import threads
from nodeplugin.placement import pinning
from nodeplugin.placement.grant import Grant

# A thread names itself as it starts. Reading every name in every sweep would double its cost.
YOUNG_SWEEPS = 3
REREAD_SWEEPS = 16
PATIENCE_SECONDS = 10.0  # for a program to start its threads


class _Known:
    def __init__(self) -> None:
        self.sweeps = 0
        self.threads: set[int] = set()
        self.young: dict[int, int] = {}  # each with the sweep that found it
        self.matching: dict[int, str] = {}


class Pins:
    def __init__(self, pools: Pools, problems: Problems) -> None:
        self._pools, self._problems = pools, problems
        self._known: dict[str, _Known] = {}

    def keep_only(self, container_ids: Set[str]) -> None:
        self._known = {key: self._known[key] for key in self._known.keys() & container_ids}

    def to_read(self, grant: Grant, listed: Set[int]) -> list[int]:
        """Begin a sweep of one container, and return the threads whose names are to be read."""
        known = self._known.setdefault(grant.id, _Known())
        known.sweeps += 1
        if listed != known.threads:
            known.young |= dict.fromkeys(listed - known.threads, known.sweeps)
            known.threads = set(listed)
            known.matching = {t: name for t, name in known.matching.items() if t in listed}
        known.young = {t: at for t, at in known.young.items() if known.sweeps - at < YOUNG_SWEEPS}
        return list(known.young if known.sweeps % REREAD_SWEEPS else listed)

    def read(self, grant: Grant, thread: int) -> None:
        known, name = self._known[grant.id], threads.name(thread)
        if name and thread in known.threads and pinning.matcher(grant.request.wishes.pin)(name):
            known.matching[thread] = name
        else:
            known.matching.pop(thread, None)

    def due(self, grant: Grant, masks: Mapping[int, Set[int]]) -> dict[int, int]:
        """Return the CPU for each thread that is to get one, and report what cannot be had."""
        request, machine = grant.request, self._pools.configured.machine
        exclusive = request.exclusive & self._pools.online
        matching = {t: name for t, name in self._known[grant.id].matching.items() if masks.get(t)}
        alive = {thread: mask for thread, mask in masks.items() if mask}
        pins = pinning.assign(matching, alive, exclusive, machine.cores)
        is_early = time.monotonic() - (grant.started_at or 0) < PATIENCE_SECONDS
        found = pinning.shortfalls(request.wishes.pin, matching, alive, exclusive)
        said = [f"{what}; {fix}" for _, what, fix in found if alive and (matching or not is_early)]
        message = f"{request.name}: {'. '.join(said)}" if said else None
        self._problems.set("pin", message, of_container(grant.id))
        return pins
