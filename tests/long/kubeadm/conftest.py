"""A guest of its own, which the real kubeadm has joined."""

import pytest

from testbed import fixtures
from testbed.flavours import GUEST_FLAVOUR
from testbed.guest import kubeadm


@pytest.fixture(scope="package")
def cluster():
    with fixtures.only_cluster(GUEST_FLAVOUR, guest=True) as running:
        if running.node.run("test", "-f", kubeadm.CONFIG, check=False).returncode:  # if it is kept
            kubeadm.join(running)
        running.node.sync_code()
        yield running
