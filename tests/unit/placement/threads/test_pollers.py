"""Which threads are pollers, and who leaves their CPUs."""

import pytest

from nodeplugin.placement.threads import harm
from nodeplugin.placement.threads.activity import Activity, Sample
from nodeplugin.placement.threads.model import (
    POOL,
    Cpus,
    Given,
    KnownProcess,
    KnownThread,
    Wanted,
    Why,
)
from nodeplugin.placement.threads.pollers import PollerRule, is_poller

NOW = 1000.0
# Each is a window's share of running, its share of waiting, and its sleeps in a second.
POLLS, IDLES, WORKS, STARVES = (1, 0, 0), (0.01, 0, 20), (0.3, 0, 10), (0.05, 0.8, 4)


def after(*windows, runnable=False):
    activity, sample = Activity(), Sample(0, 0, 0, 0, runnable)
    activity.add(sample)
    for ran, waited, sleeps in windows:
        at, so_far, waits, slept, _ = sample
        sample = Sample(at + 2, so_far + 2 * ran, waits + 2 * waited, slept + 2 * sleeps, runnable)
        activity.add(sample)
    return activity


@pytest.mark.parametrize(
    ("windows", "polling", "quiet"),
    [
        ([POLLS], False, False),
        ([POLLS, POLLS], True, False),
        ([(0.45, 0.5, 2)] * 2, True, False),
        ([(1, 0, 3)] * 5, False, False),
        ([POLLS, POLLS, (0.6, 0, 500)], True, False),
        ([POLLS, POLLS, WORKS], False, False),
        ([IDLES] * 2, False, False),
        ([IDLES] * 3, False, True),
        ([IDLES, IDLES, WORKS, IDLES], False, False),
        ([STARVES] * 3, False, False),
    ],
)
def test_a_thread_is_judged_by_its_last_windows(windows, polling, quiet):
    activity = after(*windows)
    assert (activity.polling, activity.is_quiet) == (polling, quiet)


def test_a_thread_that_never_slept_polls_though_its_times_lag_on_a_cpu_with_no_tick():
    assert after((0.5, 0, 0), (0.5, 0, 0), runnable=True).polling


def test_a_long_gap_between_samples_proves_no_quiet():
    activity = after(IDLES, IDLES, IDLES)
    activity.add(activity.last._replace(at=3600))
    assert not activity.is_quiet


class Container:
    """A container whose pool is CPUs 0-1. Its command is process 1."""

    def __init__(self, *exclusive):
        self.cpus, self.threads = Cpus(frozenset(exclusive), frozenset({0, 1})), []
        self.processes = {1: KnownProcess(parent=0, started=1)}

    def process(self, parent, age=100, **facts):
        self.processes[pid := len(self.processes) + 1] = KnownProcess(parent, NOW - age, **facts)
        return pid

    def thread(self, does=IDLES, mask=None, process=1, **facts):
        mask, number = frozenset(mask or self.cpus.exclusive), 100 + len(self.threads)
        self.threads.append(
            KnownThread(number, process, 1, "t", mask, activity=after(*[does] * 3), **facts)
        )
        return self.threads[-1]

    def wanted(self, thread):
        pollers = [t for t in self.threads if is_poller(t, self.processes[t.process], self.cpus)]
        return PollerRule(pollers, self.processes, self.cpus, NOW).wanted(thread)


def to(why, *cpus):
    return Wanted(frozenset(cpus), why)


def moved(why, own, *cpus):
    return {"mask": cpus or {0, 1}, "given": Given(why, frozenset(own), frozenset(cpus))}


def test_quiet_threads_go_to_other_exclusive_cpus_and_to_the_pool_only_if_none_is_left():
    app = Container(4, 5, 6)
    poller, roaming, beside, apart = (
        app.thread(POLLS, {4}),
        app.thread(),
        app.thread(mask={4}),
        app.thread(mask={5}),
    )
    assert [app.wanted(t) for t in (poller, apart)] == [None, None]
    assert [app.wanted(t) for t in (roaming, beside)] == [to(Why.QUIET, 5, 6)] * 2
    for cpu in (5, 6):
        app.thread(POLLS, {cpu})
    assert app.wanted(roaming) == Wanted(POOL, Why.QUIET)


def test_busy_real_time_held_and_pool_threads_stay():
    app = Container(4)
    app.thread(POLLS)
    for thread in (
        app.thread(WORKS),
        app.thread(STARVES),
        app.thread(real_time=True),
        app.thread(held_until=NOW + 1),
        app.thread(mask={0}),
        app.thread(mask={0, 4}),
    ):
        assert app.wanted(thread) is None


@pytest.mark.parametrize("language", ["is_go", "is_java"])
def test_an_unbound_busy_thread_and_go_and_java_are_no_pollers(language):
    app = Container(4, 5)
    app.thread(POLLS)
    assert app.wanted(app.thread()) is None
    app.thread(POLLS, {4})
    setattr(app.processes[1], language, True)
    assert app.wanted(app.thread()) is None


def test_descendants_leave_once_they_have_started_and_ancestors_and_siblings_stay():
    app = Container(4)
    app.thread(POLLS, process=(server := app.process(1)))
    child = app.process(server)
    for process, wanted in (
        (1, None),
        (app.process(1), None),
        (child, to(Why.DESCENDANT)),
        (app.process(child), to(Why.DESCENDANT)),
        (app.process(server, age=0.5), None),
        (app.process(server, age=0.5, forked=True), to(Why.DESCENDANT)),
    ):
        assert app.wanted(app.thread(POLLS if wanted else IDLES, process=process)) == wanted


def test_a_busy_child_on_the_other_cpu_sends_nobody_further():
    app = Container(4, 5)
    app.thread(POLLS, {4})
    child = app.thread(POLLS, process=app.process(1), **moved(Why.DESCENDANT, {4}, 5))
    assert (app.wanted(child), app.wanted(app.thread())) == (
        to(Why.DESCENDANT, 5),
        to(Why.QUIET, 5),
    )


def test_an_exec_gives_way_to_a_poller_that_is_not_its_own():
    app = Container(4, 5)
    probe = app.thread(mask={0, 1, 4, 5}, process=app.process(0))
    assert app.wanted(probe) == to(Why.START, 4, 5)
    busy_exec = app.thread(POLLS, {4}, app.process(0))
    assert (app.wanted(probe), app.wanted(busy_exec)) == (to(Why.EXEC), None)
    app.thread(POLLS, {4})
    assert app.wanted(busy_exec) == to(Why.EXEC)
    assert app.wanted(app.thread(mask={5}, process=app.process(0))) is None


def test_a_thread_comes_back_when_it_gets_busy_or_the_poller_stops():
    app = Container(4)
    poller = app.thread(POLLS)
    idle, busy = (app.thread(does, **moved(Why.QUIET, {4})) for does in (IDLES, WORKS))
    assert (app.wanted(idle), app.wanted(busy)) == (to(Why.QUIET), to(Why.RETURNED, 4))
    poller.real_time = True  # beside which it would starve
    assert app.wanted(busy) == to(Why.QUIET)
    poller.activity = after(IDLES)
    assert app.wanted(idle) == to(Why.RETURNED, 4)


def test_a_moved_thread_that_polls_on_its_one_cpu_is_not_unpinned():
    app = Container(4, 5)
    app.thread(POLLS, {4})
    assert app.wanted(app.thread(POLLS, **moved(Why.QUIET, {4, 5}, 5))) is None


def test_a_long_line_of_processes_needs_no_recursion():
    app, last = Container(4), 1
    app.thread(POLLS)
    for _ in range(10_000):
        last = app.process(last)
    assert app.wanted(app.thread(process=last)) == to(Why.DESCENDANT)


@pytest.mark.parametrize(
    ("exclusive", "working", "unexplained", "idle"),
    [
        ({4}, [], 0, True),
        ({4}, [{4}], 0, False),
        ({4}, [], 0.6, False),  # as with many short-lived processes
        ({4, 5}, [{4}, {4}], 0, True),
        ({4, 5}, [{4, 5}], 0, True),
        ({4, 5}, [{4, 5}, {4, 5}], 0, False),
    ],
)
def test_an_exclusive_cpu_is_idle_if_no_work_can_be_on_it(exclusive, working, unexplained, idle):
    app = Container(*exclusive)
    active = [app.thread(POLLS, {0}), *(app.thread(WORKS, mask) for mask in working)]
    use = 1 + 0.3 * len(working) + unexplained
    assert harm.has_idle_cpu(active, use, app.cpus) == idle


def test_only_busy_and_real_time_threads_that_gave_way_to_nobody_are_misplaced():
    app = Container(4)
    wanted = [app.thread(STARVES, {0}), app.thread(mask={1}, real_time=True)]
    app.thread(WORKS, {0})
    app.thread(POLLS, **moved(Why.DESCENDANT, {4}))
    assert harm.misplaced(app.threads, app.cpus) == wanted
    wanted[0].name = "x\x1b[2J"
    assert harm.describe(wanted, "numa0").isprintable()
