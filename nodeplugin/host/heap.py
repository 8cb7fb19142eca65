"""The C library's heap. Libraries other than glibc lack these calls."""

import contextlib

_ARENA_MAX = -8  # mallopt's M_ARENA_MAX


def give_back_free_memory() -> None:
    """glibc otherwise keeps what a large message needed."""
    _call("malloc_trim", 0)


def share_among_threads() -> None:
    """glibc otherwise keeps one for each thread, though ours seldom run at the same time."""
    _call("mallopt", _ARENA_MAX, 1)


def _call(name: str, *arguments: int) -> None:
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        getattr(ctypes.CDLL(None), name)(*arguments)
