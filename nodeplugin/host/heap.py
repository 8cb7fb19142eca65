"""Returns the C library's free memory to the system."""

import contextlib


def give_back_free_memory() -> None:
    """Trim the heap, as glibc otherwise keeps what a large message needed.

    Other C libraries lack the call, and then nothing happens.
    """
    with contextlib.suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)
