"""The programs and the runs that take too long for CI. CPU 0 is the pool."""

import time

import pytest

from testbed import container, fixtures, pod, wait_for
from tests import programs, real
from tests.programs import PROGRAMS


@pytest.fixture(scope="module")
def cluster():
    with fixtures.only_cluster("1.34") as running:
        yield running


@pytest.fixture(autouse=True)
def _daemon(cluster, tidy):
    real.start_daemon(cluster, {"sharedCpus": "0"})


def test_a_jvm_fares_as_in_a_plain_pod(cluster):
    programs.check_fares_as_in_a_plain_pod(cluster, PROGRAMS["java"], seconds=15)


def test_100_starts_of_100_begin_on_the_exclusive_cpu(cluster):
    """Init containers start one after the other, with no wait for a new pod."""
    command = ["sh", "-c", "echo $SHARED_CPUS; exec grep Cpus_allowed_list /proc/self/status"]
    starts = [container(f"start{number}", command=command) for number in range(20)]
    seen = []
    for _ in range(5):
        real.run_pods(cluster, pod("starts", initContainers=starts))
        seen += [cluster.logs("starts", each["name"]).split() for each in starts]
        cluster.delete_pods()
    assert seen == [["0", "Cpus_allowed_list:", "1"]] * 100


def test_open_vswitchs_poller_is_alone_and_ten_steady_minutes_move_no_thread(cluster):
    ovs = PROGRAMS["ovs"]
    programs.load(cluster, ovs)
    with programs.working(cluster, ovs, mixed=False) as app:
        counted = ovs.workers(app)
    with programs.working(cluster, ovs) as app:
        [poller] = (task.name for task in programs.tasks(app) if task.name.startswith("pmd-"))
        assert counted == 1
        programs.wait_on(app, app.exclusive(), [poller])
        record = "stat -c %i,%y /run/nodeplugin/masks/*.json"
        time.sleep(2)
        before, end = (programs.masks(app), app.node.sh(record)), time.monotonic() + 600
        while time.monotonic() < end:
            assert (programs.masks(app), app.node.sh(record)) == before
            time.sleep(1)
        done = ovs.work(app)
        wait_for(lambda: ovs.work(app) > done, "packets")
        assert real.status(cluster.node)["problems"] == []
