"""A machine runs one cluster at a time. This module holds its lock and its scratch space."""

import fcntl
import json
import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from testbed import cgroups
from testbed.shell import ClusterError, say

# The paths are fixed, so that the next run finds whatever a killed one left behind.
WORK = Path("/var/tmp/nodeplugin-testbed")
_LOCK = Path("/run/nodeplugin-testbed.lock")
_RECORD = Path("/run/nodeplugin-testbed.json")
_ENABLED_CONTROLLERS = Path("/run/nodeplugin-testbed.controllers")


@dataclass(frozen=True, slots=True)
class Record:
    """A record holds what another process needs in order to use a running cluster."""

    owner_pid: int
    init_pid: int
    flavour: str
    guest: bool
    node: bool
    kept: bool = False

    def publish(self) -> None:
        draft = _RECORD.with_suffix(".new")
        draft.write_text(json.dumps(asdict(self)))
        draft.rename(_RECORD)


def require_root() -> None:
    if os.geteuid() != 0:
        raise ClusterError("a test cluster needs root, for its namespaces and cgroups: use sudo")


def running() -> Record | None:
    require_root()
    with _LOCK.open("a") as lock, suppress(FileNotFoundError):
        if not _try_lock(lock.fileno()):
            return Record(**json.loads(_RECORD.read_text()))
    return None


@contextmanager
def claim() -> Iterator[int]:
    """Wait until no cluster runs, yield the lock's descriptor, and clean up afterwards."""
    with _LOCK.open("a+") as lock:
        if not _try_lock(lock.fileno()):
            holder = _LOCK.read_text().strip()
            if holder == str(os.getpid()):
                raise ClusterError("this process already runs a cluster: shut that down first")
            say(f"waiting for the cluster of process {holder} (`hack/cluster down` if it is kept)")
            fcntl.flock(lock, fcntl.LOCK_EX)
        _LOCK.write_text(str(os.getpid()))
        try:
            _sweep()
            WORK.mkdir(mode=0o700)
            cgroups.create(_ENABLED_CONTROLLERS)
            yield lock.fileno()
        finally:
            with uninterrupted():
                _sweep()
                lock.truncate(0)


def held_by(pid: int) -> bool:
    return _LOCK.read_text() == str(pid)


def sweep_if_free() -> None:
    """Remove what a killed run left behind, unless a cluster is running."""
    with _LOCK.open("a") as lock:
        if _try_lock(lock.fileno()):
            _sweep()


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back a second Ctrl-C until the clean-up is done."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _sweep() -> None:
    _RECORD.unlink(missing_ok=True)
    cgroups.remove(_ENABLED_CONTROLLERS)
    if WORK.exists():
        shutil.rmtree(WORK)
