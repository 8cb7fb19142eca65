"""These tests get a guest of their own, with the gates that Kubernetes 1.36 has on."""

import pytest

from testbed import fixtures


@pytest.fixture(scope="package")
def cluster():
    with fixtures.only_cluster("1.34-gates", guest=True) as running:
        yield running
