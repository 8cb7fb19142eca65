"""This package boots real, throwaway clusters for tests. docs/testing.md is its manual."""

from testbed.api import ApiError, Manifest
from testbed.cluster import Cluster
from testbed.lifecycle import attach, boot
from testbed.manifests import RESOURCE, container, fake_node, pod
from testbed.node import Node
from testbed.shell import ClusterError, wait_for

__all__ = [
    "RESOURCE",
    "ApiError",
    "Cluster",
    "ClusterError",
    "Manifest",
    "Node",
    "attach",
    "boot",
    "container",
    "fake_node",
    "pod",
    "wait_for",
]
