"""This module keeps a cluster up after the command that booted it has returned."""

import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace

from testbed import workspace
from testbed.cluster import Cluster
from testbed.shell import ClusterError, say, wait_for

Boot = Callable[[], AbstractContextManager[Cluster]]


def keep(boot: Boot) -> bool:
    """Enter `boot()` in a process that stays behind, and return whether the cluster came up.

    If the boot fails, that process prints the reason.
    """
    workspace.require_root()
    if (record := workspace.running()) and record.kept:
        raise ClusterError("a cluster is already kept up: `hack/cluster down` ends it")
    reader, writer = os.pipe()
    sys.stdout.flush()
    if (keeper := os.fork()) == 0:
        os.close(reader)
        _hold(boot, writer)
    os.close(writer)
    ready = False
    try:
        ready = os.read(reader, 1) != b""
    except KeyboardInterrupt:
        os.kill(keeper, signal.SIGTERM)
        raise
    finally:
        os.close(reader)
        if not ready:
            os.waitpid(keeper, 0)
    return ready


def release() -> None:
    """Shut the kept cluster down."""
    record = workspace.running()
    if record is None:
        workspace.sweep_if_free()
        say("no cluster is up")
    elif not record.kept:
        raise ClusterError(f"the cluster belongs to process {record.owner_pid}, and ends with it")
    else:
        os.kill(record.owner_pid, signal.SIGTERM)
        wait_for(lambda: not workspace.held_by(record.owner_pid), "the cluster to shut down")
        say("the cluster is gone")


def _hold(boot: Boot, ready: int) -> None:
    try:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt), boot() as cluster:
            replace(cluster.record, kept=True).publish()
            sys.stdout.flush()
            null = os.open(os.devnull, os.O_RDWR)
            # The streams are given up, because a pipe that reads our output would otherwise never
            # end.
            for stream in range(3):
                os.dup2(null, stream)
            os.write(ready, b"!")
            while True:
                signal.pause()
    except ClusterError as error:
        print(f"error: {error}", file=sys.stderr)
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)
