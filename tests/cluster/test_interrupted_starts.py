"""Daemon or runtime restarts in the middle of a container's start. CPU 0 is the pool."""

import shlex
import signal

import pytest

from testbed import RESOURCE, pod, wait_for
from tests import real

GRANTS = "/run/nodeplugin/grants"
HOLDS = "/run/nodeplugin-test/holds"
# The container's id is the last argument. A sandbox has no grant, and so is never held.
HOLDING_RUNC = f"""\
#!/bin/sh
for id; do :; done
for word; do
    case $word in create | start) [ -e {GRANTS}/$id.json ] && hold={HOLDS}/$word ;; esac
done
if [ -n "$hold" ] && [ -e $hold ]; then
    echo $id >$hold
    while [ -e $hold ]; do sleep 0.05; done
fi
exec "$0.real" "$@"
"""


class Runc:
    """Holds `runc create` and `runc start` of a mixed container until they are released."""

    def __init__(self, node):
        self._node = node

    def hold(self, command):
        self._node.write(f"{HOLDS}/{command}", "")

    def wait_held(self, command):
        """Wait until runc is held at this command, and return the container's id."""
        return wait_for(lambda: self._node.read(f"{HOLDS}/{command}").strip(), f"runc {command}")

    def release(self, command):
        self._node.run("rm", f"{HOLDS}/{command}")


@pytest.fixture
def runc(cluster):
    node = cluster.node
    path = node.sh(f"command -v {node.runtime.oci_runtime}").strip()
    quoted = shlex.quote(path)
    with real.tidy(cluster):
        real.start_daemon(cluster, {"sharedCpus": "0"})
        node.write(f"{path}.new", HOLDING_RUNC)
        node.sh(f"cp -P {quoted} {quoted}.real; chmod +x {quoted}.new; mv {quoted}.new {quoted}")
        try:
            yield Runc(node)
        finally:
            node.sh(f"rm -rf {HOLDS}; cp -P {quoted}.real {quoted}.new; mv {quoted}.new {quoted}")


def states(node):
    return {each["id"]: each["state"] for each in real.status(node)["containers"]}


@pytest.mark.parametrize("cluster", ["1.32"], indirect=True)
def test_a_container_whose_start_began_without_the_daemon_is_bound(cluster, runc):
    """This needs containerd 1.7: containerd 2 lets no plugin connect until the start is over."""
    runc.hold("create")
    runc.hold("start")
    cluster.create(pod("mixed"))
    identity = runc.wait_held("create")
    real.kill_daemon(cluster)
    runc.release("create")
    runc.wait_held("start")
    real.start_daemon(cluster)
    assert states(cluster.node) == {identity: "assumed"}
    runc.release("start")
    mixed = real.Running(cluster, "mixed")
    wait_for(lambda: states(cluster.node) == {identity: "bound"}, "its grant to be bound", 20)
    assert mixed.file("shared") == "0"


@pytest.mark.parametrize("cluster", ["1.32", "1.34-gates"], indirect=True)
def test_a_container_that_a_killed_containerd_left_unstarted_takes_no_pool(cluster, runc):
    node = cluster.node
    runc.hold("create")
    cluster.create(pod("mixed"))
    leftover = runc.wait_held("create")
    # A kubelet that wakes to both one plugin's end and the next plugin's registration can lose
    # track of the new plugin, and then offers that plugin's tickets after it has gone.
    real.kill_daemon(cluster)
    wait_for(lambda: cluster.allocatable(RESOURCE) == 0, "the kubelet to notice")
    # The kubelet is stopped, or it would replace the leftover container at once.
    node.signal_service("kubelet", signal.SIGSTOP)
    try:
        node.signal_service("containerd", signal.SIGKILL)
        # The grant's record goes, as it does when the pod ends or a successor is created.
        node.run("rm", f"{GRANTS}/{leftover}.json")
        runc.release("create")
        node.restart("containerd")
        start = len(node.log("daemon"))
        node.start_daemon("--config", real.CONFIG)
        wait_for(
            lambda: "connected to containerd" in node.log("daemon")[start:], "it to connect", 20
        )
        assert leftover in node.sh("ctr --namespace=k8s.io containers list --quiet")
        assert states(node) == {}
    finally:
        node.signal_service("kubelet", signal.SIGCONT)
    mixed = real.Running(cluster, "mixed")
    assert (states(node), mixed.file("shared")) == ({mixed.id: "bound"}, "0")
