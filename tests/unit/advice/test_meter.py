"""The meter of `advise`, on a kernel whose counters and clock the test moves."""

import pytest

from nodeplugin.advice.gather.meter import Recorder
from nodeplugin.advice.observed import Mixed, Occupant
from nodeplugin.host import thread_stats, threads
from nodeplugin.host.cgroups import CAP_NAME, Cgroups
from nodeplugin.host.thread_stats import Schedstat, ThreadStat, ThreadStatus
from tests.machines import cpus, write


class Kernel:
    def __init__(self, root, monkeypatch):
        self.root, self.now, self.used, self.tasks = root, 100.0, 0.0, {}
        write(root / "cgroup.controllers", "cpu")
        monkeypatch.setattr(threads, "clock", lambda: self.now)
        monkeypatch.setattr(threads, "affinity", lambda _: {1})
        monkeypatch.setattr(threads, "is_real_time", lambda _: False)
        monkeypatch.setattr(thread_stats, "read_stat", self._stat)
        monkeypatch.setattr(thread_stats, "read_schedstat", self._times)
        monkeypatch.setattr(thread_stats, "read_status", lambda _: ThreadStatus(1, True, 0, 0, 0))
        self.meter = Recorder(Occupant("ns", "pod", "app", cpus("1"), "/app"), Cgroups(root))

    def _stat(self, tid):
        task = self.tasks[tid]
        return ThreadStat(task["name"], task["state"], 0, task["started"], 1, 0, False)

    def _times(self, tid):
        return Schedstat(round(self.tasks[tid]["ran"] * 1e9), 0)

    def start(self, tid, name, state="S"):
        self.tasks[tid] = {"name": name, "state": state, "started": self.now, "ran": 0.0}

    def second(self, ran=(), unseen=0.0, throttled=0):
        self.now += 1
        for tid, seconds in dict(ran).items():
            self.tasks[tid]["ran"] += seconds
        self.used += sum(dict(ran).values()) + unseen
        stat = f"usage_usec {round(self.used * 1e6)}\nnr_throttled {throttled}"
        write(self.root / "app/cpu.stat", stat)
        write(self.root / "app/container/cgroup.threads", " ".join(map(str, self.tasks)))  # crun's
        return self.meter.look()


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    made = Kernel(tmp_path, monkeypatch)
    made.start(1, "main")
    made.second()
    return made


def test_time_that_no_thread_explains_is_short_lived(kernel):
    kernel.second({1: 0.1}, unseen=0.3)
    kernel.start(2, "brief")
    kernel.second({2: 0.2})
    del kernel.tasks[2]
    kernel.second(unseen=0.05)
    seen = kernel.meter.seen()
    assert seen.short_lived == pytest.approx([0.3, 0.2, 0.05])
    assert [thread.name for thread in seen.threads] == ["main"]


def test_counters_that_are_read_out_of_step_show_no_such_time(kernel):
    for skew in (-0.05, 0.05, -0.05, 0.05):
        kernel.second({1: 1.0}, unseen=skew)
    assert kernel.meter.seen().short_lived == [0] * 4


def test_a_reused_id_is_a_new_thread(kernel):
    for name, share in (("old", 0.9), ("new", 0.1)):
        kernel.start(2, name)
        for _ in range(3):
            kernel.second({2: share})
    _, old, new = kernel.meter.seen().threads
    assert (old.windows, list(old.ran)) == (range(3), pytest.approx([0.9] * 3))
    assert (new.windows, list(new.ran)) == (range(3, 6), pytest.approx([0.1] * 3))


def test_a_thread_that_never_gets_a_cpu_waits_though_its_counters_stand_still(kernel):
    kernel.tasks[1]["state"] = "R"
    kernel.second()
    kernel.second()
    assert kernel.meter.seen().threads[0].waited[-1] == 1


def test_a_container_with_no_threads_has_ended(kernel):
    assert kernel.second()
    kernel.tasks.clear()
    assert not kernel.second()


def test_a_lone_throttled_period_is_no_throttling(kernel):
    for so_far in (1, 6, 6):
        kernel.second(throttled=so_far)
    assert kernel.meter.seen().throttled == [False, True, False]


def test_a_hold_to_its_share_is_not_taken_for_its_budget(kernel):
    cap = f"app/container/{CAP_NAME}"
    subject = Occupant("ns", "pod", "app", cpus("1"), "/app", Mixed(75))
    kernel.meter = Recorder(subject, Cgroups(kernel.root))
    for window, quota in enumerate(["75000 100000"] * 2 + ["10000 20000"] * 2):
        write(kernel.root / cap / "cpu.max", quota)
        write(kernel.root / cap / "cpu.stat", f"nr_throttled {10 * window}")
        kernel.second()
        assert kernel.meter.seen().held_back == (window > 1)
    assert kernel.meter.seen().throttled == [True, False, False]
