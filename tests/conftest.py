import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from nodeplugin.cli import main
from testbed import Cluster

pytest_plugins = ["tests.guest.prefetch", "tests.guest.second_try"]
pytest.register_assert_rewrite("tests.protection", "tests.real", "tests.releases", "tests.service")

# Seeded: the same examples on every run, unless NODEPLUGIN_EXAMPLES asks for a deeper search.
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
    from tests import real  # only after pytest knows to rewrite its assertions

    with real.tidy(cluster):
        yield


@pytest.fixture
def short_path():
    """For sockets, and for programs, which may not run from memory."""
    with tempfile.TemporaryDirectory() as root:
        yield Path(root)


@pytest.fixture
def cli(capsys):
    """Run a command in this process; return its exit code, output and errors."""

    def run(*argv):
        try:
            code = main([str(arg) for arg in argv])
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run
