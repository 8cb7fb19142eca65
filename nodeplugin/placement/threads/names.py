"""Matches the names of threads against the patterns of `pin` and `housekeeping`."""

import fnmatch
import re
from collections.abc import Callable, Iterable
from functools import lru_cache

from nodeplugin.text import quote, some


@lru_cache(maxsize=1024)  # each container can have two, and each sweep asks for them again
def matcher(patterns: tuple[str, ...]) -> Callable[[str], object]:
    return re.compile("|".join(map(fnmatch.translate, patterns))).match


def listed(threads: Iterable[tuple[int, str]]) -> str:
    """Put the first few threads in words for a message, given the id and the name of each."""
    return some(f"{quote(name)} ({thread})" for thread, name in sorted(threads))
