"""A cluster whose node is the emulated two-socket guest."""

import os
from collections.abc import Iterator

import pytest

from testbed import Cluster, fixtures
from testbed.flavours import GUEST_FLAVOUR


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    flavour = os.environ.get("NODEPLUGIN_GUEST_FLAVOUR", GUEST_FLAVOUR)
    with fixtures.only_cluster(flavour, guest=True) as running:
        yield running
