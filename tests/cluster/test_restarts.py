"""A mixed pod through restarts of everything around it."""

import json
import signal
import time

import pytest

from nodeplugin.cpuset import CpuSet
from testbed import container, pod, wait_for
from tests import real
from tests.cluster.flavours import NEWER
from tests.real import Running, restart_kubelet, run_pods, wait_event

POOL = CpuSet.parse("0")
PINNED = ["/bin/threads", "poller:exclusive:tick", "chores:shared:tick"]

pytestmark = NEWER


@pytest.fixture(scope="module")
def _prompt_kubelet(cluster):
    """Make a new kubelet resend each cpuset after 1 s, and not after the default 10 s."""
    cluster.node.configure_kubelet({"cpuManagerReconcilePeriod": "1s"})
    yield
    cluster.node.configure_kubelet({})


@pytest.fixture
def mixed(cluster, _prompt_kubelet):
    with real.tidy(cluster):
        real.start_daemon(cluster, {"sharedCpus": "0"})
        yield run_pods(cluster, pod("mixed", container(command=PINNED)))[0]


def assert_whole(running):
    running.assert_untouched()
    exclusive = running.exclusive()
    assert running.cpuset() == exclusive | POOL
    assert running.masks() == {"threads": exclusive, "poller": exclusive, "chores": POOL}
    assert running.quotas() == [None, None]
    assert (running.file("shared"), running.file("exclusive")) == ("0", str(exclusive))


def test_the_cpuset_outlasts_each_restart(cluster, mixed):
    node = cluster.node
    restart_kubelet(mixed)
    assert_whole(mixed)

    node.restart(node.runtime.name)  # scenario 5
    node.restart(node.runtime.name)
    real.wait_ready(cluster)
    assert_whole(mixed)

    log_start = len(node.log("daemon"))
    real.kill_daemon(cluster)
    real.start_daemon(cluster)
    node.signal_daemon(signal.SIGHUP)
    time.sleep(1)
    assert_whole(mixed)
    # Scenarios 1 and 28: nothing was written, and the pool's thread has never left the pool.
    assert "mixed/app" not in node.log("daemon")[log_start:]
    assert mixed.cpus_seen("chores") == POOL

    real.kill_daemon(cluster)
    restart_kubelet(mixed)
    # This loss is a stated limit, and it proves that the repair below is needed.
    if node.runtime.name == "containerd":
        assert mixed.cpuset() == mixed.exclusive()
    real.start_daemon(cluster)
    mixed.wait_cpuset(mixed.exclusive() | POOL)
    assert_whole(mixed)


def test_a_restarting_container_waits_for_the_daemon_and_then_outlives_ten_kubelets(cluster, mixed):
    real.kill_daemon(cluster)
    cluster.node.sh(f"kill -9 {mixed.pid}")

    def held():
        state = real.container_state(cluster, "mixed")["state"]
        return state.get("waiting", {}).get("reason") == "CreateContainerConfigError"

    wait_for(held, "the gate to hold the container")
    wait_event(cluster, "mixed", "PreStartContainer")
    run_pods(cluster, pod("other", container(cpu=None, mixed=False)))
    assert held()

    real.start_daemon(cluster)
    mixed = Running(cluster, "mixed")
    assert real.container_state(cluster, "mixed")["restartCount"] == 1
    assert "SHARED_CPUS=0" in mixed.environment()
    for _ in range(10):
        restart_kubelet(mixed)
        mixed.assert_untouched()
    assert_whole(mixed)
    assert mixed.cpus_seen("chores") == POOL


def test_a_memory_resize_leaves_the_pool_and_no_quota(cluster, mixed):
    mixed.wait_threads("poller", "chores")
    memory = {"memory": "192Mi"}
    resized = {"name": "app", "resources": {"limits": memory, "requests": memory}}
    patch = json.dumps({"spec": {"containers": [resized]}})
    cluster.kubectl("patch", "pod", "mixed", "--subresource=resize", f"--patch={patch}")
    cgroup = cluster.node.container_cgroup("mixed", controller="memory")
    limit = f"{cgroup}/{'memory.limit_in_bytes' if mixed.v1 else 'memory.max'}"
    wait_for(lambda: int(cluster.node.read(limit)) == 192 << 20, "the new limit")
    assert_whole(mixed)
