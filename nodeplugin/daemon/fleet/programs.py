"""Runs our own commands as programs, so that they cost the daemon neither memory nor time."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import nodeplugin
from nodeplugin.daemon.settings import Settings


def watch_flags(settings: Settings) -> dict[str, Path]:
    """Return the paths that `verify` and `top` need."""
    return {
        "--run-dir": settings.run_dir,
        "--cgroup-root": settings.cgroup_root,
        "--sysfs": settings.source.sysfs,
        "--irq-dir": settings.irq_dir,
    }


def run_module(
    module: str,
    words: Sequence[str],
    flags: Mapping[str, object],
    timeout: float,
    stdin: int | None = None,
) -> subprocess.CompletedProcess[bytes]:
    argv = ["nice", sys.executable, "-Pm", module, *words, "--json"]
    argv += [f"{flag}={value}" for flag, value in flags.items()]  # so no value passes for a flag
    environment = os.environ | {"PYTHONPATH": str(Path(nodeplugin.__file__).parents[1])}
    return subprocess.run(argv, stdin=stdin, capture_output=True, env=environment, timeout=timeout)


def last_words(done: subprocess.CompletedProcess[bytes]) -> str:
    said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return f"it was ended by signal {-done.returncode}" if done.returncode < 0 else said
