"""Keeps libraries from importing what they can do without, in commands that run for good."""

import contextlib
import sys
from collections.abc import Iterator


@contextlib.contextmanager
def hidden(*modules: str) -> Iterator[None]:
    absent = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]  # None fails an import
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]
