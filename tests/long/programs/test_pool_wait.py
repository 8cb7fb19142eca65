"""The time that threads wait for a pool, against the kernel's own counters."""

import time

import pytest

from testbed import container, fixtures, pod
from tests import crowding, real

# Four loops each start one process after another on the pool, and each process notes its counters
# as it ends. Two more processes wait for each other on the exclusive CPU, which must not count.
_COME_AND_GO = """
work='i=0; while [ $i -lt {turns} ]; do i=$((i+1)); done
read l </proc/self/schedstat; echo $l >>/tmp/ended'
trap exit TERM; : >/tmp/ended
for n in 1 2 3 4; do taskset -c $SHARED_CPUS sh -c 'while :; do sh -c "$0"; done' "$work" & done
yes >/dev/null & yes >/dev/null & wait
"""
_KERNEL = """
import os, sys
waited = sum(int(line.split()[1]) for line in open(f"/proc/{sys.argv[1]}/root/tmp/ended"))
for thread in open(sys.argv[2]).read().split():
    try:
        if os.sched_getaffinity(int(thread)) == {0}:
            waited += int(open(f"/proc/{thread}/schedstat").read().split()[1])
    except OSError:
        pass
print(waited / 1e9)
"""


@pytest.fixture(scope="module")
def cluster():
    with fixtures.only_cluster("1.34-gates") as running:
        yield running


@pytest.mark.parametrize("turns", [10**9, 200_000, 10_000], ids=["lasting", "seconds", "brief"])
def test_the_metric_is_within_a_tenth_of_the_kernels_figure(cluster, turns):
    node, command = cluster.node, ["sh", "-c", _COME_AND_GO.format(turns=turns)]
    with real.tidy(cluster):
        node.start_daemon("--shared-cpus=0", f"--metrics-address={crowding.METRICS}")
        real.wait_ready(cluster)
        [app] = real.run_pods(cluster, pod("waiter", container(command=command)))
        listed = app.cgroup / ("tasks" if app.v1 else "cgroup.threads")

        def at_the_next_count():
            """The metric grows once in each window, so both figures are read just after that."""
            last = crowding.waited(node)
            for _ in range(100):
                if (counted := crowding.waited(node)) != last:
                    kernel = node.run("python3", "-ISc", _KERNEL, str(app.pid), listed).stdout
                    return counted, float(kernel)
            raise AssertionError("the metric does not grow")

        time.sleep(3)
        before = at_the_next_count()
        time.sleep(11)
        counted, true = (b - a for a, b in zip(before, at_the_next_count(), strict=True))
        print(f"counted {counted:.1f} s of {true:.1f} s")
        assert true > 20
        assert counted == pytest.approx(true, rel=0.1)
        assert not real.problems(node).keys() & {"held_back", "crowds_pool"}
