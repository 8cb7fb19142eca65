"""The slower modules of tests/cluster run again here, on kubelet 1.32 and containerd 1.7."""

import pytest

from testbed import fixtures


@pytest.fixture(scope="package")
def cluster():
    with fixtures.only_cluster("1.32") as running:
        yield running
