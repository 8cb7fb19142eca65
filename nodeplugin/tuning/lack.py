"""Why a node cannot serve a knob. The daemon needs this even where it loads no other tuning."""

from typing import NamedTuple


class Lack(NamedTuple):
    cause: str
    fix: str

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}"
