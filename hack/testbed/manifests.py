"""These functions build the pods and nodes that tests create."""

from collections.abc import Mapping, Sequence
from typing import Any

from testbed.api import Manifest
from testbed.supplies import images

RESOURCE = "openshift.io/shared-cpus"


def container(
    name: str = "app",
    cpu: str | None = "1",
    mixed: bool = True,
    command: Sequence[str] = ("/bin/threads",),
    limits: Mapping[str, str | int] | None = None,
    **fields: Any,
) -> Manifest:
    """Return a Guaranteed container, or with `cpu=None` one that requests no CPU and no memory."""
    wanted: dict[str, str | int] = {} if cpu is None else {"cpu": cpu, "memory": "64Mi"}
    if mixed:
        wanted[RESOURCE] = "1"
    return {
        "name": name,
        "image": images.BUSYBOX,
        "imagePullPolicy": "Never",
        "command": list(command),
        "resources": {"limits": {**wanted, **(limits or {})}},
        **fields,
    }


def pod(
    name: str,
    *containers: Manifest,
    annotations: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    **spec: Any,
) -> Manifest:
    """Return a pod called NAME or NAMESPACE/NAME. By default it has one default `container`."""
    namespace, _, name = name.rpartition("/")
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace or "default",
            "annotations": dict(annotations or {}),
            "labels": dict(labels or {}),
        },
        "spec": {
            "containers": list(containers) or [container()],
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "dnsPolicy": "Default",
            **spec,
        },
    }


def fake_node(
    name: str, allocatable: Mapping[str, str], labels: Mapping[str, str] | None = None
) -> Manifest:
    """Return a Node that has no kubelet, so pods are scheduled to it and never run."""
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": dict(labels or {})},
        "status": {"allocatable": dict(allocatable)},
    }
