"""Loads YAML into PyYAML's nodes, and stops at our limits on size and depth."""

import re
from collections.abc import Iterator

import yaml

from nodeplugin.errors import BadInputError

MAX_BYTES = 1024 * 1024
MAX_VALUES = 20_000  # with aliases expanded
MAX_DEPTH = 32


class Tally:
    """Counts how much of a file has been read, and raises BadInputError past a limit."""

    def __init__(self) -> None:
        self._values = self._characters = 0

    def add_value(self, depth: int) -> None:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            raise BadInputError(
                f"the file has over {MAX_VALUES} values or {MAX_DEPTH} levels; "
                "check that it is the right one"
            )

    def add_text(self, text: str) -> None:
        self._characters += len(text)
        if self._characters > MAX_BYTES:
            raise BadInputError(
                "the file is over 1 MiB with its aliases and tags written out; repeat less"
            )


def compose_all(text: str) -> Iterator[yaml.Node]:
    """Yield each document's root. Raises yaml.YAMLError, or BadInputError past a limit."""
    loader = _BoundedLoader(text)
    try:
        while loader.check_node() and (root := loader.get_node()):
            yield root
    except BadInputError:
        raise
    except (ValueError, OverflowError):  # PyYAML calls chr() and int() unchecked
        raise yaml.MarkedYAMLError(
            problem="an escape or a version is out of range; correct it",
            problem_mark=loader.get_mark(),
        ) from None


class _BoundedLoader(yaml.BaseLoader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._tally = Tally()
        self._depth = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        """Check the limits at each node, as composing recurses and keeps every value and tag."""
        event = self.peek_event()  # type: ignore[no-untyped-call]
        self._tally.add_value(self._depth)
        self._tally.add_text(getattr(event, "tag", None) or "")
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


_BoundedLoader.add_implicit_resolver(
    "tag:yaml.org,2002:null", re.compile(r"(?:~|null|Null|NULL|)$"), ["~", "n", "N", ""]
)
