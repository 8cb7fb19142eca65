"""The stand-in API server, for the tests of the client."""

import contextlib

import pytest

from tests.standins.api_server import ApiServer


@pytest.fixture
def api(tmp_path):
    with contextlib.closing(ApiServer(tmp_path)) as server:
        yield server
