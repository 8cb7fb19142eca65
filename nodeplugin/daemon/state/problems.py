"""What is wrong just now, for people to read.

No decision rests on a problem, so there is no getter.
"""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from nodeplugin.host.files import file_identity
from nodeplugin.store.versioned import UnreadableFileError
from nodeplugin.text import shorten

log = logging.getLogger(__name__)

MAX_MESSAGE_LENGTH = 2000


class Subject(NamedTuple):
    scope: Literal["node", "file", "pod", "group", "container"]
    key: str = ""  # a part of the node, a path, a pod's UID, a tenant or a container's id


NODE = Subject("node")


def of_container(container_id: str) -> Subject:
    return Subject("container", container_id)


class Problem(NamedTuple):
    kind: str  # one of a few fixed words
    subject: Subject
    message: str


def most_telling_first(problems: Iterable[Problem]) -> list[Problem]:
    """Sort problems so that many of one kind hide no other kind in a list that is cut.

    The node's own come first. The first of each kind then comes before the second of any.
    """
    seen = Counter[str]()

    def rank(problem: Problem) -> tuple[bool, int]:
        seen[problem.kind] += 1
        return problem.subject.scope not in ("node", "file"), seen[problem.kind]

    return sorted(problems, key=rank)


class Problems:
    """The open problems. Each is logged when it appears, and not on every pass."""

    def __init__(self) -> None:
        self._open: dict[Subject, dict[str, str]] = {}
        self._files: dict[Path, object] = {}  # each with its identity when it was reported
        self.revision = 0  # it goes up with each change

    def set(self, kind: str, message: str | None, subject: Subject = NODE) -> None:
        """Open or reword the subject's problem of this kind. A message of None closes it."""
        if message is None:
            if (kinds := self._open.get(subject)) and kinds.pop(kind, None):
                self.revision += 1
                if not kinds:
                    del self._open[subject]
            return
        message, kinds = shorten(message, MAX_MESSAGE_LENGTH), self._open.setdefault(subject, {})
        if kinds.get(kind) != message:
            kinds[kind] = message
            self.revision += 1
            log.warning("%s", message)

    def set_for_file(self, error: UnreadableFileError, consequence: str) -> None:
        """Report an unreadable file, until somebody removes or replaces it."""
        self._files[error.path] = file_identity(error.path)
        kind = "newer_file" if error.newer else "damaged_file"
        self.set(kind, f"{error}; {consequence}", Subject("file", str(error.path)))

    def set_for_job(self, job: str, error: Exception | None) -> None:
        message = f"failed while {job} ({error!r}); trying again" if error else None
        self.set("background", message, Subject("node", job))

    def forget(self, subject: Subject) -> None:
        self.revision += bool(self._open.pop(subject, None))

    def __iter__(self) -> Iterator[Problem]:
        """Iterate over a snapshot of the open problems."""
        for path in [path for path, was in self._files.items() if file_identity(path) != was]:
            del self._files[path]
            self.forget(Subject("file", str(path)))
        found = self._open.items()
        return iter([Problem(k, s, text) for s, kinds in found for k, text in kinds.items()])
