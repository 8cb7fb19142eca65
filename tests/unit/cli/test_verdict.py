"""What `verify` and `top` print, for an observation that the test makes up."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from nodeplugin.cli import watch
from nodeplugin.verify.noise import CPU_INTERRUPTS, CpuNoise, Poller, Source
from nodeplugin.verify.observed import Observation, Promise, Seen, Thread
from tests.machines import cpus

POOL = cpus("1")
USUAL = (*(Source("cpu-irq", name, 40) for name in CPU_INTERRUPTS), Source("softirq", "RCU", 9))


def container(cpu, **asks):
    own = cpus(str(cpu))
    promise = Promise(f"ran/du-{cpu}/l1", f"c{cpu}", "default", own, POOL, f"/c{cpu}", **asks)
    return Seen(promise, own | POOL, (Thread(cpu, "poller", own, cpu),))


def noise(seen):
    return CpuNoise(
        seen.promise, seen.promise.exclusive.first, 2, (Poller(1, "poller", 0, 0),), USUAL
    )


@pytest.fixture
def printed(cli, monkeypatch):
    def run(containers, heard, *argv):
        promises = [seen.promise for seen in containers]
        whom = SimpleNamespace(promises=promises, without_pool=(), silent=None, pools={"a": POOL})
        seen = Observation(2, cpus("0-255"), tuple(containers), ())
        watcher = SimpleNamespace(listen=lambda *_, **__: (seen, heard), look=lambda *_, **__: seen)
        monkeypatch.setattr(watch, "whom", lambda _: whom)
        monkeypatch.setattr(watch, "watcher", lambda _: watcher)
        return cli(*argv)[1]

    return run


@pytest.mark.parametrize("count", [1, 15, 200])
def test_the_verdict_on_a_healthy_node_fits_a_screen(printed, count):
    containers = [container(cpu) for cpu in range(2, 2 + count)]
    lines = printed(containers, [*map(noise, containers)], "verify").splitlines()
    assert len(lines) <= 22
    assert lines[-1].endswith(": 0 violations, 0 warnings.")
    assert ("and 185 more, which --threads lists" in lines) == (count == 200)


def test_noise_is_shown_on_request_or_where_it_gives_a_warning(printed):
    calm, loud = containers = [container(cpu, pin=("poller",)) for cpu in (2, 3)]
    heard = [noise(calm), replace(noise(loud), sources=(Source("movable-irq", "eth0", 7),))]
    out = printed(containers, heard, "verify")
    assert ("CPU 2 of" in out, "CPU 3 of" in out, "noisy-cpu" in out) == (False, True, True)
    assert "interrupt LOC: 40 times" in printed(containers, heard, "verify", "--noise")


def test_one_pod_is_judged_among_its_neighbours_and_reported_alone(printed):
    own, neighbour = container(2), container(20)
    stray = Thread(7, "stray", cpus("2"), 2)
    neighbour = replace(neighbour, threads=(stray,), quota_files=("cpu.max",))
    out = printed([own, neighbour], [], "verify", "--threads", "--pod=ran/du-2")
    assert ("foreign thread stray (7)" in out, "du-20" in out) == (True, False)
    assert out.endswith("Checked 1 thread in 1 container: 1 violation, 0 warnings.\n")


def test_top_says_that_there_is_no_container(printed):
    out = printed([], [], "top")
    assert ("No container has a pool." in out, "Busiest" in out) == (True, False)
