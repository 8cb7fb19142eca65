"""This plugin builds the guest while the unit tests run, as they mostly wait.

The first build takes minutes.
"""

import os
import subprocess
import sys

import pytest

from testbed.flavours import GUEST_FLAVOUR
from testbed.shell import CHECKOUT

_BUILD = f"""
from testbed import flavours
from testbed.guest import image
image.prepare(flavours.find("{GUEST_FLAVOUR}"))
"""
_BUILDER = pytest.StashKey[subprocess.Popen]()


def _folder(item):
    return item.path.relative_to(CHECKOUT / "tests").parts[0]


def pytest_collection_finish(session):
    wanted = {"unit", "guest"} <= set(map(_folder, session.items))
    if wanted and os.geteuid() == 0 and not session.config.option.collectonly:
        # If the build fails, the guest's fixture builds again and reports why.
        quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
        command = ["nice", "-n19", sys.executable, "-c", _BUILD]
        session.stash[_BUILDER] = subprocess.Popen(command, cwd=CHECKOUT / "hack", **quiet)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if _folder(item) != "unit":  # a cluster needs the CPUs to itself
        pytest_sessionfinish(item.session)


def pytest_sessionfinish(session):
    if builder := session.stash.get(_BUILDER, None):
        builder.wait()
