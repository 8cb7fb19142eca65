"""Formats one line of a log, as text or JSON."""

import json
import time

from nodeplugin.text import printable

MAX_MESSAGE_LENGTH = 8192


def log_line(created: float, level: str, message: str, as_json: bool) -> str:
    seconds = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(created))
    stamp = f"{seconds}.{int(created % 1 * 1000):03}Z"
    message = message[:MAX_MESSAGE_LENGTH]
    if as_json:
        return json.dumps({"time": stamp, "level": level, "message": message}) + "\n"
    return f"{stamp} {level} {printable(message)}\n"
