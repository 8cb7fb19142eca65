"""A guest of its own, as the last of these tests boots it with other kernel arguments."""

import pytest

from testbed import fixtures
from testbed.flavours import GUEST_FLAVOUR


@pytest.fixture(scope="package")
def cluster():
    with fixtures.only_cluster(GUEST_FLAVOUR, guest=True) as running:
        yield running
