"""A ticket's blocker on a real node, with no flag. containerd 1.7 has CDI off here."""

import signal

import pytest

from nodeplugin import names
from nodeplugin.cpuset import CpuSet
from testbed import container, node_config, pod, wait_for
from tests import real
from tests.cluster.flavours import NEWER
from tests.real import Running, run_pods

POOL = CpuSet.parse("0")
CONFIG = {"sharedCpus": "0"}
WORK = ["/bin/threads", "work:any:idle"]

pytestmark = [NEWER, pytest.mark.usefixtures("without_cdi")]


@pytest.fixture
def without_cdi(cluster):
    node = cluster.node
    config = node.read(node_config.RUNTIME)
    switched = (without := config.replace("enable_cdi = true", "")) != config
    if switched:
        node.write(node_config.RUNTIME, without)
        node.restart("containerd")
    with real.tidy(cluster):
        yield
        node.end("keeper", signal.SIGTERM)
    if switched:
        node.write(node_config.RUNTIME, config)
        node.restart("containerd")


def wait_held(cluster, name):
    def held():
        waiting = real.container_state(cluster, name).get("state", {}).get("waiting", {})
        return waiting.get("reason") == "CreateContainerError" and waiting["message"]

    assert "nodeplugin" in wait_for(held, "its creation to fail")


def assert_waits_for_the_daemon(cluster, running, start_daemon):
    """Kill the container, and check that it restarts only once the daemon is back.

    The daemon is away, and the kubelet calls no gate for this container.
    """
    cluster.node.sh(f"kill -9 {running.pid}")
    wait_held(cluster, running.pod)
    start_daemon()
    real.nudge(cluster, running.pod)
    again = Running(cluster, running.pod)
    assert (again.shared(), again.file("shared")) == (POOL, "0")
    assert real.container_state(cluster, running.pod)["restartCount"] == 1
    return again


@pytest.mark.parametrize("privileged", [False, True])
def test_with_a_dead_daemon_and_no_gate_a_container_waits(cluster, privileged):
    real.start_daemon(cluster, CONFIG)
    manifest = pod("du", container(securityContext={"privileged": privileged}))
    [app] = run_pods(cluster, manifest)
    assert cluster.exec("du", "sh", "-c", "echo >/dev/null; ls /run/shared-cpus").split() == [
        *("exclusive", "pool", "shared")
    ]
    real.kill_daemon(cluster)
    real.restart_kubelet(app)
    assert_waits_for_the_daemon(cluster, app, lambda: real.start_daemon(cluster))


def hang_past_the_gate(cluster):
    """Run a pod, and freeze the daemon at a moment when the kubelet calls no gate."""
    [app] = run_pods(cluster, pod("du", container(command=WORK)))
    cluster.node.signal_daemon(signal.SIGSTOP)
    real.restart_kubelet(app)
    return app


def test_with_a_hung_daemon_the_blocker_alone_stops_the_start(cluster):
    real.start_daemon(cluster, CONFIG)
    try:
        cluster.node.sh(f"kill -9 {hang_past_the_gate(cluster).pid}")
        real.wait_event(cluster, "du", names.BLOCKER_FOLDER)
        assert not cluster.node.run("pgrep", "-f", "^/bin/threads work", check=False).stdout
    finally:
        cluster.node.signal_daemon(signal.SIGCONT)
    assert Running(cluster, "du").shared() == POOL


def test_with_a_hung_daemon_the_keeper_saves_the_restart(cluster):
    def thaw():
        cluster.node.signal_daemon(signal.SIGCONT)
        real.wait_ready(cluster)

    cluster.node.spawn("keeper", ["nodeplugin", "keep"])
    real.start_daemon(cluster, CONFIG)
    try:
        assert_waits_for_the_daemon(cluster, hang_past_the_gate(cluster), thaw)
    finally:
        cluster.node.signal_daemon(signal.SIGCONT)
    assert "no daemon has placed it" in cluster.node.log("keeper")


def test_a_pod_that_was_admitted_with_no_blocker_goes_on_restarting(cluster):
    cluster.node.start_daemon("--shared-cpus=0", "--no-fail-closed")
    real.wait_ready(cluster)
    [earlier] = run_pods(cluster, pod("earlier"))
    cluster.node.stop_daemon()
    real.start_daemon(cluster, CONFIG)
    assert real.restart_container(cluster, earlier).shared() == POOL
