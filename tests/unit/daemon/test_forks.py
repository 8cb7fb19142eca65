"""What forks may cost the daemon. Pipes stand in for the kernel's events."""

import asyncio
import errno
import logging
import os

import pytest

from nodeplugin.daemon.enforcement.sweep import forks
from nodeplugin.daemon.enforcement.sweep.forks import MOST_CPUS, MOST_WAKES, Forks

POLLER, STRANGER, REFUSED_CPUS = 10, 11, (900, 901)


class Container:
    def __init__(self, *cpus):
        self.polled_cpus = cpus

    def has_process(self, process):
        return process == POLLER


@pytest.fixture
def opened(monkeypatch):
    """Return the open events, by CPU."""
    by_cpu = {}

    class Events:
        def __init__(self, cpu):
            if cpu in REFUSED_CPUS:
                raise OSError(errno.EPERM, "not permitted")
            self.cpu, self.file, self.parents = cpu, os.eventfd(0), set()
            by_cpu[cpu] = self

        async def fork(self, parent):
            """Say whether the daemon has woken for it."""
            self.parents.add(parent)
            os.eventfd_write(self.file, 1)
            for _ in range(3):
                await asyncio.sleep(0)
            return not self.parents

        def take_parents(self):
            parents, self.parents = self.parents, set()
            if parents:
                os.eventfd_read(self.file)
            return parents

        def fileno(self):
            return self.file

        def close(self):
            os.close(by_cpu.pop(self.cpu).file)

    monkeypatch.setattr(forks, "ForkEvents", Events)
    return by_cpu


async def told(watcher):
    """Return the containers that wait for a look."""
    containers = []
    while True:
        await asyncio.wait([task := asyncio.create_task(watcher.next())], timeout=0.01)
        if task.cancel():
            return containers
        containers.append(task.result()[0])


def test_a_container_gets_one_look_between_two_sweeps_however_often_it_forks(opened):
    async def scenario():
        watcher, (eager, other) = Forks(), (containers := [Container(1, 2), Container(3)])
        watcher.watch(containers)
        woke = [await opened[cpu].fork(POLLER) for cpu in (1, 1, 2, 3)]
        assert woke == [True, False, False, True]
        watcher.watch(containers)
        assert not await opened[1].fork(POLLER)  # its look is still to come
        assert await told(watcher) == [eager, other]
        watcher.watch(containers)
        assert await told(watcher) == []
        await opened[2].fork(POLLER)
        assert await told(watcher) == [eager]
        watcher.watch([])

    asyncio.run(scenario())


def test_other_programs_forks_cause_no_look_and_few_wakes(opened):
    async def scenario():
        watcher, app = Forks(), Container(1)
        watcher.watch([app])
        assert sum([await opened[1].fork(STRANGER) for _ in range(100)]) == MOST_WAKES
        assert await told(watcher) == []
        watcher.watch([app])
        await opened[1].fork(STRANGER)
        await opened[1].fork(POLLER)
        assert await told(watcher) == [app]
        watcher.watch([])

    asyncio.run(scenario())


def test_only_so_many_cpus_are_watched_and_each_only_while_it_has_a_poller(opened):
    async def scenario():
        watcher, large, late = Forks(), Container(*range(MOST_CPUS)), Container(500)
        watcher.watch([large, late])
        assert list(opened) == list(range(MOST_CPUS))
        watcher.watch([late])
        assert list(opened) == [500]
        watcher.watch([])
        assert opened == {}

    asyncio.run(scenario())


def test_a_refusal_is_logged_once_and_stops_nothing_else(opened, caplog):
    async def scenario():
        watcher, app = Forks(), Container(*REFUSED_CPUS, 1)
        watcher.watch([app])
        await opened[1].fork(POLLER)
        assert await told(watcher) == [app]
        watcher.watch([])

    with caplog.at_level(logging.INFO, forks.log.name):
        asyncio.run(scenario())
    assert caplog.messages == ["cannot watch for forks (not permitted); the sweep will find them"]
