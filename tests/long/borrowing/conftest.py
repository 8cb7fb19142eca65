"""These tests get a guest of their own, whose kubelet has only what GKE's or AKS's can have."""

import pytest

from testbed import fixtures

MANAGED = {
    "reservedSystemCPUs": "",
    "kubeReserved": {"cpu": "500m"},
    "topologyManagerPolicy": "none",
}


@pytest.fixture(scope="package")
def cluster():
    with fixtures.only_cluster("1.34-gates", guest=True) as running:
        running.node.configure_kubelet(MANAGED)
        yield running
