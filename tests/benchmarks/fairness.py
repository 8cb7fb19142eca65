"""A crowded pool with and without fairness, on real threads in real cgroups. This needs root."""

import contextlib
import os
import signal
import statistics
import time
from pathlib import Path

from nodeplugin.host.cgroups import cap_of
from nodeplugin.host.thread_stats import read_schedstat
from testbed.shell import run
from testbed.supplies import debian
from tests.benchmarks.figures import Figure, cpu_percent
from tests.benchmarks.sweep import CONFIG, CONTAINERS, THREADS, SweptNode
from tests.standins.preludes import NO_POOL_METER
from tests.standins.rig import eventually

ROUNDS, ROUND_SECONDS = 6, 3
SETTLE_SECONDS = 15


class Tenant:
    def __init__(self, node, helpers, poller="none", cpus=1, budget=0):
        self.node, program = node, node.rig.root / "tenant"
        if not program.exists():
            debian.install("gcc", "libc6-dev")
            run(["gcc", "-O2", "-pthread", "-o", program, Path(__file__).with_name("tenant.c")])
        self.path = node.start_program(program, str(helpers), poller, cpus=cpus)
        self.process, container = node.workloads[self.path], node.container(self.path, budget)
        node.rig.runtime.create(container)
        node.rig.runtime.start(container)
        self.process.stdin.write(b"\n")

    def pool_seconds(self):
        threads = self.node.cgroups.threads_below(self.path)
        return (
            sum(read_schedstat(t).ran_ns for t in threads if os.sched_getaffinity(t) == {0}) / 1e9
        )

    def poller(self):
        """Return the poller's turns, and its longest stall in microseconds, since the last call."""
        self.process.stdin.write(b"\n")
        return tuple(map(int, self.process.stdout.readline().split()))

    def is_held(self):
        return bool(self.node.cgroups.has_quota(cap_of(self.path)))


def use(tenants, seconds):
    """Return the CPUs of the pool that each tenant uses over the next `seconds`."""
    began, before = time.monotonic(), [each.pool_seconds() for each in tenants]
    time.sleep(seconds)
    after, seconds = [each.pool_seconds() for each in tenants], time.monotonic() - began
    return [(last - first) / seconds for first, last in zip(before, after, strict=True)]


@contextlib.contextmanager
def crowded_pool(poller="alone", budgets=(0, 0)):
    """Yield a container with one busy thread on the pool, and a larger one with 16."""
    with contextlib.ExitStack() as stack:
        node = SweptNode(stack)
        small = Tenant(node, 1, budget=budgets[0])
        yield small, Tenant(node, 16, poller, cpus=4, budget=budgets[1])


def in_turns(small, large):
    """Return the poller's turns and stall, and both tenants' use, in fair and in unfair rounds."""
    rounds = {True: [], False: []}
    for fair in [False, True] * ROUNDS:
        large.node.rig.reload(CONFIG | {"fairness": fair})
        eventually(lambda fair=fair: large.is_held() == fair, 30)
        time.sleep(1)
        large.poller()
        used = use([small, large], ROUND_SECONDS)
        rounds[fair].append((*large.poller(), *used))
    return (list(zip(*rounds[fair], strict=True)) for fair in (True, False))


def shares():
    for name, budgets, share in (
        ("no budgets", (0, 0), 0.5),
        ("budgets 25 and 75", (25, 75), 0.25),
        ("budgets 75 and 25", (75, 25), 0.75),
        ("budget 75 and none", (75, 0), 0.75),
    ):
        with crowded_pool(budgets=budgets) as (small, large):
            time.sleep(SETTLE_SECONDS - ROUND_SECONDS)
            got, other = use([small, large], ROUND_SECONDS)
            name, detail = f"One thread beside 16, {name}", f"{got:.2f} beside {other:.2f}"
            yield Figure(name, 100 * got / share, "% of its share", detail, at_least=90)


def work_and_release():
    with crowded_pool() as (small, large):
        (turns, _, *fair), (free_turns, _, *unfair) = in_turns(small, large)
        ratios = [100 * a / b for a, b in zip(turns, free_turns, strict=True)]
        detail = f"rounds from {min(ratios):.0f} to {max(ratios):.0f}"
        yield Figure("The poller's rate", statistics.mean(ratios), "%", detail, at_least=99)
        detail = "with no fairness, {:.2f} beside {:.2f}".format(*map(statistics.mean, unfair))
        total = 100 * sum(map(sum, fair)) / sum(map(sum, unfair))
        yield Figure("The pool's total work", total, "%", detail, at_least=95)

        assert large.is_held()
        small.process.send_signal(signal.SIGSTOP)
        began = time.monotonic()
        try:
            eventually(lambda: not large.is_held(), 120)
        finally:
            seconds, [after] = time.monotonic() - began, use([large], ROUND_SECONDS)
            small.process.send_signal(signal.SIGCONT)
        yield Figure("Until it has the pool again", seconds, "s", f"{after:.2f} CPUs", at_most=30)


def stall():
    with crowded_pool("locking") as (small, large):
        fair, unfair = (statistics.median(each[1]) / 1000 for each in in_turns(small, large))
    detail = f"{fair:.0f} against {unfair:.0f} ms"
    yield Figure("Longest stall behind a helper's lock", fair / unfair, "x", detail, at_most=2)


def cost():
    """One container crowds another, and 1,000 sleeping threads are on the pool beside them."""
    used = []
    for prelude in ("", NO_POOL_METER):
        with contextlib.ExitStack() as stack:
            node = SweptNode(stack, prelude=prelude)
            for _ in range(CONTAINERS):
                node.start_workload(THREADS)
            with node.running(guard="true"):
                _, large = Tenant(node, 1), Tenant(node, 16, cpus=4)
                time.sleep(SETTLE_SECONDS)
                used.append(cpu_percent(node.rig.daemon.pid, 2 * SETTLE_SECONDS))
                assert large.is_held() == (not prelude)
    name, detail = "Measuring and fairness, with 1,000 threads", "{:.2f} against {:.2f}"
    yield Figure(name, used[0] - used[1], "% of a CPU", detail.format(*used), at_most=0.5)


def fairness():
    """Let 16 busy threads crowd one on a pool, with and without fairness."""
    for part in (shares, work_and_release, stall, cost):
        yield from part()
