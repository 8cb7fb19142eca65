"""Writes the log from a thread of its own, so that a blocked pipe never holds up the daemon."""

import contextlib
import logging
import os
import queue
import threading
import traceback

from nodeplugin.cli.log_line import log_line

MAX_QUEUED_LINES = 1000
_STDERR = 2


class _QueueHandler(logging.Handler):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._dropped = 0
        self._writer = threading.Thread(target=self._write, name="log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._lines.qsize() >= MAX_QUEUED_LINES:
            self._dropped += 1
            return
        if self._dropped:
            note = f"dropped {self._dropped} log lines while standard error was blocked"
            self._lines.put(log_line(record.created, "warning", note, self._as_json))
            self._dropped = 0
        message = record.getMessage()
        if record.exc_info:
            message += "\n" + "".join(traceback.format_exception(*record.exc_info))
        self._lines.put(log_line(record.created, record.levelname.lower(), message, self._as_json))

    def _write(self) -> None:
        while (line := self._lines.get()) is not None:
            data = line.encode()
            with contextlib.suppress(OSError):
                while data:
                    data = data[os.write(_STDERR, data) :]

    def close(self) -> None:
        self._lines.put(None)
        self._writer.join(timeout=0.5)
        super().close()


def start_logging(as_json: bool) -> None:
    logging.basicConfig(level=logging.WARNING, handlers=[_QueueHandler(as_json)])
    logging.getLogger("nodeplugin").setLevel(logging.INFO)
