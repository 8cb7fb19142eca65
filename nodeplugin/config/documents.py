"""YAML and JSON as people save them, read into dicts, lists and strings.

Scalars stay text, because YAML would read the CPU list `010` as eight and `2.10` as 2.1.
"""

import codecs
from typing import TypeAlias

import yaml

from nodeplugin.errors import BadInputError
from nodeplugin.text import printable, quote

Value: TypeAlias = "str | list[Value] | dict[str, Value] | None"

MAX_BYTES = 1024 * 1024
MAX_VALUES = 20_000  # with aliases expanded
MAX_DEPTH = 32


def decode(data: bytes) -> str:
    if len(data) > MAX_BYTES:
        raise BadInputError("the file is over 1 MiB; check that it is the right one")
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    else:
        encoding = "utf-8-sig"
    # Keys and values are ASCII, so a stray byte is either in a comment or gets quoted back.
    text = data.decode(encoding, errors="replace")
    return text.replace("\N{NO-BREAK SPACE}", " ").rstrip("\x1a")


def parse_documents(data: bytes) -> list[Value]:
    """Every non-empty document in the file."""
    text = decode(data).replace("\t", "    ")  # YAML rejects tabs, which JSON files often have
    try:
        _check_size(text)
        reader = _Reader()
        found = [reader.read(node, 0) for node in yaml.compose_all(text, yaml.SafeLoader)]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        line = mark.line if mark else 0
        source = "".join(text.splitlines()[line : line + 1]).strip()
        problem = printable(error.problem or "")
        raise BadInputError(f"line {line + 1} {quote(source)} is not YAML: {problem}") from None
    except yaml.YAMLError:
        raise BadInputError("the file holds control characters; save it as plain text") from None
    return [document for document in found if document is not None]


def dig(document: Value, *keys: str) -> Value:
    """The value under nested keys, or None if any of them is missing."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def objects(documents: list[Value]) -> list[Value]:
    """The documents, with each `List` that `kubectl get -o yaml` prints taken apart."""
    found: list[Value] = []
    for document in documents:
        items = dig(document, "items")
        is_list = str(dig(document, "kind")).endswith("List")
        found += items if is_list and isinstance(items, list) else [document]
    return found


def _check_size(text: str) -> None:
    """Stop early, as composing is recursive and keeps every value."""
    depth = 0
    for values, event in enumerate(yaml.parse(text, yaml.SafeLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        _check_limits(values, depth)


def _check_limits(values: int, depth: int) -> None:
    if values > MAX_VALUES or depth > MAX_DEPTH:
        raise BadInputError(
            f"the file has over {MAX_VALUES} values or {MAX_DEPTH} levels; "
            "check that it is the right one"
        )


class _Reader:
    def __init__(self) -> None:
        self._values = 0

    def read(self, node: yaml.Node, depth: int) -> Value:
        self._values += 1
        _check_limits(self._values, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth)
        return None if node.tag.endswith(":null") else str(node.value)

    def _mapping(self, node: yaml.MappingNode, depth: int) -> Value:
        merged: dict[str, Value] = {}
        own: dict[str, Value] = {}
        for key_node, value_node in node.value:
            line = key_node.start_mark.line + 1
            if not isinstance(key_node, yaml.ScalarNode):
                raise BadInputError(f"line {line}: a key must be plain text; is it a template?")
            key, value = key_node.value, self.read(value_node, depth + 1)
            if key == "<<" and isinstance(value, dict):
                merged |= value
            elif key in own:
                raise BadInputError(f"line {line}: key {quote(key)} appears twice; keep one")
            else:
                own[key] = value
        return merged | own
