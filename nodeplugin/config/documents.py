"""Reads YAML and JSON, as people save them, into dicts, lists and strings.

Scalars stay text, because YAML would read the CPU list `010` as eight and `2.10` as 2.1.
"""

import json
from typing import TypeAlias

import yaml

from nodeplugin.config import yaml_loader
from nodeplugin.config.yaml_blanks import lay_out_with_spaces
from nodeplugin.errors import BadInputError
from nodeplugin.text import quote, shorten

Value: TypeAlias = "str | list[Value] | dict[str, Value] | None"

MAX_BYTES = yaml_loader.MAX_BYTES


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
    try:
        reader = _Reader(last_wins)
        roots = yaml_loader.compose_all(lay_out_with_spaces(text))
        found = [reader.read(root, 0) for root in roots]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line if mark else 0
        source = "".join(text.splitlines()[line : line + 1])
        problem = shorten(error.problem or "")
        if source.startswith("\t"):
            problem += "; a tab counts as four spaces, so try indenting with spaces"
        source = source.strip()
        raise BadInputError(f"line {line + 1} {quote(source)} is not YAML: {problem}") from None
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
