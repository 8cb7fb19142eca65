"""Works out the pools that a config gives on one machine."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from nodeplugin.config import Config, Pool
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.errors import BadInputError
from nodeplugin.text import quote, shorten
from nodeplugin.topology import REMOTE_DISTANCE, Machine, Rings

_MAX_CACHED = 1024


class Tier(NamedTuple):
    """Pools that are equally near to a container, and alike in being kept or not.

    A pool is *kept* if only certain namespaces may use it. The fields are columns with a row for
    each pool, so that loads are worked out in one go.
    """

    names: Sequence[str]
    sizes: Sequence[int]  # in CPUs, and at least 1
    distances: Sequence[int]


@dataclass(frozen=True)
class Layout:
    """A config laid out on one machine, with each pool's CPUs worked out."""

    machine: Machine
    config: Config
    pools: tuple[Pool, ...]
    # What `splitBy` divided the machine into, with the CPUs that have gone offline since.
    domains: Mapping[str, CpuSet] = field(default_factory=dict, compare=False)

    @cached_property
    def by_name(self) -> Mapping[str, Pool]:
        return {pool.name: pool for pool in self.pools}

    @cached_property
    def cpus(self) -> CpuSet:
        return CpuSet.union(pool.cpus for pool in self.pools)

    @cached_property
    def has_kept_pools(self) -> bool:
        return any(pool.namespaces for pool in self.pools)

    @property
    def named_cpus(self) -> CpuSet:
        """The pools' CPUs, and the offline CPUs that the config names but `splitBy` left out."""
        return self.cpus | self.config.shared_cpus

    @property
    def has_pools(self) -> bool:
        """False only while a policy is awaited, when one empty pool stands in."""
        return bool(self.named_cpus) or self.config.borrows

    @property
    def tickets(self) -> int:
        """How many containers the pools can take together."""
        return min(self.config.max_containers, sum(map(self.capacity, self.pools)))

    def capacity(self, pool: Pool) -> int:
        return pool.max_containers or self.config.max_containers

    def without(self, cpus: CpuSet) -> "Layout":
        """Return the layout less these CPUs. A pool keeps its name even if it has no CPU left."""
        return replace(self, pools=tuple(replace(p, cpus=p.cpus - cpus) for p in self.pools))

    def lending(self, loans: Mapping[str, CpuSet], reserved: CpuSet) -> "Layout":
        """Return the layout with the borrowed CPUs, beside a kubelet that has `reserved` some."""
        if not self.config.borrows:
            return self
        if (pools := self._sized.get(reserved)) is None:
            homes = {pool.name: pool.domain for pool in self.pools}
            pools = self._sized[reserved] = _borrowing(self.config, self.machine, homes, reserved)
        return replace(
            self, pools=tuple(replace(p, cpus=loans.get(p.name, NO_CPUS)) for p in pools)
        )

    def only(self, pool: Pool) -> "Layout":
        return Layout(self.machine, self.config, (pool,))

    def within(self, span: CpuSet) -> frozenset[str]:
        """Return the names of the pools that have no CPU outside `span`."""
        if (found := self._within.get(span)) is None:
            if len(self._within) >= _MAX_CACHED:
                self._within.clear()
            found = self._within[span] = frozenset(p.name for p in self.pools if p.span <= span)
        return found

    def distances(self, farthest_first: Rings) -> Mapping[str, int]:
        """Return the kernel's NUMA distance to each pool's farthest CPU, by the pool's name."""
        if (found := self._distances.get(farthest_first)) is None:
            if len(self._distances) >= _MAX_CACHED:
                self._distances.clear()
            found = self._distances[farthest_first] = {
                pool.name: next(
                    (far for far, there in farthest_first if there.overlaps(pool.span)),
                    REMOTE_DISTANCE,
                )
                for pool in self.pools
            }
        return found

    def tiers(self, span: CpuSet, farthest_first: Rings) -> Sequence[Tier]:
        """Group the pools as a container that prefers `span` sees them, nearest first."""
        if (found := self._tiers.get((span, farthest_first))) is None:
            if len(self._tiers) >= _MAX_CACHED:
                self._tiers.clear()
            near, distances = self.within(span), self.distances(farthest_first)
            alike: dict[tuple[bool, int, bool], list[Pool]] = {}
            for pool in self.pools:
                outside = pool.name not in near
                key = outside, distances[pool.name] if outside else 0, not pool.namespaces
                alike.setdefault(key, []).append(pool)
            found = self._tiers[span, farthest_first] = [
                Tier(
                    names=[pool.name for pool in pools],
                    sizes=[pool.size or 1 for pool in pools],
                    distances=[distances[pool.name] for pool in pools],
                )
                for _, pools in sorted(alike.items())
            ]
        return found

    @cached_property
    def _sized(self) -> dict[CpuSet, tuple[Pool, ...]]:
        return {}

    @cached_property
    def _within(self) -> dict[CpuSet, frozenset[str]]:
        return {}

    @cached_property
    def _distances(self) -> dict[Rings, dict[str, int]]:
        return {}

    @cached_property
    def _tiers(self) -> dict[tuple[CpuSet, Rings], list[Tier]]:
        return {}


def resolve_layout(
    config: Config,
    machine: Machine,
    may_be_offline: CpuSet = NO_CPUS,
    known_domains: Mapping[str, CpuSet] | None = None,
) -> Layout:
    """Work out the pools that the config gives on the machine. Raises BadInputError.

    `may_be_offline` and `known_domains` come from a layout that has served before. They keep CPU
    hotplug from making its config invalid or renaming its pools.
    """
    lists = {f"pool {quote(pool.name)} cpus": pool.cpus for pool in config.pools}
    lists |= {"sharedCpus": config.shared_cpus, "reservedCpus": config.reserved_cpus}
    faults = []
    for key, cpus in lists.items():
        missing = cpus - machine.online - may_be_offline
        if may_be_offline and key == "reservedCpus":  # as when SMT is switched off under us
            missing -= machine.offline
        includes = f"{key} {quote(cpus)} includes" if missing else ""
        if offline := missing & machine.offline:
            faults.append(
                f"{includes} offline CPU {shorten(offline)}; remove it or bring it online"
            )
        if absent := missing - machine.offline:
            faults.append(
                f"{includes} CPU {shorten(absent)}, which this machine does not have; "
                f"choose from {machine.online}"
            )
    if faults:
        raise BadInputError("\n".join(faults))
    if config.borrows and config.split_by == "none":
        return Layout(machine, config, _borrowing(config, machine, {"default": machine.online}))
    if config.pools or config.split_by == "none":
        return Layout(machine, config, config.pools or (Pool("default", config.shared_cpus),))
    shared, domains = config.shared_cpus, machine.domains[config.split_by]
    if config.borrows and not domains:
        raise BadInputError(
            f"splitBy {quote(config.split_by)}: this machine shows no such level; use numa, socket "
            "or none"
        )
    if outside := shared & machine.online - CpuSet.union(domains.values()):
        raise BadInputError(
            f"splitBy {quote(config.split_by)}: this machine shows no such level for CPU "
            f"{shorten(outside)}; use numa, socket or none"
        )
    known = {n: cpus for n, cpus in (known_domains or {}).items() if n.startswith(config.split_by)}
    domains = _as_known(domains, known, machine.online) or domains
    if config.borrows:
        return Layout(machine, config, _borrowing(config, machine, domains), domains)
    pools = tuple(Pool(name, cpus & shared) for name, cpus in domains.items() if cpus & shared)
    return Layout(machine, config, pools, domains)


def never_lent(config: Config, machine: Machine, reserved: CpuSet) -> CpuSet:
    """Return the CPUs whose cores no pool may borrow. The kubelet has `reserved` some."""
    return reserved | config.reserved_cpus | machine.isolated


def _borrowing(
    config: Config, machine: Machine, domains: Mapping[str, CpuSet], reserved: CpuSet = NO_CPUS
) -> tuple[Pool, ...]:
    """Make a pool for each domain. One that is too small for its cores takes what it has."""
    pools, barred = [], never_lent(config, machine, reserved)
    lendable = [core for core in machine.cores if not core.overlaps(barred)]
    for name, cpus in domains.items():
        widths = sorted(len(core) for core in lendable if core <= cpus)
        size = sum(widths[: config.cores_per_pool]) or 1
        pools.append(Pool(name, NO_CPUS, domain=cpus, usual_size=size))
    return tuple(pools)


def _as_known(
    found: Mapping[str, CpuSet], known: Mapping[str, CpuSet], online: CpuSet
) -> Mapping[str, CpuSet] | None:
    """Give the machine's domains their earlier names, or return None if the hardware differs.

    The kernel leaves offline CPUs out of a domain, which can change the name that it would get.
    """
    name_of = {cpu: name for name, cpus in known.items() for cpu in cpus}
    all_known, merged = CpuSet.union(known.values()), dict(known)
    for name, cpus in found.items():
        if old := name_of.get((cpus & all_known).first):
            renumbered = name.startswith("numa") and name != old  # hotplug never does that
            if renumbered or known[old] & online != cpus & all_known:
                return None
            merged[old] |= cpus
        elif name in merged:
            return None
        else:
            merged[name] = cpus
    return merged
