"""A one-node cluster on this machine's kernel, in each flavour in turn."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from testbed import Cluster, fixtures
from testbed.flavours import FLAVOURS, USUAL_FLAVOURS


@pytest.fixture(scope="session", params=USUAL_FLAVOURS)
def cluster(request: pytest.FixtureRequest) -> Iterator[Cluster]:
    with fixtures.only_cluster(request.param) as running:
        yield running


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Sort the tests by flavour, so that each boots once even if tests list their own flavours."""
    places = [at for at, item in enumerate(items) if item.path.parent == Path(__file__).parent]

    def flavour(item: pytest.Item) -> int:
        chosen = item.callspec.params.get("cluster") if hasattr(item, "callspec") else None
        return list(FLAVOURS).index(chosen) if chosen else -1

    for at, item in zip(places, sorted((items[at] for at in places), key=flavour), strict=True):
        items[at] = item
