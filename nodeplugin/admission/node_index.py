"""Groups nodes that report the same, so that a review's cost does not grow with their number."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias, TypeVar

from nodeplugin.apiserver.fleet import PoolStatus
from nodeplugin.placement.knobs import Offers

_Key = TypeVar("_Key")
NodeSet: TypeAlias = int  # with a bit for each node


class NodeReport(NamedTuple):
    name: str
    serves: bool  # its report is current, and says that its daemon is ready
    pools: tuple[PoolStatus, ...]
    allows_exclusive_pools: bool
    knobs: Offers = {}  # noqa: RUF012
    runtime: str = ""
    cpu_multiple: int = 1
    is_current: bool = True


class NodeKind(NamedTuple):
    serves: bool
    is_current: bool
    allows_exclusive_pools: bool
    knobs: tuple[tuple[str, str], ...]
    runtime: str
    cpu_multiple: int


class PoolKind(NamedTuple):
    name: str
    namespaces: tuple[str, ...]
    is_open: bool
    budget_left: int


class _Entry(NamedTuple):
    place: int
    kind: NodeKind
    pools: tuple[PoolKind, ...]


class NodeIndex:
    def __init__(self, reports: Iterable[NodeReport] = ()) -> None:
        self.everyone: NodeSet = 0
        self.kinds: dict[NodeKind, NodeSet] = {}
        self.pools: dict[PoolKind, NodeSet] = {}  # only those that have CPUs
        self._entries: dict[str, _Entry] = {}
        self._names: dict[int, str] = {}  # by place, which is the number of the node's bit
        for report in reports:
            self.put(report)

    def put(self, report: NodeReport) -> None:
        self.remove(report.name)
        entry = _Entry(
            _lowest(~self.everyone),
            NodeKind(
                report.serves,
                report.is_current,
                report.allows_exclusive_pools,
                tuple(report.knobs.items()),
                report.runtime,
                report.cpu_multiple,
            ),
            tuple({_pool_kind(pool) for pool in report.pools if pool.cpus}),
        )
        self._entries[report.name], self._names[entry.place] = entry, report.name
        self._toggle(entry)

    def remove(self, name: str) -> None:
        if entry := self._entries.pop(name, None):
            del self._names[entry.place]
            self._toggle(entry)

    def kind_of(self, name: str) -> NodeKind | None:
        return entry.kind if (entry := self._entries.get(name)) else None

    def names(self, nodes: NodeSet) -> Iterator[str]:
        while nodes:
            yield self._names[_lowest(nodes)]
            nodes &= nodes - 1

    def _toggle(self, entry: _Entry) -> None:
        """Add a node to its sets, or take it out if it is in them."""
        self.everyone ^= (node := 1 << entry.place)
        _toggle(self.kinds, entry.kind, node)
        for pool in entry.pools:
            _toggle(self.pools, pool, node)


def _pool_kind(pool: PoolStatus) -> PoolKind:
    is_open = pool.containers < pool.max_containers and not pool.cordoned_by
    return PoolKind(pool.name, pool.namespaces, is_open, pool.budget_total - pool.budget_used)


def _toggle(sets: dict[_Key, NodeSet], key: _Key, node: NodeSet) -> None:
    sets[key] = sets.get(key, 0) ^ node
    if not sets[key]:
        del sets[key]


def _lowest(nodes: NodeSet) -> int:
    return (nodes & -nodes).bit_length() - 1
