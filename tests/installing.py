"""The ways in which the package reaches a user."""

import sys

from testbed.shell import CHECKOUT, run


def package_source(way, scratch):
    """Return a git URL or a new wheel for pip to install. A git URL has only what is committed."""
    if way == "git":
        return f"git+{CHECKOUT.as_uri()}"
    run([sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", scratch, CHECKOUT])
    [wheel] = scratch.glob("*.whl")
    return wheel
