"""These functions run commands, wait for conditions and report progress."""

import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from subprocess import CompletedProcess
from typing import TypeVar

T = TypeVar("T")
Argv = Sequence[str | Path]

CHECKOUT = Path(__file__).resolve().parents[2]
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_STARTED = time.monotonic()


class ClusterError(Exception):
    """The test cluster could not do what was asked; the message says why."""


def say(message: str) -> None:
    print(f"[{time.monotonic() - _STARTED:4.0f} s] {message}", file=sys.stderr, flush=True)


def tail(text: str, lines: int = 30) -> str:
    return "\n".join(text.splitlines()[-lines:])


def checked(done: CompletedProcess[str]) -> CompletedProcess[str]:
    if done.returncode != 0:
        output = tail(done.stdout + done.stderr)
        raise ClusterError(f"`{shlex.join(done.args)}` exited with {done.returncode}:\n{output}")
    return done


def run(
    argv: Argv, *, stdin: str | None = None, check: bool = True, timeout: float | None = None
) -> CompletedProcess[str]:
    words = [str(word) for word in argv]
    try:
        done = subprocess.run(
            words,
            input=stdin or "",
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise ClusterError(f"`{shlex.join(words)}` took over {timeout} s") from None
    return checked(done) if check else done


def wait_for(
    probe: Callable[[], T | None], what: str, timeout: float = 90, interval: float = 0.2
) -> T:
    """Return the first truthy value of `probe`. A ClusterError from it means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if value := probe():
                return value
            last = f"last value: {value!r}"
        except ClusterError as error:
            last = f"last error: {error}"
        if time.monotonic() >= deadline:
            raise ClusterError(f"waited {timeout:g} s in vain for {what}; {last}")
        time.sleep(interval)
