"""The fixtures that the unit tests share."""

import contextlib
import json

import pytest

from tests.hosts import Host
from tests.machines import write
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


@pytest.fixture
def command(rig, cli):
    """Return a function like that of `cli`, which runs a command against the rig's daemon."""
    return lambda *argv: cli(*argv, "--run-dir", rig.run_dir)


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


@pytest.fixture
def explain(rig, command):
    """Return a function that gives the report of `explain -f` on the one pod in some manifests."""

    def run(*documents, flags=()):
        file = write(rig.root / "pod.yaml", "\n---\n".join(map(json.dumps, documents)))
        out = command("explain", "-f", file, "--sysfs", rig.sysfs, "--json", *flags)[1]
        [pod] = json.loads(out)["pods"]
        return pod

    return run


@pytest.fixture
def pools(cli, sysfs, tmp_path):
    """Return a function that runs `pools` on a config's text or bytes.

    The machine comes from the `sysfs` fixture of the test's own module.
    """

    def run(content):
        path = tmp_path / "ours.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return cli("pools", "--config", path, "--sysfs", sysfs, "--kubelet-dir", tmp_path, "--json")

    return run
