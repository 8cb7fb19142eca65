"""Borrowed cores are given back on cgroup v2, by the daemon and by the keeper."""

from nodeplugin.cpuset import CpuSet
from testbed import wait_for
from testbed.guest import machine
from tests import borrowers, real
from tests.machines import UNALLOCATED

RESERVED = CpuSet.parse(machine.RESERVED_CPUS)


def test_the_pool_gives_way_in_time_and_its_threads_follow(cluster):
    node = cluster.node
    with real.tidy(cluster):
        real.start_daemon(cluster, UNALLOCATED)
        real.start_keeper(node)
        try:
            [app] = apps = real.run_pods(cluster, borrowers.borrower("du", "numa0"))
            assert (str(app.exclusive()), str(app.shared())) == ("4", "6-7")
            borrowers.wait_on_their_pools(apps)
            near = borrowers.owners("near", [2], apps)
            borrowers.assert_alone_from_the_start(cluster, near, apps, RESERVED)
            assert (app.file("shared"), borrowers.places(node)) == ("12-13", ["far", "home"])
            borrowers.assert_no_thread_strayed(apps)

            real.kill_daemon(cluster)
            far = borrowers.owners("far", [2], apps)
            borrowers.assert_alone_from_the_start(cluster, far, apps, RESERVED)
            assert app.shared() == RESERVED
            borrowers.assert_no_thread_strayed(apps)

            real.start_daemon(cluster)
            cluster.delete_pods("near", "far")
            wait_for(lambda: str(app.shared()) == "6-7", "the pool to come home")
            borrowers.assert_no_thread_strayed(apps)
            assert real.problems(node) == {}
        finally:
            borrowers.end_keeper(node)
