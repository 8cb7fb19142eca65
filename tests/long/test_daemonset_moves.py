"""The DaemonSet on cgroup v2 and the systemd driver, where a pod has its own cgroup namespace."""

from nodeplugin.cpuset import CpuSet
from testbed import wait_for
from tests import real, releases, service


def test_an_upgrade_to_a_new_pool_moves_a_running_container(cluster):
    with releases.daemonset(cluster, "config.sharedCpus=2-3") as release:
        [app] = real.run_pods(cluster, service.DEMANDING_POD)
        daemon, exclusive = release.pod_name(), app.exclusive()
        assert app.shared() == CpuSet.parse("2-3")
        assert app.quotas() == [None, None]
        capped = f"cat {app.cgroup}/*/cgroup.threads"
        wait_for(lambda: len(app.node.sh(capped).split()) == 3, "all but the poller to be capped")

        release.upgrade("config.sharedCpus=10-11", "config.onChange=move")
        release.refresh_volumes()
        new_pool = CpuSet.parse("10-11")
        app.wait_cpuset(exclusive | new_pool)
        assert app.file("shared") == "10-11"
        assert (app.masks()["poller"], app.masks()["logger"]) == (exclusive, new_pool)
        app.assert_untouched()
        assert (release.pod_name(), release.restarts()) == (daemon, 0)
        wait_for(lambda: real.status(app.node)["problems"] == [], "no problem to remain")
