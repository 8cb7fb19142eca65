"""Reads what a pod asks for under `nodeplugin.io/`, for the daemon and the webhook alike."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal

from msgspec import Struct

from nodeplugin import names
from nodeplugin.errors import BadInputError
from nodeplugin.text import parse_duration, plural, quote, shorten, suggest
from nodeplugin.topology import LEVELS, Level

ANY_POOL = "*"
MAX_VALUE_LENGTH = 1024

_MAX_UNKNOWN_KEYS = 8
_MAX_PATTERNS = 16
_MAX_PATTERN_LENGTH = 128
_MAX_THREAD_NAME = 15  # bytes; the kernel cuts a longer one
_MAX_WAKE_LATENCY = 1_000_000
_NEAR_TARGETS = {
    "resource": names.RESOURCE_NAME,
    "nic": r"(?!\.\.?$)[!-.0-9;-~]{1,15}",  # the kernel's rule, in ASCII: no slash, colon or space
    "volume": r"/[^\0]*",
    "pci": r"(?:[0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.[0-7]",
}


class Near(Struct, frozen=True):
    kind: str  # a key of _NEAR_TARGETS
    target: str

    def __str__(self) -> str:
        """Return the target escaped and cut, for messages. A volume's path may hold anything."""
        return shorten(f"{self.kind}:{self.target}")


class Wishes(Struct, frozen=True, omit_defaults=True):
    """What one container asks for through its pod's annotations and group label."""

    pools: tuple[str, ...] = ()
    fallback_after: float = 0.0
    preferred: Level = "numa"
    required: Level | None = None
    near: Near | None = None
    sticky_key: str = ""
    group: str = ""
    exclusive_pool: bool = False
    coschedule: Literal["preferred", "required", "isolate"] = "preferred"
    guard_after: float | None = None  # seconds from the start; None is no guard
    pin: tuple[str, ...] = ()  # patterns of thread names
    avoid_interrupts: bool = False
    wake_latency: int | None = None  # in microseconds
    governor: str = ""
    housekeeping: tuple[str, ...] = ()  # patterns of thread names
    threads: Literal["auto", "manual"] | None = None  # None leaves it to the node's config

    def imply_guard(self, budget: int) -> bool:
        return bool(budget or self.pin) or self.guard_after is not None

    @property
    def knobs(self) -> tuple[str, ...]:
        """The settings that the container wants tuned, named as in `Config.knobs`."""
        return (
            (names.INTERRUPTS,) * self.avoid_interrupts
            + (names.WAKE_LATENCY,) * (self.wake_latency is not None)
            + ((f"{names.GOVERNOR}:{self.governor}",) if self.governor else ())
        )


class PodWishes:
    """The wishes of all of a pod's containers, with each annotation read once at most."""

    def __init__(self, annotations: Mapping[str, str], labels: Mapping[str, str]) -> None:
        self._annotations = annotations
        self._group = labels.get(names.GROUP_LABEL, "")
        self._keys: dict[str, dict[str, str]] = {"": {}}  # by container, then by word
        for key, word, container in _our_keys(annotations):
            if word in _KEYS:
                self._keys.setdefault(container, {})[word] = key
        self._values: dict[str, Any] = {}  # by key, as are the faults
        self._faults: dict[str, str] = {}

    def of(self, container: str) -> Wishes:
        if faults := self.faults(container):
            raise BadInputError("; ".join(faults))
        chosen = self._chosen(container).items()
        return Wishes(group=self._group, **{_KEYS[w][0]: self._values[key] for w, key in chosen})

    def faults(self, container: str) -> list[str]:
        chosen = self._chosen(container)
        for word, key in chosen.items():
            if key not in self._values and key not in self._faults:
                self._read(word, key)
        return [self._faults[key] for key in chosen.values() if key in self._faults]

    def _chosen(self, container: str) -> dict[str, str]:
        return self._keys[""] | self._keys.get(container, {})

    def _read(self, word: str, key: str) -> None:
        _, read = _KEYS[word]
        try:
            self._values[key] = read(_bounded(self._annotations[key]))
        except BadInputError as error:
            self._faults[key] = f"annotation {shorten(key)}: {error}"


def parse_wishes(
    annotations: Mapping[str, str], labels: Mapping[str, str], container: str
) -> Wishes:
    """Read one container's wishes. A key that ends in the container's name beats the pod's key."""
    if not annotations:
        return Wishes(group=labels.get(names.GROUP_LABEL, ""))
    return PodWishes(annotations, labels).of(container)


def read_value(word: str, text: str) -> dict[str, Any]:
    """Read one annotation's value, and return it under the name of its field in `Wishes`."""
    field, read = _KEYS[word]
    return {field: read(_bounded(text))}


def unknown_keys(annotations: Mapping[str, str]) -> list[str]:
    """Return messages about the first few annotations under our prefix that we do not know."""
    misplaced = {"group": "it is a label", "shared-cpu-percent": "it is a resource limit"}
    unknown = sorted((key, word) for key, word, _ in _our_keys(annotations) if word not in _KEYS)
    messages = [
        f"unknown annotation {quote(key)}; {misplaced.get(word) or suggest(word, _KEYS)}"
        for key, word in unknown[:_MAX_UNKNOWN_KEYS]
    ]
    if more := len(unknown) - len(messages):
        messages.append(f"and {plural(more, 'more unknown annotation')}")
    return messages


def nics_named(annotations: Mapping[str, str]) -> set[Near]:
    """Return every well-formed `near: nic:` in a pod, whichever container it is for."""
    values = (annotations[key] for key, word, _ in _our_keys(annotations) if word == "near")
    found = (re.fullmatch(f"nic:({_NEAR_TARGETS['nic']})", value.strip()) for value in values)
    return {Near("nic", match[1]) for match in found if match}


def _our_keys(annotations: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    """Yield each of our annotations as its whole key, its word, and its container or ""."""
    for key in annotations:
        if key.startswith(names.PREFIX):
            word, _, container = key.removeprefix(names.PREFIX).partition(".")
            yield key, word, container


def _bounded(text: str) -> str:
    if len(text) > MAX_VALUE_LENGTH:
        raise BadInputError(f"{quote(text)} is too long; use up to {MAX_VALUE_LENGTH} characters")
    return text.strip()


def _pool_list(text: str) -> tuple[str, ...]:
    pools = tuple(dict.fromkeys(name.strip() for name in text.removesuffix(",").split(",")))
    if not all(name == ANY_POOL or re.fullmatch(names.POOL_NAME, name) for name in pools):
        raise BadInputError(f"bad {quote(text)}; use pool names or *, such as numa1,numa0,*")
    return pools


def _one_of(*choices: str) -> Callable[[str], str]:
    def read(text: str) -> str:
        if text not in choices:
            raise BadInputError(f"bad {quote(text)}; use one of {', '.join(choices)}")
        return text

    return read


def _near(text: str) -> Near:
    kind, _, target = text.partition(":")
    if kind not in _NEAR_TARGETS or not re.fullmatch(_NEAR_TARGETS[kind], target):
        raise BadInputError(
            f"bad {quote(text)}; use resource:DOMAIN/NAME, nic:NAME, volume:/PATH "
            "or pci:0000:3b:00.0"
        )
    return Near(kind, target)


def _sticky_key(text: str) -> str:
    if not 0 < len(text) <= 253:
        raise BadInputError(f"bad {quote(text)}; use 1 to 253 characters of text")
    return text


def _guard(text: str) -> float | None:
    if text in ("true", "false"):
        return 0.0 if text == "true" else None
    try:
        return parse_duration(text)
    except BadInputError:
        raise BadInputError(f"bad {quote(text)}; use true, false or a delay such as 5s") from None


def _patterns(text: str) -> tuple[str, ...]:
    patterns = tuple(dict.fromkeys(each.strip() for each in text.removesuffix(",").split(",")))
    if not all(patterns) or len(patterns) > _MAX_PATTERNS or not text.isprintable():
        raise BadInputError(
            f"bad {quote(text)}; use up to {_MAX_PATTERNS} thread names, such as pmd-*,reactor_*"
        )
    for pattern in patterns:
        if len(pattern) > _MAX_PATTERN_LENGTH:
            raise BadInputError(
                f"{quote(pattern)} is too long; use up to {_MAX_PATTERN_LENGTH} characters in "
                "a pattern"
            )
        # A range is compiled character by character, and one beyond ASCII can span thousands.
        if "[" in pattern and not pattern.isascii():
            raise BadInputError(
                f"{quote(pattern)} has a [set] and is not ASCII; use ? for each other character"
            )
        shortest = re.sub(r"\[!?.[^]]*]", "?", pattern).replace("*", "")
        if len(shortest.encode()) > _MAX_THREAD_NAME:
            raise BadInputError(
                f"{quote(pattern)} can match no thread, as the kernel cuts names to "
                f"{_MAX_THREAD_NAME} bytes; use the name that ps -L shows"
            )
    return patterns


def _wake_latency(text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,7})us", text)
    if not found or int(found[1]) > _MAX_WAKE_LATENCY:
        raise BadInputError(f"bad {quote(text)}; use 0us to {_MAX_WAKE_LATENCY}us, such as 10us")
    return int(found[1])


def _governor(text: str) -> str:
    if not re.fullmatch(names.GOVERNOR_NAME, text):
        raise BadInputError(f"bad {quote(text)}; use a governor's name, such as performance")
    return text


_KEYS: Mapping[str, tuple[str, Callable[[str], object]]] = {
    "pool": ("pools", _pool_list),
    "fallback-after": ("fallback_after", parse_duration),
    "preferred-topology": ("preferred", _one_of(*LEVELS)),
    "required-topology": ("required", _one_of(*LEVELS)),
    "near": ("near", _near),
    "sticky-key": ("sticky_key", _sticky_key),
    "exclusive-pool": ("exclusive_pool", lambda text: _one_of("true", "false")(text) == "true"),
    "coschedule": ("coschedule", _one_of("preferred", "required", "isolate")),
    "guard": ("guard_after", _guard),
    "pin": ("pin", _patterns),
    "housekeeping": ("housekeeping", _patterns),
    "threads": ("threads", _one_of("auto", "manual")),
    names.INTERRUPTS: ("avoid_interrupts", lambda text: bool(_one_of("avoid")(text))),
    names.WAKE_LATENCY: ("wake_latency", _wake_latency),
    names.GOVERNOR: ("governor", _governor),
}
