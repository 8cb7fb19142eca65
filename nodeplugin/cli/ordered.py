"""The program in which a daemon runs a command that was ordered through its SharedCpuNode.

It takes the command's own arguments, and prints an answer that is small enough for that object.
"""

import contextlib
import io
import json
import os
import sys
import threading
from collections import Counter
from typing import Any

import msgspec

from nodeplugin import cli
from nodeplugin.apiserver.measuring import MAX_REPORT_BYTES, Answer, Cut
from nodeplugin.text import shorten


def answer(argv: list[str]) -> Answer:
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        contextlib.suppress(SystemExit),  # argparse has said why
    ):
        cli.main(argv)
    if not out.getvalue():
        last = err.getvalue().strip().rpartition("\n")[2].removeprefix("nodeplugin: ")
        return Answer(state="failed", error=shorten(last or "it gave no report", 1000))
    return fitted(json.loads(out.getvalue()))


def fitted(report: object) -> Answer:
    """Shorten the report's longest lists until it fits, and count what they lose."""
    most = MAX_REPORT_BYTES
    while most:
        cut = Counter[str]()
        text = json.dumps(_shortened(report, "", most, cut), separators=(",", ":"))
        if len(text) <= MAX_REPORT_BYTES:
            return Answer(state="done", report=text, cut=tuple(Cut(*each) for each in cut.items()))
        most = min(most - 1, int(most * max(MAX_REPORT_BYTES / len(text), 0.5)))
        most = min(most, _longest(report))
    return Answer(state="failed", error="its report is too large; run the command on the node")


def _longest(value: object) -> int:
    if isinstance(value, dict):
        return max(map(_longest, value.values()), default=0)
    return max([len(value), *map(_longest, value)]) if isinstance(value, list) else 0


def _shortened(value: Any, key: str, most: int, cut: Counter[str]) -> object:
    if isinstance(value, dict):
        return {name: _shortened(each, name, most, cut) for name, each in value.items()}
    if not isinstance(value, list):
        return value
    if len(value) > most:
        cut[key] += len(value) - most
        # Threads come in the order of their ids, and the idle ones are missed least.
        value = sorted(value, key=lambda each: -each.get("busy", 0) if type(each) is dict else 0)
    return [_shortened(each, key, most, cut) for each in value[:most]]


def _end_with_input() -> None:
    """The daemon holds the other end of stdin, which closes however the daemon ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_input, daemon=True).start()
    sys.stdout.buffer.write(msgspec.json.encode(answer(sys.argv[1:])))
