"""A cluster whose node is the emulated two-socket guest."""

from collections.abc import Generator, Iterator

import pytest

from testbed import Cluster, fixtures
from testbed.flavours import GUEST_FLAVOUR


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    with fixtures.only_cluster(GUEST_FLAVOUR, guest=True) as running:
        yield running


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    return (yield from fixtures.report_with_diagnostics(item))
