import contextlib
import tempfile
from pathlib import Path

import pytest

from tests.machines import MEMORY
from tests.standins.api_server import ApiServer
from tests.standins.claims import ClaimRig
from tests.standins.pages import free_port
from tests.standins.rig import Rig


@pytest.fixture
def rig():
    # Not tmp_path, which can be too long for a socket.
    with tempfile.TemporaryDirectory(prefix="rig-", dir=MEMORY) as root:
        made = Rig(Path(root).resolve())
        yield made
        made.close()
        log = made.log()
        print(log)
        assert "Traceback" not in log


@pytest.fixture
def port():
    return free_port()


@pytest.fixture
def dra(rig):
    with contextlib.closing(ApiServer(rig.root)) as api:
        yield ClaimRig(rig, api)
        rig.kill()
