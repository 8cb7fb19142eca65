"""Has the kernel say when a process or thread begins or ends on one CPU.

It takes a perf event that counts nothing. The kernel then has no work on that CPU but at a fork or
an exit. Its process events over netlink would do too, but only in the host's network namespace.
"""

import ctypes
import errno
import mmap
import os
import re
import struct

_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
_SOFTWARE, _DUMMY, _CLOSE_ON_EXEC = 1, 9, 8
_TASK, _WATERMARK = 1 << 13, 1 << 14
# The first version of perf_event_attr, with a wake-up after each byte of news.
_ATTRIBUTES = struct.pack("IIQ24xQI12x", _SOFTWARE, 64, _DUMMY, _TASK | _WATERMARK, 1)
_WRITTEN = struct.Struct("1024xQ")  # in the first page: the bytes that the second has ever had
_RECORD, _FORK = struct.Struct("I4xII16x"), 7  # its kind, the process and its parent


class ForkEvents:
    """A file that polls as readable once after each fork or exit. It takes two descriptors."""

    def __init__(self, cpu: int) -> None:
        """Raises OSError if the kernel, or a system call filter, does not allow it."""
        self._file, self._read_to = _open(cpu), 0
        try:
            # The kernel overwrites a read-only ring as it fills, so it never stops.
            self._ring = mmap.mmap(self._file, 2 * mmap.PAGESIZE, prot=mmap.PROT_READ)
        except OSError:
            os.close(self._file)
            raise

    def fileno(self) -> int:
        return self._file

    def take_parents(self) -> set[int]:
        """Return the processes that have forked since the last call. A new thread is no fork."""
        ring, page = self._ring, mmap.PAGESIZE
        [written] = _WRITTEN.unpack_from(ring)
        offsets = range(max(self._read_to, written - page), written, _RECORD.size)
        self._read_to = written
        records = (_RECORD.unpack_from(ring, page + offset % page) for offset in offsets)
        return {parent for kind, child, parent in records if kind == _FORK and child != parent}

    def close(self) -> None:
        self._ring.close()
        os.close(self._file)


def _open(cpu: int) -> int:
    system = os.uname()
    # There, closing the event waits for a kernel thread that a real-time poller can starve.
    if re.search("PREEMPT.RT", system.version):
        raise OSError(errno.ENOTSUP, "that is not safe on a real-time kernel")
    if system.machine not in _PERF_EVENT_OPEN:
        raise OSError(errno.ENOSYS, f"that is not built for {system.machine}")
    call, any_thread, no_group = _PERF_EVENT_OPEN[system.machine], -1, -1
    rest = map(ctypes.c_long, (any_thread, cpu, no_group, _CLOSE_ON_EXEC))
    attributes = ctypes.create_string_buffer(_ATTRIBUTES)
    file: int = ctypes.CDLL(None, use_errno=True).syscall(ctypes.c_long(call), attributes, *rest)
    if file < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"perf_event_open: {os.strerror(number)}")
    return file
