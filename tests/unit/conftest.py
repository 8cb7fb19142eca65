import contextlib

import pytest

from tests.standins.api_server import ApiServer
from tests.standins.claims import ClaimRig
from tests.standins.pages import free_port
from tests.standins.rig import temporary_rig


@pytest.fixture
def rig():
    with temporary_rig() as made:
        yield made
        print(made.log())  # pytest shows this after a failure


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def dra(rig):
    with contextlib.closing(ApiServer(rig.root)) as api:
        yield ClaimRig(rig, api)
        rig.kill()
