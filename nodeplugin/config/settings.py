"""Parses the daemon's config and checks its form. `pools.py` checks it against a machine."""

import re
import zlib
from dataclasses import dataclass, field, replace
from typing import Literal

from nodeplugin import names
from nodeplugin.config.documents import Value
from nodeplugin.config.values import (
    Keys,
    flag,
    one_of,
    one_text,
    parse_cpus,
    read_fields,
    whole_number,
    words,
)
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.errors import BadInputError
from nodeplugin.text import first_faults, quote
from nodeplugin.topology import LEVELS, Level

MAX_CONTAINERS = 10_000
UNALLOCATED = "unallocated"
_MAX_CORES = 8192


@dataclass(frozen=True, slots=True)
class Pool:
    name: str
    cpus: CpuSet
    max_containers: int | None = None
    namespaces: tuple[str, ...] = ()  # only these may use the pool; empty lets all in
    # A pool that borrows has no `cpus` of its own. These say where it belongs, and how many it has.
    domain: CpuSet = field(default=NO_CPUS, repr=False)
    usual_size: int = field(default=0, repr=False)

    @property
    def span(self) -> CpuSet:
        """The CPUs by which placement judges how near the pool is."""
        return self.domain or self.cpus

    @property
    def size(self) -> int:
        """How many CPUs its budgets may add up to."""
        return self.usual_size or len(self.cpus)

    def admits(self, namespace: str) -> bool:
        return not self.namespaces or namespace in self.namespaces


@dataclass(frozen=True, slots=True)
class FromPolicy:
    name: str
    generation: int
    max_unavailable: int


@dataclass(frozen=True, slots=True)
class Config:
    shared_cpus: CpuSet = NO_CPUS
    split_by: Level | Literal["none"] = "none"
    pools: tuple[Pool, ...] = ()
    reserved_cpus: CpuSet = NO_CPUS
    resources: tuple[str, ...] = names.DEFAULT_RESOURCES
    max_containers: int = 256
    on_change: Literal["keep", "move"] = "keep"
    allow_exclusive_pools: bool = False
    auto: bool = False  # `shared_cpus` come from the kubelet's reservation
    system_cores: int = 0  # with `auto`, `reserved_cpus` are that many cores of it
    default_budget: int = 0  # for a container that names none; 0 leaves it uncapped
    max_budget: int = 0  # 0 is no limit
    policy: FromPolicy | None = None
    allow_tuning: tuple[str, ...] = ()
    allow_governors: tuple[str, ...] = ()
    threads: Literal["auto", "manual"] = field(default="auto", repr=False)  # see `hash`
    fairness: bool = field(default=True, repr=False)
    cores_per_pool: int = field(default=0, repr=False)  # that each borrows; 0 for reserved pools

    @property
    def borrows(self) -> bool:
        return bool(self.cores_per_pool)

    @property
    def knobs(self) -> tuple[str, ...]:
        """The settings that a pod may ask to have tuned. Each governor is a knob of its own."""
        return (*self.allow_tuning, *(f"{names.GOVERNOR}:{g}" for g in self.allow_governors))

    @property
    def hash(self) -> str:
        """A checksum that is equal for configs that say the same, on any machine or source."""
        said = replace(
            self,
            shared_cpus=NO_CPUS if self.auto else self.shared_cpus,
            reserved_cpus=NO_CPUS if self.system_cores else self.reserved_cpus,
            policy=None,
        )
        # A key that is left at its default must not change the hash that older releases report.
        text = repr(said) + ("" if self.threads == "auto" else self.threads)
        text += "" if self.fairness else "unfair"
        text += f"{UNALLOCATED}{self.cores_per_pool}" if self.borrows else ""
        return f"{zlib.crc32(text.encode()):08x}"


def parse_config(document: Value) -> Config:
    """Read a config. Raises one BadInputError, with a line for each of the first few faults."""
    try:
        fields = read_fields(document, _CONFIG_KEYS)
    except BadInputError as error:  # shortened only here, so that the count covers all pools
        raise BadInputError("\n".join(first_faults(str(error).splitlines()))) from None
    if "pools" in fields and ("shared_cpus" in fields or fields.get("split_by", "none") != "none"):
        raise BadInputError('"pools" takes the place of "sharedCpus" and "splitBy"; keep one form')
    if "pools" not in fields and "shared_cpus" not in fields:
        raise BadInputError('no pool is given; add "sharedCpus", such as sharedCpus: 2-3')
    if fields.get("shared_cpus") == "auto":
        fields |= {"shared_cpus": NO_CPUS, "auto": True}
    if fields.get("shared_cpus") == UNALLOCATED:
        fields = {"cores_per_pool": 1} | fields | {"shared_cpus": NO_CPUS}
        if fields.get("allow_exclusive_pools"):
            raise BadInputError(
                '"allowExclusivePools" needs reserved pools, as ordinary pods run on unallocated '
                "CPUs too; remove it"
            )
    elif "cores_per_pool" in fields:
        raise BadInputError('"coresPerPool" goes with sharedCpus: unallocated; remove it')
    if "system_cores" in fields and (not fields.get("auto") or fields.get("reserved_cpus")):
        raise BadInputError(
            '"systemCores" goes with sharedCpus: auto, in place of "reservedCpus"; remove it'
        )
    largest = fields.get("max_budget", 0)
    default = fields.setdefault("default_budget", largest)  # no cap would be more than the largest
    if default > largest > 0:
        raise BadInputError(f"defaultBudget {default} is over maxBudget {largest}; lower it")
    return Config(**fields)


def parse_pool_cpus(value: Value) -> CpuSet:
    cpus = parse_cpus(value)
    if not cpus:
        raise BadInputError('the list "" is empty; name at least one CPU, such as 2-3')
    return cpus


def _shared_cpus(value: Value) -> CpuSet | str:
    word = value.strip().lower() if isinstance(value, str) else ""
    if word in ("auto", UNALLOCATED):
        return word
    if word.isalpha():
        raise BadInputError(f"{quote(value)} must be auto, {UNALLOCATED} or CPUs, such as 2-3,34")
    return parse_pool_cpus(value)


def _namespaces(value: Value) -> tuple[str, ...]:
    if not (namespaces := words(value)):
        raise BadInputError("the list is empty; name one, or remove the key to let all in")
    for name in namespaces:
        if not re.fullmatch(names.NAMESPACE, name):
            raise BadInputError(f"{quote(name)} must be a name from kubectl get namespaces")
    return tuple(sorted(namespaces))


def _resources(value: Value) -> tuple[str, ...]:
    if not (resources := words(value)):
        raise BadInputError(f"the list is empty; name one, such as {names.DEFAULT_RESOURCES[0]}")
    for name in resources:
        if not re.fullmatch(names.RESOURCE_NAME, name) or "kubernetes.io/" in name:
            raise BadInputError(f"{quote(name)} must be DOMAIN/NAME, outside kubernetes.io")
        if name == names.BUDGET_RESOURCE:
            raise BadInputError(f"{quote(name)} is the budget resource; choose another name")
    return resources


def parse_tunings(value: Value) -> tuple[str, ...]:
    given = words(value) if value else ()
    if names.GOVERNOR in given:
        raise BadInputError(f'"{names.GOVERNOR}" has its own key: allowGovernors: [performance]')
    return tuple(sorted(set(map(one_of(names.INTERRUPTS, names.WAKE_LATENCY), given))))


def parse_governors(value: Value) -> tuple[str, ...]:
    governors = sorted({word.lower() for word in (words(value) if value else ())})
    for name in governors:
        if not re.fullmatch(names.GOVERNOR_NAME, name):
            raise BadInputError(f"{quote(name)} must be a governor's name, such as performance")
    return tuple(governors)


def _pool_name(value: Value) -> str:
    name = one_text(value)
    if not re.fullmatch(names.POOL_NAME, name):
        raise BadInputError(f"{quote(name)} must be up to 63 letters and digits, with - _ . inside")
    return name


def _pool(value: Value) -> Pool:
    fields = read_fields(value, _POOL_KEYS)
    for key in ("name", "cpus"):
        if key not in fields:
            raise BadInputError(f'"{key}" is missing; write {{name: fast, cpus: 2-3}}')
    return Pool(**fields)


def _pools(value: Value) -> tuple[Pool, ...]:
    if not isinstance(value, list) or not value:
        raise BadInputError(f"{quote(value)} must be a list such as [{{name: fast, cpus: 2-3}}]")
    pools: dict[str, Pool] = {}
    owners: dict[int, Pool] = {}  # by CPU
    taken = NO_CPUS
    faults = []
    for position, item in enumerate(value, 1):
        try:
            pool = _pool(item)
        except BadInputError as error:
            faults += [f"entry {position}: {line}" for line in str(error).splitlines()]
            continue
        if pool.name in pools:
            faults.append(f"two pools are named {quote(pool.name)}; rename one")
        elif pool.cpus.overlaps(taken):
            faults.append(_overlap(owners[(pool.cpus & taken).first], pool))
        pools[pool.name] = pool
        owners |= dict.fromkeys(pool.cpus - taken, pool)
        taken |= pool.cpus
    if faults:
        raise BadInputError("\n".join(faults))
    return tuple(pools.values())


def _overlap(earlier: Pool, later: Pool) -> str:
    both = earlier.cpus & later.cpus
    # Spelling out thousands of CPUs for each of thousands of pools would take many seconds.
    cpus = f"CPUs {quote(both)}" if len(both) <= 64 else f"{len(both)} CPUs, from {both.first} up"
    pair = f"{quote(earlier.name)} and {quote(later.name)}"
    return f"{pair} overlap on {cpus}; give each CPU to one pool"


_POOL_KEYS: Keys = {
    "name": ("name", _pool_name),
    "cpus": ("cpus", parse_pool_cpus),
    "maxContainers": ("max_containers", whole_number(MAX_CONTAINERS)),
    "namespaces": ("namespaces", _namespaces),
}
_CONFIG_KEYS: Keys = {
    "sharedCpus": ("shared_cpus", _shared_cpus),
    "splitBy": ("split_by", one_of("none", *LEVELS)),
    "coresPerPool": ("cores_per_pool", whole_number(_MAX_CORES)),
    "pools": ("pools", _pools),
    "reservedCpus": ("reserved_cpus", parse_cpus),
    "systemCores": ("system_cores", whole_number(_MAX_CORES)),
    "resources": ("resources", _resources),
    "maxContainers": ("max_containers", whole_number(MAX_CONTAINERS)),
    "onChange": ("on_change", one_of("keep", "move")),
    "allowExclusivePools": ("allow_exclusive_pools", flag),
    "defaultBudget": ("default_budget", whole_number(100 * _MAX_CORES, "%")),
    "maxBudget": ("max_budget", whole_number(100 * _MAX_CORES, "%")),
    "threads": ("threads", one_of("auto", "manual")),
    "fairness": ("fairness", flag),
    "allowTuning": ("allow_tuning", parse_tunings),
    "allowGovernors": ("allow_governors", parse_governors),
}
KEY_NAMES = tuple(_CONFIG_KEYS)
