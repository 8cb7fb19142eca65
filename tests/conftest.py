"""The fixtures, hooks and Hypothesis settings that all the tests share."""

import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from nodeplugin.cli import main
from testbed import Cluster

pytest_plugins = ["tests.guest.second_try"]
pytest.register_assert_rewrite(
    *(f"tests.{name}" for name in ("programs", "protection", "real", "releases", "service"))
)

# Every run tries the same examples, unless NODEPLUGIN_EXAMPLES asks for a deeper search.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("NODEPLUGIN_EXAMPLES", "100")),
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Add a real cluster's logs and events to a failure."""
    report = yield
    cluster = getattr(item, "funcargs", {}).get("cluster")
    if report.failed and isinstance(cluster, Cluster):
        report.sections.extend(cluster.diagnostics().items())
    return report


@pytest.fixture
def tidy(cluster):
    from tests import real  # imported late, so that pytest rewrites its assertions

    with real.tidy(cluster):
        yield


@pytest.fixture
def short_path():
    """Yield a directory on disk whose path is short enough for a socket.

    Programs can go there too, whereas a file system in memory may refuse to run them.
    """
    with tempfile.TemporaryDirectory() as root:
        yield Path(root)


@pytest.fixture
def cli(capsys):
    """Return a function that runs a command in this process.

    The function returns the command's exit code, output and errors.
    """

    def run(*argv):
        try:
            code = main([str(arg) for arg in argv])
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run
