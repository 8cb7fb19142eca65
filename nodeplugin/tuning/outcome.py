"""Collects the faults and remarks of one pass of the reconciler."""

from collections.abc import Iterator
from contextlib import contextmanager

from nodeplugin.errors import BadInputError
from nodeplugin.text import some


class Outcome:
    """The messages of one pass.

    Each `what` is a template such as "the governor of CPU {}", so that one message can name all the
    CPUs or interrupts that it holds for.
    """

    def __init__(self) -> None:
        self._faults: dict[tuple[str, str], list[int]] = {}
        self._given_up: dict[str, list[int]] = {}

    def fault(self, what: str, number: int, why: str) -> None:
        self._faults.setdefault((what, why), []).append(number)

    def give_up(self, what: str, number: int) -> None:
        self._given_up.setdefault(what, []).append(number)

    @contextmanager
    def trying(self, what: str, number: int) -> Iterator[None]:
        """Record an error in the block as a fault, so that it holds up no other setting."""
        try:
            yield
        except (OSError, BadInputError) as error:
            why = isinstance(error, OSError) and error.strerror
            self.fault(what, number, f"cannot set it ({why or error})")

    @property
    def faults(self) -> list[str]:
        return [f"{what.format(some(ns))}: {why}" for (what, why), ns in self._faults.items()]

    @property
    def remarks(self) -> list[str]:
        return [
            f"{what.format(some(numbers))}: another program has set it, so it is not put back"
            for what, numbers in self._given_up.items()
        ]
