"""The chart with a pool and no other value, through real reboots."""

import signal

from nodeplugin.cpuset import CpuSet
from testbed import container, pod, wait_for
from tests import real, releases

POOL = "2-3"
# Each start says which CPUs its cpuset has.
REPORT = "cat /sys/fs/cgroup/cpuset.cpus"


def test_pods_outlast_a_reboot_and_each_start_has_its_pool(cluster):
    node = cluster.node
    cluster.create(pod("du", container(command=["sh", "-c", f"{REPORT}; exec threads"])))
    with releases.daemonset(cluster, f"config.sharedCpus={POOL}"):
        app = real.Running(cluster, "du")
        node.signal_service("kubelet", signal.SIGSTOP)
        job = pod("job", container(command=["sh", "-c", REPORT]), restartPolicy="Never")
        cluster.create(job)
        wait_for(lambda: cluster.pod("job")["spec"].get("nodeName"), "it to be bound")
        node.run("sync")
        node.power_cut()

        app = real.after_a_reboot(cluster, app)
        assert real.container_state(cluster, "du")["restartCount"] == 1
        assert (str(app.shared()), cluster.logs("du").split()[0]) == (POOL, str(app.cpuset()))

        def phase():
            return cluster.pod("job")["status"]["phase"]

        wait_for(lambda: phase() in ("Succeeded", "Failed"), "the job to end", 300)
        assert phase() == "Succeeded"
        assert CpuSet.parse(POOL) <= CpuSet.parse(cluster.logs("job"))
        assert real.status(node)["way"]["servedAs"] == "dra"
        cluster.delete_pods("du", "job")  # while the driver is there
