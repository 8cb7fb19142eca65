"""Every `cluster` fixture is made from the functions in this module."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pytest

from testbed import lifecycle
from testbed.cluster import Cluster
from testbed.crio import Crio
from testbed.flavours import FLAVOURS

# This holds the cluster that is running. pytest ends a session fixture only with the session, but a
# cluster has to be shut down before the next one boots.
_current = ExitStack()


def shut_down() -> None:
    _current.close()


@contextmanager
def only_cluster(flavour: str, *, guest: bool = False, node: bool = True) -> Iterator[Cluster]:
    """Yield a cluster for a fixture, after shutting down the one that an earlier fixture booted."""
    if os.geteuid() != 0:
        reason = "a real cluster needs root"
        if os.environ.get("CI") == "true":
            pytest.fail(f"{reason}, and CI must not skip it", pytrace=False)
        pytest.skip(reason)
    runtime = FLAVOURS[flavour].runtime
    if isinstance(runtime, Crio) and (missing := runtime.why_missing()):
        pytest.skip(missing)
    if os.environ.get("NODEPLUGIN_ATTACH") == "1":
        with lifecycle.attach() as kept:
            if (kept.flavour, kept.record.guest) != (flavour, guest):
                pytest.skip("the kept cluster is of another kind")
            yield kept
        return
    shut_down()
    with ExitStack() as mine:
        _current.callback(mine.close)
        yield mine.enter_context(lifecycle.boot(flavour, guest=guest, node=node))
