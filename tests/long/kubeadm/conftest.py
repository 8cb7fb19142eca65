"""These tests get a guest of their own, which the real kubeadm has joined to the cluster."""

import pytest

from testbed import fixtures
from testbed.flavours import GUEST_FLAVOUR
from testbed.guest import kubeadm


@pytest.fixture(scope="package")
def cluster():
    with fixtures.only_cluster(GUEST_FLAVOUR, guest=True) as running:
        # A guest that was kept from an earlier run has joined already.
        if running.node.run("test", "-f", kubeadm.CONFIG, check=False).returncode:
            kubeadm.join(running)
        running.node.sync_code()
        yield running
