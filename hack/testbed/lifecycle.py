"""This module boots a cluster, or attaches to one that is kept up."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from testbed import control_plane, flavours, namespace, workspace
from testbed.api import Api, Manifest
from testbed.cluster import Cluster
from testbed.guest import image
from testbed.guest.crash import GuestCrashError
from testbed.guest.node import GuestNode
from testbed.host_node import HostNode
from testbed.namespace import Namespace
from testbed.node import Node
from testbed.shell import SYSTEM_PATH, ClusterError, say, tail
from testbed.supplies import conda, debian, images
from testbed.workspace import WORK, Record


@contextmanager
def boot(
    flavour: str | None = None,
    *,
    guest: bool = False,
    node: bool = True,
    kubelet: Manifest | None = None,
) -> Iterator[Cluster]:
    """Run a cluster for the length of the block, first waiting for any other to end."""
    name = flavour or (flavours.GUEST_FLAVOUR if guest else flavours.HOST_FLAVOUR)
    chosen = flavours.find(name)
    if not node and (guest or kubelet):
        raise ClusterError("a cluster with no node has neither a guest nor a kubelet")
    workspace.require_root()

    # Everything is fetched before the lock is taken, so that downloads hold up no other run.
    if not all(shutil.which(program, path=SYSTEM_PATH) for program in ("ip", "ps")):
        debian.install("iproute2", "procps")
    programs = [*conda.kubernetes(chosen.kubernetes).glob("kube*")]
    programs += [conda.tools() / program for program in ("etcd", "helm", "runc")]
    if node:
        images.busybox_archive()
        chosen.runtime.programs()
    if guest:
        image.prepare(chosen)

    with workspace.claim() as lock, namespace.create(lock) as spaces:
        namespace.expose(programs)
        record = Record(os.getpid(), spaces.init_pid, name, guest, node)
        try:
            say(f"starting the control plane of Kubernetes {chosen.kubernetes}")
            control_plane.start(spaces, chosen.gates, chosen.rations_priority)
            cluster = _open(record)
            if node:
                say("booting the guest" if guest else f"starting {chosen.runtime.name} and kubelet")
                cluster.node.boot(
                    {"featureGates": dict.fromkeys(chosen.gates, True)} | (kubelet or {})
                )
            control_plane.wait_until_pods_are_accepted(cluster.api)
        except GuestCrashError as error:
            raise GuestCrashError(f"{error.symptom}\n{_server_logs()}") from None
        except ClusterError as error:
            raise ClusterError(f"{error}\n{_server_logs()}") from None
        record.publish()
        say("the cluster is ready")
        guest_node = cluster.node if node and isinstance(cluster.node, GuestNode) else None
        with cluster, guest_node.explaining_a_crash() if guest_node else nullcontext():
            yield cluster


def attach() -> Cluster:
    """Return the cluster that `hack/cluster up` keeps. Leaving a `with` block leaves it up."""
    record = workspace.running()
    if record is None or not record.kept:
        raise ClusterError("no cluster is kept up: start one with `hack/cluster up`")
    return _open(record)


def _open(record: Record) -> Cluster:
    spaces = Namespace(record.init_pid)
    api = Api(spaces)
    node: Node | None = None
    flavour = flavours.find(record.flavour)
    if record.guest:
        node = GuestNode(spaces, api, flavour)
    elif record.node:
        node = HostNode(spaces, api, flavour.runtime)
    return Cluster(record, api, node)


def _server_logs() -> str:
    return "\n".join(
        f"--- {log.name}\n{tail(log.read_text(errors='replace'), 8)}"
        for log in sorted(WORK.glob("*.log"))
    )
