"""The kubelet's CPU settings, from the files and flags that hold them.

Only the keys named here are kept, so a token in the same file or command line goes no further.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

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

_KEY_OF_FLAG = {
    "cpu-manager-policy": "cpuManagerPolicy",
    "cpu-manager-policy-options": "cpuManagerPolicyOptions",
    "reserved-cpus": "reservedSystemCPUs",
    "topology-manager-policy": "topologyManagerPolicy",
    "topology-manager-scope": "topologyManagerScope",
    "cgroup-driver": "cgroupDriver",
}
_OPTIONS = "cpuManagerPolicyOptions"
_TRUE = ("1", "t", "true")  # as Go reads them


@dataclass(frozen=True, slots=True)
class KubeletSettings:
    """The defaults are the kubelet's."""

    policy: str = "none"
    reserved: CpuSet = NO_CPUS
    options: Mapping[str, bool] = field(default_factory=dict)
    topology_policy: str = "none"
    topology_scope: str = "container"
    cgroup_driver: str = "cgroupfs"
    origins: Mapping[str, str] = field(default_factory=dict)  # who set each key last
    sources: tuple[str, ...] = ()  # every file read, in order

    @property
    def strict(self) -> bool:
        return self.options.get(STRICT_OPTION, False)

    def where(self, key: str) -> str:
        """The place in which a change to `key` would take effect."""
        return self.origins.get(key) or (self.sources or ("the kubelet's config",))[-1]

    def flags_in_force(self) -> list[str]:
        return [origin for origin in self.origins.values() if origin.startswith("the flag")]


def file_fields(documents: list[Value]) -> Fields:
    """The settings in one file, whichever object wraps them."""
    given = objects(documents)
    # Counted before they are read, as each embedded file may be as large as the limits allow.
    _at_most_one(sum(map(_embeds_a_file, given)))
    found = [inner for each in given if (inner := _unwrap(each)) is not None]
    if not found:
        raise BadInputError(
            "it holds no kubelet settings; give a KubeletConfiguration, a KubeletConfig or a "
            f"{profile.KIND}"
        )
    _at_most_one(len(found))
    return {key: found[0][key] for key in _KEY_OF_FLAG.values() if key in found[0]}


def _at_most_one(configs: int) -> None:
    if configs > 1:
        raise BadInputError(f"it holds {configs} kubelet configs; keep this node's")


def _embeds_a_file(document: Value) -> bool:
    is_map = dig(document, "kind") == "ConfigMap"
    return profile.is_profile(document) or (is_map and bool(dig(document, "data", "kubelet")))


def _unwrap(document: Value) -> Fields | None:
    kind = dig(document, "kind")
    inner: Value = None
    if kind == profile.KIND:
        inner = profile.as_kubelet_config(document)
    elif kind == "KubeletConfig":
        inner = dig(document, "spec", "kubeletConfig") or {}
    elif kind == "ConfigMap" and isinstance(text := dig(document, "data", "kubelet"), str):
        inner = next(iter(parse_documents(text.encode(errors="replace"))), None)  # kubeadm's
    elif kind == "KubeletConfiguration":
        inner = document
    elif kind is None and any(dig(document, key) for key in _KEY_OF_FLAG.values()):
        inner = document  # a fragment
    elif kind is None:
        inner = dig(document, "kubeletconfig")  # as /configz serves it
    return inner if isinstance(inner, dict) else None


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
    files: Sequence[tuple[str, Fields]], flags: Sequence[tuple[str, str]] = ()
) -> KubeletSettings:
    """Later files win, option by option. Flags beat them all, and replace the options whole."""
    fields: Fields = {}
    origins = {}
    for name, layer in files:
        for key, value in layer.items():
            before = fields.get(key)
            if isinstance(before, dict) and isinstance(value, dict):
                value = before | value
            fields[key], origins[key] = value, name
    flagged_options: Fields = {}
    for flag, text in flags:
        if flagged := _KEY_OF_FLAG.get(flag):
            if flagged == _OPTIONS:
                pairs = (pair.partition("=") for pair in text.split(",") if pair)
                flagged_options |= {option.strip(): value for option, _, value in pairs}
            fields[flagged] = flagged_options if flagged == _OPTIONS else text
            origins[flagged] = f"the flag --{flag}"
    return _settings(fields, origins, tuple(name for name, _ in files))


def _settings(fields: Fields, origins: dict[str, str], sources: tuple[str, ...]) -> KubeletSettings:
    def word(key: str, default: str) -> str:
        value = fields.get(key) or default
        if not isinstance(value, str):
            raise BadInputError(f"{origins[key]}: {key} {quote(value)} must be one word")
        return value.strip()

    try:
        reserved = parse_cpus(fields.get("reservedSystemCPUs"))
    except BadInputError as error:
        origin = origins["reservedSystemCPUs"]
        raise BadInputError(f"{origin}: reservedSystemCPUs: {error}") from None
    options = fields.get(_OPTIONS) or {}
    if not isinstance(options, dict):
        raise BadInputError(
            f"{origins[_OPTIONS]}: {_OPTIONS} {quote(options)} must be a map, "
            f'such as {{{STRICT_OPTION}: "true"}}'
        )
    return KubeletSettings(
        policy=word("cpuManagerPolicy", "none"),
        reserved=reserved,
        options={name: str(on).strip().lower() in _TRUE for name, on in options.items() if on},
        topology_policy=word("topologyManagerPolicy", "none"),
        topology_scope=word("topologyManagerScope", "container"),
        cgroup_driver=word("cgroupDriver", "cgroupfs"),
        origins=origins,
        sources=sources,
    )
