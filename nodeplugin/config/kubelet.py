"""The kubelet's CPU settings, from the files and flags that hold them.

Only the keys named here are kept, so a token in the same file or command line goes no further.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from nodeplugin.config import profile
from nodeplugin.config.documents import Value, dig, objects, parse_documents
from nodeplugin.config.settings import parse_cpus
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.errors import BadInputError
from nodeplugin.text import quote

Version = tuple[int, ...]
Fields = dict[str, Value]

WHOLE_CORES_OPTION = "full-pcpus-only"
STRICT_OPTION = "strict-cpu-reservation"
STRICT_SINCE = (1, 32)
STRICT_UNGATED_SINCE = (1, 33)
ALPHA_OPTIONS_GATE = "CPUManagerPolicyAlphaOptions"

POLICY = "cpuManagerPolicy"
OPTIONS = "cpuManagerPolicyOptions"
RESERVED = "reservedSystemCPUs"
DRIVER = "cgroupDriver"
ENDPOINT = "containerRuntimeEndpoint"
ENFORCED = "enforceNodeAllocatable"
# The kubelet does not start with one of these beside reservedSystemCPUs.
RESERVED_CGROUPS = ("kubeReservedCgroup", "systemReservedCgroup")
KEY_OF_FLAG = {
    "cpu-manager-policy": POLICY,
    "cpu-manager-policy-options": OPTIONS,
    "reserved-cpus": RESERVED,
    "topology-manager-policy": "topologyManagerPolicy",
    "topology-manager-scope": "topologyManagerScope",
    "cgroup-driver": DRIVER,
    "container-runtime-endpoint": ENDPOINT,
    "enforce-node-allocatable": ENFORCED,
    "kube-reserved-cgroup": RESERVED_CGROUPS[0],
    "system-reserved-cgroup": RESERVED_CGROUPS[1],
}
KEYS = frozenset(KEY_OF_FLAG.values())
_TRUE = ("1", "t", "T", "true", "True", "TRUE")  # as Go reads them
_FALSE = ("0", "f", "F", "false", "False", "FALSE")


class Unknown(str):
    """In place of a value that a file cannot tell. Its text says why."""


@dataclass(frozen=True, slots=True)
class KubeletSettings:
    """The defaults are the kubelet's. A key in `unknown` has its default, which means nothing."""

    policy: str = "none"
    reserved: CpuSet = NO_CPUS
    options: Mapping[str, bool] = field(default_factory=dict)
    topology_policy: str = "none"
    topology_scope: str = "container"
    cgroup_driver: str = "cgroupfs"
    origins: Mapping[str, str] = field(default_factory=dict)  # who set each key last
    sources: tuple[str, ...] = ()  # every file read, in order
    endpoint: str = "unix:///run/containerd/containerd.sock"
    reserved_cgroups: tuple[str, ...] = ()  # the keys that are set
    enforced: tuple[str, ...] = ("pods",)
    unknown: Mapping[str, str] = field(default_factory=dict)  # each key, with why
    witnesses: Mapping[str, str] = field(default_factory=dict)  # who told a key, if no file did
    faults: tuple[str, ...] = ()  # why a kubelet would not start with them

    @property
    def strict(self) -> bool:
        return self.options.get(STRICT_OPTION, False)

    def where(self, key: str) -> str:
        """The place in which a change to `key` would take effect."""
        return self.origins.get(key) or (self.sources or ("the kubelet's config",))[-1]

    def source(self, key: str) -> str | None:
        """How we know its value."""
        told = self.witnesses.get(key) or self.origins.get(key) or "the kubelet's default"
        return None if key in self.unknown else told

    def flags_in_force(self) -> list[str]:
        return [origin for origin in self.origins.values() if origin.startswith("the flag")]

    def told(self, witness: str, keys: Collection[str], **values: Any) -> "KubeletSettings":
        """With `values`, which `witness` gave for `keys`."""
        return replace(
            self,
            unknown={key: why for key, why in self.unknown.items() if key not in keys},
            witnesses={**self.witnesses, **dict.fromkeys(keys, witness)},
            **values,
        )


def all_unknown(why: str) -> Fields:
    return dict.fromkeys(KEYS, Unknown(why))


def own_fields(config: Value) -> Fields:
    """The settings in a KubeletConfiguration. The kubelet minds the case of a key."""
    return {k: v for k, v in config.items() if k in KEYS} if isinstance(config, dict) else {}


def file_fields(documents: list[Value]) -> Fields:
    """The settings in one file, whichever object wraps them."""
    given, profiles = objects(documents), profile.find_profiles(documents)
    # Counted before they are read, as each embedded file may be as large as the limits allow.
    _at_most_one(len(profiles) + sum(map(_is_kubeadms_map, given)))
    found = [own_fields(inner) for each in given if isinstance(inner := _unwrap(each), dict)]
    found += map(_profile_fields, profiles)
    if not found:
        raise BadInputError(
            "it holds no kubelet settings; give a KubeletConfiguration, a KubeletConfig or a "
            f"{profile.KIND}"
        )
    _at_most_one(len(found))
    return found[0]


def _at_most_one(configs: int) -> None:
    if configs > 1:
        raise BadInputError(f"it holds {configs} kubelet configs; keep this node's")


def _is_kubeadms_map(document: Value) -> bool:
    return dig(document, "kind") == "ConfigMap" and bool(dig(document, "data", "kubelet"))


def _profile_fields(given: Value) -> Fields:
    fields = own_fields(profile.as_kubelet_config(given))
    if strange := profile.untranslated(given):
        return all_unknown(f"the profile has {quote(strange[0])}, which may change its settings")
    # The cluster's own config lies under a profile, but does not set these.
    unset: Fields = {OPTIONS: None, "topologyManagerScope": None} if RESERVED in fields else {}
    return all_unknown("a profile does not say") | unset | fields


def _unwrap(document: Value) -> Value:
    kind = dig(document, "kind")
    if kind == "KubeletConfig":
        return dig(document, "spec", "kubeletConfig") or {}
    if kind == "ConfigMap" and isinstance(text := dig(document, "data", "kubelet"), str):
        return next(iter(parse_documents(text.encode(errors="replace"), last_wins=True)), None)
    if kind == "KubeletConfiguration" or (kind is None and any(own_fields(document).values())):
        return document  # or a fragment of one
    return dig(document, "kubeletconfig") if kind is None else None  # as /configz serves it


def parse_flags(argv: Iterable[str]) -> list[tuple[str, str]]:
    """Each `--name=value` or `--name value`. Go programs take `_` for `-` in a name."""
    flags: list[tuple[str, str]] = []
    wants_value = False
    for word in argv:
        if word.startswith("-"):
            name, equals, value = word.lstrip("-").partition("=")
            flags.append((name.replace("_", "-"), value))
            wants_value = not equals
        elif wants_value:
            flags[-1] = (flags[-1][0], word)
            wants_value = False
    return flags


def rancher_flags(configs: Iterable[Value], argv: Iterable[str]) -> list[tuple[str, str]]:
    """The kubelet's flags, from `kubelet-arg` in the config files and flags of k3s or RKE2."""
    words: list[Value] = []
    for config in configs:
        for key in ("kubelet-arg", "kubelet-arg+"):
            if (value := dig(config, key)) is not None:
                if not key.endswith("+"):
                    words.clear()
                words += value if isinstance(value, list) else [value]
    words += [value for name, value in parse_flags(argv) if name == "kubelet-arg"]
    return parse_flags(f"--{word}" for word in words)


def merge(
    files: Sequence[tuple[str, Fields]],
    flags: Sequence[tuple[str, str]] = (),
    under: Fields | None = None,
) -> KubeletSettings:
    """Later files win, option by option. Flags beat them all, and replace the options whole."""
    fields, origins = dict(under or {}), {}
    for name, layer in files:
        for key, value in layer.items():
            before = fields.get(key)
            if isinstance(before, dict) and isinstance(value, dict):
                value = before | value
            fields[key], origins[key] = value, name
    options: Fields = {}
    enforced: list[Value] = []
    for flag, text in flags:
        if key := KEY_OF_FLAG.get(flag, ""):
            if key == OPTIONS and text:  # each flag is one pair, commas and all
                option, _, setting = text.partition("=")
                options[option.strip()] = setting.strip()
            elif key == ENFORCED:
                enforced += filter(None, text.split(","))
            gathered: Fields = {OPTIONS: options, ENFORCED: enforced}
            fields[key], origins[key] = gathered.get(key, text), f"the flag --{flag}"
    return _settings(fields, origins, tuple(name for name, _ in files))


def _settings(fields: Fields, origins: dict[str, str], sources: tuple[str, ...]) -> KubeletSettings:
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
        unknown=unknown,
        faults=tuple(_faults(fields, options, origins)),
    )


def _faults(fields: Fields, options: Fields, origins: dict[str, str]) -> Iterator[str]:
    """Those that no single file shows. `kubelet_rules.py` has the others."""
    if (policy := fields.get(POLICY)) and policy not in ("none", "static"):
        yield f"{origins[POLICY]}: {POLICY} {quote(policy)}; write static, in lower case"
    for name, value in options.items():
        if value is not None and value not in _TRUE + _FALSE:
            repeat = "; repeat the flag for each option" if "," in str(value) else ""
            fault = f"option {quote(name)} is {quote(value)}, not true or false{repeat}"
            yield f"{origins[OPTIONS]}: {fault}"
    if cpus := fields.get(RESERVED):
        if not isinstance(cpus, str) or not re.fullmatch(r"[0-9,-]*[0-9]", cpus):
            yield f'{origins[RESERVED]}: {RESERVED} {quote(cpus)} must be written as "0-1,8"'
        for key in filter(fields.get, RESERVED_CGROUPS):
            yield (
                f'{origins[key]}: {key} cannot be set beside {RESERVED}; set it to "", and take '
                f"its entry out of {ENFORCED}"
            )
