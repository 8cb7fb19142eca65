"""The C library's heap."""

import contextlib


def give_back_free_memory() -> None:
    """glibc otherwise keeps what a large message needed. Other libraries lack the call."""
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)
