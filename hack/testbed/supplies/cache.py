"""A cached directory is built once, and built again only if the build was cut short."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from testbed.shell import say

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nodeplugin-testbed"


def cached(name: str, recipe: object, build: Callable[[Path], None]) -> Path:
    """Return the directory that `build` filled, building it again when `recipe` changes."""
    entry = CACHE / f"{name}-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:10]}"
    # A marker file shows that the build is complete. Renaming the finished directory would not
    # work, because conda writes the directory's path into programs.
    complete = CACHE / f"{entry.name}.complete"
    if complete.exists() and entry.exists():
        return entry
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / f".{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (complete.exists() and entry.exists()):
            say(f"preparing {name} (first use only)")
            complete.unlink(missing_ok=True)
            if entry.exists():
                shutil.rmtree(entry)
            entry.mkdir()
            build(entry)
            complete.touch()
    return entry
