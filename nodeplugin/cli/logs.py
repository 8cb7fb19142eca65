"""One line for each change, as text or JSON. A blocked log pipe never holds up the daemon."""

import contextlib
import json
import logging
import os
import queue
import threading
import time
import traceback

from nodeplugin.text import printable

MAX_QUEUED_LINES = 1000
MAX_MESSAGE_LENGTH = 8192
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
            self._lines.put(self._line(record.created, "warning", note))
            self._dropped = 0
        message = record.getMessage()
        if record.exc_info:
            message += "\n" + "".join(traceback.format_exception(*record.exc_info))
        self._lines.put(self._line(record.created, record.levelname.lower(), message))

    def _line(self, created: float, level: str, message: str) -> str:
        seconds = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(created))
        stamp = f"{seconds}.{int(created % 1 * 1000):03}Z"
        message = message[:MAX_MESSAGE_LENGTH]
        if self._as_json:
            return json.dumps({"time": stamp, "level": level, "message": message}) + "\n"
        return f"{stamp} {level} {printable(message)}\n"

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
