"""Prints reports on a terminal. Nothing printed here is read as markup."""

import json
import re
import textwrap
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from nodeplugin.text import printable


def console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)


def print_json(report: object) -> None:
    print(json.dumps(report, indent=2))


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Make a table whose long cells fold and are never cut, so that a CPU list stays whole."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        result.add_column(header, overflow="fold")
    for row in rows:
        result.add_row(*(Text(printable(str(cell))) for cell in row))
    return result


def print_item(label: str, text: str, style: str = "") -> None:
    """Print text that hangs under its label. Lines break at spaces only, so paths stay whole."""
    out, label = console(), printable(label)
    lines = textwrap.wrap(
        printable(text),
        max(out.width - len(label), 20),
        break_long_words=False,
        break_on_hyphens=False,
    )
    out.print(Text.assemble((label, style), f"\n{' ' * len(label)}".join(lines)), soft_wrap=True)


def print_command(command: str, indent: int = 5) -> None:
    """Print a shell command. A long one goes on after a backslash, so that it can be pasted."""
    out = console()
    words = re.findall(r"(?:'[^']*'|\S)+", printable(command))
    lines = [" " * indent + words[0]]
    for word in words[1:]:
        if len(lines[-1]) + len(word) + 3 > out.width:
            lines[-1] += " \\"
            lines.append(" " * (indent + 1))
        lines[-1] += f" {word}"
    out.print("\n".join(lines), style="cyan", soft_wrap=True)
