"""These tests get their own guest, as the last of them boots it with other kernel arguments."""

import pytest

from testbed import fixtures
from testbed.flavours import GUEST_FLAVOUR


@pytest.fixture(scope="package")
def cluster():
    with fixtures.only_cluster(GUEST_FLAVOUR, guest=True) as running:
        yield running
