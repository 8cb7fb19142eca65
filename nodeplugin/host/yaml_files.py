"""YAML files on disk, with errors that name the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nodeplugin.config.documents import MAX_BYTES, Value, parse_documents
from nodeplugin.errors import BadInputError


def read_documents(path: Path) -> list[Value]:
    try:
        with path.open("rb") as file:
            return parse_documents(file.read(MAX_BYTES + 1))
    except OSError as error:
        raise BadInputError(f"cannot read it ({error.strerror}); check the path") from None


@contextmanager
def blaming(origin: object) -> Iterator[None]:
    """Put `origin` before each line of a BadInputError."""
    try:
        yield
    except BadInputError as error:
        lines = (f"{origin}: {line}" for line in str(error).splitlines())
        raise BadInputError("\n".join(lines)) from None
