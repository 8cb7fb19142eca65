"""Watches the pollers' CPUs for forks, so that a child need not wait for the next sweep."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterable

from nodeplugin.daemon.enforcement.sweep.container import SweptContainer
from nodeplugin.host import threads
from nodeplugin.host.fork_events import ForkEvents

log = logging.getLogger(__name__)

MOST_CPUS = 128  # these take a quarter of the usual limit on open files
MOST_WAKES = 4  # for each CPU between two sweeps, as new threads and other programs wake us too


class Forks:
    """Each container is told of once between two sweeps, however often it forks."""

    def __init__(self) -> None:
        self._events: dict[int, ForkEvents | None] = {}  # by CPU; None was refused
        self._listening: dict[int, SweptContainer] = {}
        self._wakes = Counter[int]()
        self._forked: asyncio.Queue[tuple[SweptContainer, float]] = asyncio.Queue()
        self._queued: set[SweptContainer] = set()
        self._has_warned = False

    async def next(self) -> tuple[SweptContainer, float]:
        """Wait for a container to fork, and return it with the time at which it did."""
        container, at = await self._forked.get()
        self._queued.discard(container)
        return container, at

    def watch(self, containers: Iterable[SweptContainer]) -> None:
        """Listen on the CPUs of these containers' pollers, and on no others."""
        wanted = {cpu: each for each in containers for cpu in each.polled_cpus}
        self._wakes.clear()
        for cpu in self._events.keys() - wanted.keys():
            self._stop_listening(cpu)
            if events := self._events.pop(cpu):
                events.close()
        for cpu, container in wanted.items():
            if cpu not in self._events and len(self._events) < MOST_CPUS:
                self._events[cpu] = self._open(cpu)
            if (events := self._events.get(cpu)) and container not in self._queued:
                if cpu not in self._listening:
                    events.take_parents()  # the sweep has seen their children
                    asyncio.get_running_loop().add_reader(events, self._hear, cpu, events)
                self._listening[cpu] = container

    def _open(self, cpu: int) -> ForkEvents | None:
        try:
            return ForkEvents(cpu)
        except OSError as error:
            if not self._has_warned:
                log.info("cannot watch for forks (%s); the sweep will find them", error.strerror)
            self._has_warned = True
            return None

    def _hear(self, cpu: int, events: ForkEvents) -> None:
        container = self._listening[cpu]
        self._wakes[cpu] += 1
        if any(map(container.has_process, events.take_parents())):
            for each in [each for each, its in self._listening.items() if its is container]:
                self._stop_listening(each)
            self._queued.add(container)
            self._forked.put_nowait((container, threads.clock()))
        elif self._wakes[cpu] >= MOST_WAKES:
            self._stop_listening(cpu)

    def _stop_listening(self, cpu: int) -> None:
        if self._listening.pop(cpu, None) and (events := self._events[cpu]):
            asyncio.get_running_loop().remove_reader(events)
