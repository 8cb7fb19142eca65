"""The machine as a value: which online CPUs share a core, an L3 cache, a NUMA node or a socket."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count
from typing import Literal, NamedTuple

from nodeplugin.cpuset import NO_CPUS, CpuSet

Level = Literal["l3", "numa", "socket"]
LEVELS: tuple[Level, ...] = ("l3", "numa", "socket")
Rings = tuple[tuple[int, CpuSet], ...]  # NUMA distances, and the CPUs at each

# The kernel's own defaults, for machines that publish no distances.
LOCAL_DISTANCE = 10
REMOTE_DISTANCE = 20
_MAX_SURROUNDINGS = 1024


class Surroundings(NamedTuple):
    spans: Mapping[Level, CpuSet]
    farthest_first: Rings


@dataclass(frozen=True)
class Machine:
    online: CpuSet
    sockets: Mapping[int, CpuSet]
    numa: Mapping[int, CpuSet]  # as the kernel shows it: may be empty or hold nodes with no CPUs
    l3: tuple[CpuSet, ...]
    cores: tuple[CpuSet, ...]
    distances: Mapping[tuple[int, int], int] = field(default_factory=dict)
    offline: CpuSet = NO_CPUS  # present, but not online
    isolated: CpuSet = NO_CPUS
    nohz_full: CpuSet = NO_CPUS

    @property
    def present(self) -> CpuSet:
        return self.online | self.offline

    @property
    def threads_per_core(self) -> int:
        """As the kubelet counts them, also where cores differ."""
        return len(self.online) // len(self.cores)

    @cached_property
    def nodes(self) -> Mapping[int, CpuSet]:
        """The NUMA nodes that have CPUs.

        Any CPUs that are in no node form an extra node, which takes the first free id.
        """
        nodes = {node: cpus for node, cpus in self.numa.items() if cpus}
        if unlisted := self.online - CpuSet.union(nodes.values()):
            nodes[next(node for node in count() if node not in self.numa)] = unlisted
        return dict(sorted(nodes.items()))

    @cached_property
    def domains(self) -> Mapping[Level, Mapping[str, CpuSet]]:
        """The domains of each level: its L3 caches, its NUMA nodes or its sockets.

        Each domain has the name that its pool gets when the config splits at that level.
        """
        return {
            "l3": {f"l3-{cpus.first}": cpus for cpus in self.l3},
            "numa": {f"numa{node}": cpus for node, cpus in self.nodes.items()},
            "socket": {f"socket{index}": cpus for index, cpus in sorted(self.sockets.items())},
        }

    def span(self, level: Level, cpus: CpuSet) -> CpuSet:
        """Return every CPU that shares a domain of `level` with one of `cpus`."""
        domain_of = self._domain_of[level]
        return CpuSet.union(domain_of[cpu] for cpu in cpus if cpu in domain_of)

    def surroundings(self, cpus: CpuSet) -> Surroundings:
        """Return the span of `cpus` at each level, and the CPUs at each NUMA distance.

        The answer is cached for all sets that touch the same caches, nodes and sockets.
        """
        key = frozenset(map(self._cell_of.get, cpus))
        if key not in self._surroundings:
            if len(self._surroundings) >= _MAX_SURROUNDINGS:
                self._surroundings.clear()
            home = [node for node, here in self.nodes.items() if here & cpus]
            rings: dict[int, CpuSet] = {}
            for node, there in self.nodes.items():
                distance = min((self.distance(h, node) for h in home), default=REMOTE_DISTANCE)
                rings[distance] = rings.get(distance, there) | there
            spans = {level: self.span(level, cpus) for level in LEVELS}
            farthest_first = tuple(sorted(rings.items(), reverse=True))
            self._surroundings[key] = Surroundings(spans, farthest_first)
        return self._surroundings[key]

    @cached_property
    def _domain_of(self) -> Mapping[Level, Mapping[int, CpuSet]]:
        return {
            level: {cpu: domain for domain in domains.values() for cpu in domain}
            for level, domains in self.domains.items()
        }

    @cached_property
    def _cell_of(self) -> Mapping[int, int]:
        """For each CPU, the lowest CPU that has the same cache, node and socket."""
        first: dict[object, int] = {}
        levels = self._domain_of.values()
        return {c: first.setdefault(tuple(of.get(c) for of in levels), c) for c in self.online}

    @cached_property
    def _surroundings(self) -> dict[frozenset[int | None], Surroundings]:
        return {}

    def distance(self, node: int, other: int) -> int:
        default = LOCAL_DISTANCE if node == other else REMOTE_DISTANCE
        return self.distances.get((node, other), default)
