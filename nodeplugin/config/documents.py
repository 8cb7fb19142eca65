"""Reads YAML and JSON, as people save them, into dicts, lists and strings.

Scalars stay text, because YAML would read the CPU list `010` as eight and `2.10` as 2.1.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TypeAlias

import yaml

from nodeplugin import names
from nodeplugin.config import letter_case, yaml_blanks, yaml_loader
from nodeplugin.errors import BadInputError
from nodeplugin.text import quote, shorten

Value: TypeAlias = "str | list[Value] | dict[str, Value] | None"

MAX_BYTES = yaml_loader.MAX_BYTES
_OBJECT_KEYS = ("kind", "metadata", "spec", "items", "data")
_KINDS = (  # those that are told by their kind
    *(names.POLICY_KIND, "PerformanceProfile", "KubeletConfig", "KubeletConfiguration"),
    *("ConfigMap", "List", "Pod", "ResourceClaim", "ResourceClaimTemplate"),
)


def decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise BadInputError("the file is over 1 MiB; check that it is the right one")
    # Our keys and values are ASCII, so a stray byte is either in a comment or gets quoted back.
    text = data.decode(json.detect_encoding(data), errors="replace")
    return text.rstrip("\x1a")  # the end-of-file mark of DOS


def parse_documents(data: bytes, last_wins: bool = False) -> list[Value]:
    """Return every non-empty document in the file.

    A repeated key is an error, unless `last_wins` lets its last value count, as Go programs do.
    """
    text = decode(data)
    found = _parse(text, last_wins)
    wide = None
    if yaml_blanks.may_have_wide_tabs(text):
        with suppress(BadInputError):
            wide = _parse(yaml_blanks.with_wide_tabs(text), last_wins)
    if wide not in (None, found):
        raise BadInputError(
            f"line {yaml_blanks.tabbed_line(text)} is indented with a tab and others with spaces, "
            "so the file's meaning depends on a tab's width; indent it with spaces alone"
        )
    return found


@contextmanager
def naming_stray_tabs(data: bytes) -> Iterator[None]:
    """Add to an error about a file's keys that a tab may have put one at another level."""
    try:
        yield
    except BadInputError as error:
        text = decode(data)
        if yaml_blanks.mixes_tabs_and_spaces(text):
            raise BadInputError(f"{_tab_note(text)}\n{error}") from None
        raise


def _tab_note(text: str, near: int = 1) -> str:
    return (
        f"line {yaml_blanks.tabbed_line(text, near)} is indented with a tab, which counts as four "
        "spaces; try indenting with spaces"
    )


def _parse(text: str, last_wins: bool) -> list[Value]:
    try:
        reader = _Reader(last_wins)
        roots = yaml_loader.compose_all(yaml_blanks.lay_out_with_spaces(text))
        found = [reader.read(root, 0) for root in roots]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line + 1 if mark else 1
        source = "".join(text.splitlines()[line - 1 : line]).strip()
        problem = shorten(error.problem or "")
        if yaml_blanks.tabbed_line(text):
            problem += f"; {_tab_note(text, line)}"
        raise BadInputError(f"line {line} {quote(source)} is not YAML: {problem}") from None
    except yaml.YAMLError:
        raise BadInputError("the file holds control characters; save it as plain text") from None
    return [document for document in found if document is not None]


def dig(document: Value, *keys: str) -> Value:
    """Return the value under nested keys, or None if any of them is missing."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def objects(documents: list[Value]) -> list[Value]:
    """Return the documents, with the items of each Kubernetes `List` in the list's place."""
    found: list[Value] = []
    for document in documents:
        items = dig(document, "items")
        is_list = str(dig(document, "kind")).endswith("List")
        found += items if is_list and isinstance(items, list) else [document]
    for each in (*documents, *found):
        letter_case.check_keys(each, _OBJECT_KEYS)
        letter_case.check_word("kind", dig(each, "kind"), _KINDS)
    return found


class _Reader:
    """Turns YAML nodes into values. Each use of an alias counts in full towards the limits."""

    def __init__(self, last_wins: bool) -> None:
        self._tally, self._last_wins = yaml_loader.Tally(), last_wins

    def read(self, node: yaml.Node, depth: int) -> Value:
        self._tally.add_value(depth)
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else self._text(node)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth)
        return [self.read(item, depth + 1) for item in node.value]

    def _text(self, node: yaml.ScalarNode) -> str:
        text: str = node.value
        self._tally.add_text(text)
        # JSON escapes an emoji as two surrogates. PyYAML leaves them apart, and UTF-8 has none.
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def _mapping(self, node: yaml.MappingNode, depth: int) -> Value:
        merged: dict[str, Value] = {}
        own: dict[str, Value] = {}
        for key_node, value_node in node.value:
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                raise BadInputError(f"line {line}: a key must be plain text; is it a template?")
            key, value = self._text(key_node), self.read(value_node, depth + 1)
            if key == "<<" and (inherited := _merge(value)) is not None:
                merged |= inherited
            elif key in own and not self._last_wins:
                raise BadInputError(f"line {line}: key {quote(key)} appears twice; keep one")
            else:
                own[key] = value
        return merged | own


def _merge(value: Value) -> dict[str, Value] | None:
    """Return the keys that a YAML merge (`<<`) brings in, or None if `value` cannot be merged.

    The value must be a map, or a list of maps in which the earlier map wins.
    """
    merged: dict[str, Value] = {}
    for source in value if isinstance(value, list) else [value]:
        if not isinstance(source, dict):
            return None
        for key, item in source.items():
            merged.setdefault(key, item)
    return merged
