"""A one-node cluster on this machine's kernel, in each flavour in turn."""

from collections.abc import Generator, Iterator

import pytest

from testbed import Cluster, fixtures
from testbed.flavours import FLAVOURS


@pytest.fixture(scope="session", params=FLAVOURS)
def cluster(request: pytest.FixtureRequest) -> Iterator[Cluster]:
    with fixtures.only_cluster(request.param) as running:
        yield running


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    return (yield from fixtures.report_with_diagnostics(item))
