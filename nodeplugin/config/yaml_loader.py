"""PyYAML's composer, made to take any blank for a space and to stop at our limits."""

import re

import yaml

from nodeplugin.errors import BadInputError

MAX_BYTES = 1024 * 1024
MAX_VALUES = 20_000  # with aliases expanded
MAX_DEPTH = 32

_WIDE_TAB = "\t\0\0\0"  # four columns; YAML allows no NUL, so the padding is always ours


class Tally:
    """How much of a file has been read so far."""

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


class Loader(yaml.BaseLoader):
    """YAML rejects the tabs and no-break spaces that editors and web pages put in the layout.

    The scanner finds the layout with `peek`, where it sees spaces in their place. It takes each
    value with `prefix`, where it gets what was written.
    """

    def __init__(self, text: str) -> None:
        super().__init__(text.replace("\t", " " * len(_WIDE_TAB)).replace("\xa0", " "))
        self._written = text.replace("\t", _WIDE_TAB)
        self._tally = Tally()
        self._depth = 0

    def prefix(self, length: int = 1) -> str:
        written = self._written[self.index : self.index + length]
        # Padding is left when a block's indentation ends inside a tab.
        return written.replace(_WIDE_TAB, "\t").replace("\0", " ")

    def fetch_more_tokens(self) -> None:
        try:
            super().fetch_more_tokens()
        except (ValueError, OverflowError):  # the scanner calls chr() and int() unchecked
            raise yaml.MarkedYAMLError(
                problem="an escape or a version is out of range; correct it",
                problem_mark=self.get_mark(),
            ) from None

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        """Stop early, as composing is recursive and keeps every value and its tag."""
        event = self.peek_event()  # type: ignore[no-untyped-call]
        self._tally.add_value(self._depth)
        self._tally.add_text(getattr(event, "tag", None) or "")
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node


Loader.add_implicit_resolver(
    "tag:yaml.org,2002:null", re.compile(r"(?:~|null|Null|NULL|)$"), ["~", "n", "N", ""]
)
