"""Reads YAML files from disk, and puts a file's name into the errors about it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nodeplugin.config.documents import MAX_BYTES, Value, parse_documents
from nodeplugin.errors import BadInputError
from nodeplugin.text import first_faults, shorten


def read_documents(path: Path, last_wins: bool = False) -> list[Value]:
    return parse_documents(read_bounded(path), last_wins)


def read_bounded(path: Path) -> bytes:
    """Read a file up to one byte past the size limit, so that the parser can refuse a huge one."""
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInputError(f"cannot read it ({error.strerror}); check the path") from None
    except ValueError:  # one file may name another
        raise BadInputError("no file can have this name; check the path") from None


@contextmanager
def blaming(origin: object) -> Iterator[None]:
    """Put `origin` before each line of a BadInputError, and cut a long list of them."""
    try:
        yield
    except BadInputError as error:
        name = shorten(origin, 400)
        lines = (f"{name}: {line}" for line in first_faults(str(error).splitlines()))
        raise BadInputError("\n".join(lines)) from None
