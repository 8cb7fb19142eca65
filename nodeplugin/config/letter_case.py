"""Refuses a key or a kind of a Kubernetes object that is in the wrong letter case.

Kubernetes does not know such a key, so reading on would give another result than its author meant.
"""

from collections.abc import Iterable

from nodeplugin.errors import BadInputError
from nodeplugin.text import quote


def check_word(what: str, word: object, known: Iterable[str]) -> None:
    for right in known:
        if isinstance(word, str) and word != right and word.lower() == right.lower():
            raise BadInputError(
                f"{what} {quote(word)} is in the wrong letter case; write {quote(right)}"
            )


def check_keys(mapping: object, known: Iterable[str]) -> None:
    names = tuple(known)
    for key in mapping if isinstance(mapping, dict) else ():
        check_word("key", key, names)


def check_fields(value: object, struct: type) -> None:
    """Check the keys of `value` against the fields of a msgspec Struct, at every depth."""
    from msgspec import inspect  # the daemon, which never calls this, need not load it

    pending = [(value, inspect.type_info(struct))]
    while pending:
        value, shape = pending.pop()
        if isinstance(shape, inspect.StructType) and isinstance(value, dict):
            check_keys(value, (field.encode_name for field in shape.fields))
            pending += ((value.get(field.encode_name), field.type) for field in shape.fields)
        elif isinstance(shape, inspect.CollectionType) and isinstance(value, list):
            pending += ((item, shape.item_type) for item in value)
        elif isinstance(shape, inspect.UnionType):
            pending += ((value, each) for each in shape.types)
