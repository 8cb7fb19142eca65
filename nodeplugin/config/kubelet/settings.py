"""Merges the kubelet's CPU settings from its files and flags, as the kubelet does."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nodeplugin.config.documents import Value
from nodeplugin.config.kubelet.amounts import reserved_count
from nodeplugin.config.kubelet.keys import (
    AMOUNT_OF_FLAG,
    DRIVER,
    ENDPOINT,
    ENFORCED,
    FAIL_CGROUP_V1,
    GATES,
    GATES_FLAG,
    KEY_OF_FLAG,
    OPTIONS,
    POLICY,
    RESERVED,
    RESERVED_CGROUPS,
    STRICT_OPTION,
    YAML_FALSE,
    YAML_TRUE,
    Fields,
    Unknown,
    Version,
)
from nodeplugin.config.node_facts import KERNEL_KEEPS_PINNING_SINCE
from nodeplugin.config.values import parse_cpus
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.errors import BadInputError
from nodeplugin.text import quote

_TRUE = ("1", "t", "T", "true", "True", "TRUE")  # as Go reads them
_FALSE = ("0", "f", "F", "false", "False", "FALSE")


@dataclass(frozen=True, slots=True)
class Origin:
    """The file or flag that set one of the kubelet's keys."""

    name: str  # a file's path, or a flag without its dashes
    is_flag: bool = False

    def __str__(self) -> str:
        return f"the flag --{self.name}" if self.is_flag else self.name


@dataclass(frozen=True, slots=True)
class KubeletFault:
    """One reason for which a kubelet would not start."""

    origin: Origin
    cause: str
    fix: str | None = None  # None when the cause says enough


@dataclass(frozen=True, slots=True)
class KubeletSettings:
    """The kubelet's settings that bear on CPUs, with the kubelet's own defaults.

    A key that is listed in `unknown` also holds its default, which must not be relied on.
    """

    policy: str = "none"
    reserved: CpuSet = NO_CPUS
    options: Mapping[str, bool] = field(default_factory=dict)
    topology_policy: str = "none"
    topology_scope: str = "container"
    cgroup_driver: str = "cgroupfs"
    origins: Mapping[str, Origin] = field(default_factory=dict)  # who set each key last
    sources: tuple[str, ...] = ()  # every file read, in order
    endpoint: str = "unix:///run/containerd/containerd.sock"
    reserved_cgroups: tuple[str, ...] = ()  # the keys that are set
    enforced: tuple[str, ...] = ("pods",)
    fail_cgroup_v1: bool | None = None  # None if unset, as the default depends on the version
    gates: Mapping[str, bool] = field(default_factory=dict)  # only those that are stated
    reserved_count: int | None = None  # how many CPUs it picks itself, if it reserves by amount
    unknown: Mapping[str, str] = field(default_factory=dict)  # each key, with why
    witnesses: Mapping[str, str] = field(default_factory=dict)  # any source but a file or flag
    faults: tuple[KubeletFault, ...] = ()  # why a kubelet would not start with them

    @property
    def strict(self) -> bool:
        return self.options.get(STRICT_OPTION, False)

    def where(self, key: str) -> str:
        """Name the file or flag in which a change to `key` would take effect."""
        return str(self.origins.get(key) or (self.sources or ("the kubelet's config",))[-1])

    def source(self, key: str) -> str | None:
        """Say where we learnt the value of `key`, or return None if the value is unknown."""
        told = self.witnesses.get(key) or self.origins.get(key) or "the kubelet's default"
        return None if key in self.unknown else str(told)

    def flags_in_force(self) -> list[str]:
        return [str(origin) for origin in self.origins.values() if origin.is_flag]

    def told(self, witness: str, keys: Collection[str], **values: Any) -> "KubeletSettings":
        """Return a copy with new `values`, and record `witness` as the source of their `keys`.

        A witness is a source other than a file or flag, such as the running kubelet's /configz.
        """
        return replace(
            self,
            unknown={key: why for key, why in self.unknown.items() if key not in keys},
            witnesses={**self.witnesses, **dict.fromkeys(keys, witness)},
            **values,
        )


def merge(
    files: Sequence[tuple[str, Fields]],
    flags: Sequence[tuple[str, str]] = (),
    under: Fields | None = None,
) -> KubeletSettings:
    """Merge the kubelet's files and flags into its settings, starting from the fields in `under`.

    A later file wins, and CPU manager options are merged one by one. Flags beat every file, and
    options given as flags replace all those of the files.
    """
    fields, origins = dict(under or {}), {}
    for name, layer in files:
        for key, value in layer.items():
            before = fields.get(key)
            if isinstance(before, dict) and isinstance(value, dict):
                value = before | value
            fields[key], origins[key] = value, Origin(name)
    options: Fields = {}
    enforced: list[Value] = []
    for flag, text in flags:
        if key := KEY_OF_FLAG.get(flag, ""):
            if key == OPTIONS and text:  # each flag is one pair, commas and all
                option, _, setting = text.partition("=")
                options[option.strip()] = setting.strip()
            elif key == ENFORCED:
                enforced += filter(None, text.split(","))
            elif key == FAIL_CGROUP_V1:
                text = text or "true"  # a boolean flag needs no value
            gathered: Fields = {OPTIONS: options, ENFORCED: enforced}
            fields[key], origins[key] = gathered.get(key, text), Origin(flag, is_flag=True)
    for key in (GATES, *AMOUNT_OF_FLAG.values()):
        origins.pop(key, None)
    settings = _settings(fields, origins, tuple(name for name, _ in files))
    settings = replace(settings, gates=_gates(fields.get(GATES), flags))
    return _by_amount(settings, reserved_count(fields, flags))


def _by_amount(settings: KubeletSettings, count: int | None) -> KubeletSettings:
    """Mark the reserved CPUs as unknown if the kubelet picks them itself.

    Its choice depends on its version and its options, so only the kubelet can tell it.
    """
    if (
        settings.policy != "static"
        or settings.reserved
        or RESERVED in settings.unknown
        or count == 0
    ):
        return settings
    why = "the kubelet picks CPUs itself, to cover kubeReserved and systemReserved"
    return replace(settings, reserved_count=count, unknown={**settings.unknown, RESERVED: why})


def _gates(in_files: Value, flags: Sequence[tuple[str, str]]) -> dict[str, bool]:
    """Merge the feature gates one by one, with the flags' over the files'."""
    stated = dict(in_files) if isinstance(in_files, dict) else {}
    for pair in (pair for flag, text in flags if flag == GATES_FLAG for pair in text.split(",")):
        name, _, value = pair.partition("=")
        stated[name.strip()] = value.strip()
    return {name: on for name, value in stated.items() if (on := _boolean(value)) is not None}


def _settings(
    fields: Fields, origins: dict[str, Origin], sources: tuple[str, ...]
) -> KubeletSettings:
    unknown = {key: str(why) for key, why in fields.items() if isinstance(why, Unknown)}
    fields = {key: value for key, value in fields.items() if key not in unknown}
    usual = KubeletSettings()

    def word(key: str, default: str) -> str:
        value = fields.get(key) or default
        if not isinstance(value, str):
            raise BadInputError(f"{origins[key]}: {key} {quote(value)} must be one word")
        return value.strip()

    try:
        reserved = parse_cpus(fields.get(RESERVED))
    except BadInputError as error:
        raise BadInputError(f"{origins[RESERVED]}: {RESERVED}: {error}") from None
    options, enforced = fields.get(OPTIONS) or {}, fields.get(ENFORCED)
    if not isinstance(options, dict):
        raise BadInputError(
            f"{origins[OPTIONS]}: {OPTIONS} {quote(options)} must be a map, "
            f'such as {{{STRICT_OPTION}: "true"}}'
        )
    return KubeletSettings(
        policy=word(POLICY, usual.policy),
        reserved=reserved,
        options={name: on in _TRUE for name, on in options.items() if on},
        topology_policy=word("topologyManagerPolicy", usual.topology_policy),
        topology_scope=word("topologyManagerScope", usual.topology_scope),
        cgroup_driver=word(DRIVER, usual.cgroup_driver),
        origins=origins,
        sources=sources,
        endpoint=word(ENDPOINT, usual.endpoint),
        reserved_cgroups=tuple(key for key in RESERVED_CGROUPS if fields.get(key)),
        enforced=tuple(map(str, enforced)) if isinstance(enforced, list) else usual.enforced,
        fail_cgroup_v1=_boolean(fields.get(FAIL_CGROUP_V1)),
        unknown=unknown,
        faults=tuple(_faults(fields, options, origins)),
    )


def _boolean(value: Value) -> bool | None:
    if value in _TRUE + YAML_TRUE:
        return True
    return False if value in _FALSE + YAML_FALSE else None


def _faults(fields: Fields, options: Fields, origins: dict[str, Origin]) -> Iterator[KubeletFault]:
    """Yield the faults that only the merged settings show. `rules.py` checks each file alone."""
    if (policy := fields.get(POLICY)) and policy not in ("none", "static"):
        cause = f"{POLICY} {quote(policy)}"
        yield KubeletFault(origins[POLICY], cause, "write static, in lower case")
    for name, value in options.items():
        if value is not None and value not in _TRUE + _FALSE:
            cause = f"option {quote(name)} is {quote(value)}, not true or false"
            fix = "repeat the flag for each option" if "," in str(value) else None
            yield KubeletFault(origins[OPTIONS], cause, fix)
    if cpus := fields.get(RESERVED):
        if not isinstance(cpus, str) or not re.fullmatch(r"[0-9,-]*[0-9]", cpus):
            cause = f'{RESERVED} {quote(cpus)} must be written as "0-1,8"'
            yield KubeletFault(origins[RESERVED], cause)
        for key in filter(fields.get, RESERVED_CGROUPS):
            fix = f'set it to "", and take its entry out of {ENFORCED}'
            yield KubeletFault(origins[key], f"{key} cannot be set beside {RESERVED}", fix)


def can_borrow(kubelet: KubeletSettings, kernel: Version | None) -> bool:
    """Say whether `sharedCpus: unallocated` would work with this kubelet as it is."""
    is_static = POLICY not in kubelet.unknown and kubelet.policy == "static"
    return is_static and (kernel or ()) >= KERNEL_KEEPS_PINNING_SINCE
