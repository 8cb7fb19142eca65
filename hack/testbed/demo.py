"""In the tour of hack/demo, a pod waits, the daemon starts, and the pod runs on mixed CPUs."""

import os
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager

from testbed import keeper, lifecycle, manifests
from testbed.cluster import Cluster
from testbed.control_plane import BOOT_TIMEOUT
from testbed.shell import ClusterError, checked, say, tail, wait_for

_POD = "mixed"
_COMMAND = "sleep 1000000 & exec sha1sum /dev/zero"
_MASKS = "grep -hE 'Name|Cpus_allowed_list' /proc/1/status /proc/$(pidof sleep)/status"
_KEPT = """
The cluster is still up. Try:
    hack/cluster kubectl describe pod mixed
    hack/cluster kubectl exec -it mixed -- sh
    hack/cluster run nodeplugin status
    hack/cluster down"""


def play(flavour: str | None, keep: bool) -> bool:
    if (os.cpu_count() or 1) < 2:
        raise ClusterError("the demo needs two CPUs: one to share and one to give out exclusively")
    if keep:
        if kept := keeper.keep(lambda: _toured(flavour)):
            print(_KEPT)
        return kept
    with _toured(flavour):
        say("cleaning up")
    return True


@contextmanager
def _toured(flavour: str | None) -> Iterator[Cluster]:
    with lifecycle.boot(flavour) as cluster:
        try:
            _tour(cluster)
        except ClusterError as error:
            raise ClusterError(
                f"{error}\ndaemon log:\n{tail(cluster.node.log('daemon'))}"
            ) from None
        yield cluster


def _tour(cluster: Cluster) -> None:
    say(f"creating a pod that asks for one exclusive CPU and for {manifests.RESOURCE}")
    say(f"it has no annotation, and runs a poller beside a helper: {_COMMAND}")
    cluster.create(manifests.pod(_POD, manifests.container(command=["sh", "-c", _COMMAND])))
    reasons = wait_for(lambda: cluster.events(_POD), "the scheduler's verdict", BOOT_TIMEOUT)
    _show("kubectl get pods", cluster.kubectl("get", "pods") + reasons[-1])

    say("starting the daemon: nodeplugin run --shared-cpus 0")
    cluster.node.start_daemon("--shared-cpus", "0")
    wait_for(
        lambda: cluster.allocatable(manifests.RESOURCE) or cluster.node.daemon_pid() is None,
        "the node to offer shared CPUs",
        BOOT_TIMEOUT,
    )
    if cluster.node.daemon_pid() is None:
        raise ClusterError("the daemon exited")
    cluster.wait_running(_POD, BOOT_TIMEOUT)
    _show("kubectl get pods", cluster.kubectl("get", "pods"))

    say("waiting for the daemon to find the poller, and to move the helper to the pool")
    wait_for(
        lambda: cluster.exec(_POD, "sh", "-c", _MASKS).split()[-1] == "0",
        "the helper to leave the poller's CPU",
        BOOT_TIMEOUT,
        interval=1,
    )

    say("looking from inside the pod")
    for script in (_MASKS, "env | grep _CPUS= | sort", "grep . /run/shared-cpus/*"):
        _show(script, cluster.exec(_POD, "sh", "-c", script))

    say("asking the node")
    for command in ("status", "verify"):
        done = cluster.node.nodeplugin(command, check=False)
        _show(f"nodeplugin {command}", done.stdout)
        checked(done)


def _show(command: str, output: str) -> None:
    print(textwrap.indent(f"$ {command}\n{output.rstrip()}\n", "    "), flush=True)
