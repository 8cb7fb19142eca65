"""Faults that only a real kubelet and runtime can show. CPU 0 is the pool."""

import signal

import pytest

from nodeplugin.cpuset import CpuSet
from testbed import RESOURCE, container, pod, wait_for
from testbed.api import pod_path
from tests import real
from tests.cluster.flavours import NEWER
from tests.real import run_pods
from tests.standins.preludes import KILL_AFTER_A_CREATION

RUN_DIR = "/run/nodeplugin"
POOL = CpuSet.parse("0")


@pytest.fixture(autouse=True)
def _daemon(cluster):
    with real.tidy(cluster):
        real.start_daemon(cluster, {"sharedCpus": "0"})
        yield


def test_a_container_that_slips_past_the_gate_is_repaired_and_reported(cluster):
    """Scenario 2b. A kubelet that has not heard from the daemon since its start skips the gate."""
    real.restart_without_blockers(cluster)
    [mixed] = run_pods(cluster, pod("mixed"))
    real.kill_daemon(cluster)
    real.restart_kubelet(mixed)
    slipped = real.restart_container(cluster, mixed)
    assert slipped.cpuset() == slipped.exclusive()
    real.start_daemon(cluster)
    slipped.wait_cpuset(slipped.exclusive() | POOL)
    wait_for(lambda: slipped.quotas() == [None, None], "the quotas to go")
    assert slipped.file("shared") == "0"
    [problem] = real.status(cluster.node)["problems"]
    assert "default/mixed/app: it started without its pool" in problem["message"]


def test_a_frozen_daemon_stops_no_other_container(cluster):
    """Scenario 17: the runtime hangs up on the frozen daemon, which later reconnects."""
    earlier = len(cluster.node.log("daemon"))
    cluster.node.signal_daemon(signal.SIGSTOP)
    run_pods(cluster, pod("other", container(cpu=None, mixed=False)))
    cluster.node.signal_daemon(signal.SIGCONT)
    wait_for(lambda: "not connected" in cluster.node.log("daemon")[earlier:], "it to notice")
    real.wait_ready(cluster)
    assert run_pods(cluster, pod("mixed"))[0].shared() == POOL


def test_a_full_run_directory_holds_back_only_containers_that_ask(cluster):
    node = cluster.node
    node.stop_daemon()
    node.sh(f"mount -t tmpfs -o size=256k tmpfs {RUN_DIR}")
    try:
        real.start_daemon(cluster)
        node.run("sh", "-c", f"cat /dev/zero >{RUN_DIR}/ballast", check=False)
        cluster.create(pod("mixed"))
        assert "No space left" in real.wait_event(cluster, "mixed", f"cannot write in {RUN_DIR}")
        run_pods(cluster, pod("other", container(cpu=None, mixed=False)))
        node.run("rm", f"{RUN_DIR}/ballast")
        assert real.Running(cluster, "mixed").file("shared") == "0"
        cluster.delete_pods()
    finally:
        node.stop_daemon()
        node.run("umount", "--lazy", RUN_DIR)


def test_a_container_whose_files_cannot_be_written_does_not_start_silently(cluster):
    node = cluster.node
    tickets = f"$(seq -f {RUN_DIR}/tickets/{RESOURCE}/%g/.shared.new 0 255)"
    # These directories block the write of one file, and the gate does not notice them.
    node.sh(f"mkdir -p {tickets}")
    try:
        cluster.create(pod("mixed"))
        if node.runtime.name == "containerd":
            real.wait_event(cluster, "mixed", "cannot write its files")
        else:  # CRI-O starts a container whatever the daemon answers
            cluster.wait_running("mixed")
            assert [each["kind"] for each in real.status(node)["problems"]] == ["run_dir"]
    finally:
        node.sh(f"rmdir {tickets}")
    mixed = real.Running(cluster, "mixed")
    wait_for(lambda: mixed.file("shared") == "0", "the files")


@NEWER
def test_a_memory_resize_keeps_the_pool(cluster):
    """Scenario 10. Resizing in place is on by default from 1.33."""
    [mixed] = run_pods(cluster, pod("mixed"))
    node, memory = cluster.node, cluster.node.container_cgroup("mixed", controller="memory")
    limit = f"{memory}/{'memory.limit_in_bytes' if mixed.v1 else 'memory.max'}"
    weight = mixed.cgroup / ("cpu.shares" if mixed.v1 else "cpu.weight")
    kept = [weight, mixed.cpuset_file, mixed.cpuset_file.replace(".cpus", ".mems")]
    before = [node.read(file) for file in kept]
    manifest = cluster.pod("mixed")
    for amounts in manifest["spec"]["containers"][0]["resources"].values():
        amounts["memory"] = "128Mi"
    cluster.api.call("PATCH", f"{pod_path('mixed')}/resize", {"spec": manifest["spec"]})
    wait_for(lambda: int(node.read(limit)) == 128 * 2**20, "the new memory limit")
    assert [node.read(file) for file in kept] == before
    assert (mixed.shared(), mixed.quotas()) == (POOL, [None, None])
    mixed.assert_untouched()


def test_an_inherited_mask_is_left_alone_and_stops_no_pinning(cluster):
    """Scenario 29a."""
    command = ["taskset", "-c", "0", "threads", "poller:exclusive:idle", "plain:any:idle"]
    [mixed] = run_pods(cluster, pod("mixed", container(command=command)))
    mixed.wait_threads("poller", "plain")
    real.kill_daemon(cluster)
    real.start_daemon(cluster)
    assert mixed.masks() == {"threads": POOL, "plain": POOL, "poller": mixed.exclusive()}


def test_a_renamed_pool_is_followed_and_a_drain_with_nowhere_to_go_names_the_pod(cluster):
    node = cluster.node
    [mixed] = run_pods(cluster, pod("mixed"))
    real.reload(node, {"pools": [{"name": "new", "cpus": "0"}], "onChange": "move"})
    wait_for(lambda: mixed.file("pool") == "new", "the files to follow")
    drain = node.nodeplugin("drain", "new", check=False)
    assert (drain.returncode, "default/mixed/app stays on new" in drain.stderr) == (1, True)
    assert mixed.shared() == POOL


@pytest.mark.parametrize("cluster", ["1.34-gates"], indirect=True)
def test_a_container_with_no_exclusive_cpus_after_all_gets_its_quotas_back(cluster):
    """Pod-level resources leave the container on the default cpuset.

    That cpuset is just as large as the container's request, so it looks like exclusive CPUs.
    """
    node = cluster.node
    node.configure_kubelet({"cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"}})
    try:
        real.wait_ready(cluster)
        whole, earlier = {"cpu": "1", "memory": "256Mi"}, len(node.log("daemon"))
        [fooled] = run_pods(cluster, pod("fooled", resources={"requests": whole, "limits": whole}))
        wait_for(lambda: "left pool" in node.log("daemon")[earlier:], "the kubelet's word")
        for _ in range(2):
            wait_for(lambda: fooled.quotas() == [100_000, 100_000], "both quotas")
            assert (fooled.cpuset(), real.status(node)["containers"]) == (CpuSet.parse("1"), [])
            [problem] = real.status(node)["problems"]
            assert "pod-level resources" in problem["message"]
            real.kill_daemon(cluster)
            real.start_daemon(cluster)
        fooled.assert_untouched()
    finally:
        cluster.delete_pods()
        node.configure_kubelet({})


def test_a_daemon_killed_as_it_answers_has_left_the_containers_files(cluster):
    node = cluster.node
    node.stop_daemon()
    real.start_daemon(cluster, prelude=KILL_AFTER_A_CREATION)
    [mixed] = run_pods(cluster, pod("mixed"))
    assert node.daemon_pid() is None
    assert (mixed.shared(), mixed.file("shared"), mixed.quotas()) == (POOL, "0", [None, None])
    real.start_daemon(cluster)
    assert real.status(node)["problems"] == []


def test_a_container_restarts_under_a_daemon_that_started_on_a_broken_config(cluster):
    [mixed] = run_pods(cluster, pod("mixed"))
    cluster.node.write(real.CONFIG, "sharedCpu: 0")
    real.kill_daemon(cluster)
    real.start_daemon(cluster)
    assert real.restart_container(cluster, mixed).shared() == POOL
    assert [problem["kind"] for problem in real.status(cluster.node)["problems"]] == ["config"]
