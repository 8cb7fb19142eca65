"""Reports on a terminal. Nothing printed here is read as markup."""

import json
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
    """Long cells fold and are never cut, so a CPU list stays whole in 80 columns."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        result.add_column(header, overflow="fold")
    for row in rows:
        result.add_row(*(Text(printable(str(cell))) for cell in row))
    return result
