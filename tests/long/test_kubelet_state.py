"""A kubelet that is stopped between its two writes of `cpu_manager_state` never starts again."""

import contextlib

import pytest

from testbed import ClusterError, container, node_config, pod, wait_for
from tests import real
from tests.reports import findings, report

# This script kills the kubelet at the first change of its state, ahead of all other work.
TRAP = f"""
import os, subprocess, time
kubelet = int(subprocess.check_output(["pgrep", "-x", "kubelet"]))
os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(50))
before = os.stat("{real.CPU_MANAGER_STATE}").st_ino
print("set", flush=True)
while os.stat("{real.CPU_MANAGER_STATE}").st_ino == before: time.sleep(0.0005)
os.kill(kubelet, 9)
print("sprung", flush=True)
"""

pytestmark = pytest.mark.usefixtures("tidy")


def test_a_pod_keeps_its_pool_and_doctor_names_the_cause(cluster):
    node = cluster.node
    real.start_daemon(cluster, {"sharedCpus": "2"})
    [app] = real.run_pods(cluster, pod("app"))
    cpuset = app.exclusive() | app.shared()
    node.spawn("trap", ["python3", "-ISc", TRAP])
    wait_for(lambda: "set" in node.log("trap"), "the trap")
    logged = len(node.log("kubelet"))
    try:
        cluster.create(pod("owner", container(mixed=False)))
        wait_for(lambda: "sprung" in node.log("trap"), "the first write")
        with contextlib.suppress(ClusterError):  # it may listen for a moment before it exits
            node.restart("kubelet")
        refusal = "doesn't match with CPUs in state"
        wait_for(lambda: refusal in node.log("kubelet")[logged:], "the kubelet to refuse its state")
        wait_for(lambda: "kubelet" in real.problems(node), "the daemon to miss the kubelet")
        assert not real.status(node)["ready"]
        found = findings(report(node, "doctor", "--kubelet-config", node_config.KUBELET))
        assert "covers CPUs" in found["stale-cpu-manager-state"]
        app.wait_cpuset(cpuset)
    finally:
        node.configure_kubelet({})
    real.wait_ready(cluster)
