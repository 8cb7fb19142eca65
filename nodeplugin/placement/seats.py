"""The seats that each pool lists for DRA's scheduler."""

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import islice
from typing import NamedTuple

from nodeplugin.config import Pool
from nodeplugin.cpuset import CpuSet
from nodeplugin.placement.ledger import Ledger
from nodeplugin.pools import Layout

MAX_SEATS = 128  # the devices in one slice
SEATS = tuple(f"seat-{number}" for number in range(MAX_SEATS))
_MAX_ATTRIBUTE_LENGTH = 64


class Held(NamedTuple):
    """A seat of a claim that is prepared."""

    pool_key: str
    seat: str
    placed: bool  # a container has a grant by it, on this pool or another


class Listing(NamedTuple):
    seats: tuple[str, ...]
    attributes: Mapping[str, str | int]  # each seat's, and so none with no seats


def pool_key(name: str) -> str:
    """A pool's name in DRA, which takes no capitals and no `_`."""
    plain = re.sub("[^a-z0-9]", "-", name.lower())
    return name if plain == name else f"{plain[:54]}-{zlib.crc32(name.encode()):08x}"


def listings(
    layout: Layout, cordoned: Set[str], ledger: Ledger, held: Iterable[Held]
) -> Iterator[tuple[str, Listing]]:
    """By each pool's key: the seats that are held, and one more for each container it can take."""
    taken: dict[str, set[str]] = {}
    unplaced = Counter[str]()
    for each in held:
        taken.setdefault(each.pool_key, set()).add(each.seat)
        unplaced[each.pool_key] += not each.placed
    room_on_node = layout.config.max_containers - len(ledger) - unplaced.total()
    for pool in layout.pools:
        key = pool_key(pool.name)
        room = layout.capacity(pool) - ledger.containers(pool.name) - unplaced[key]
        if ledger.held_by_others(pool.cpus, tenant=""):
            room = 0
        own = taken.get(key, set())
        # The scheduler takes from the front, so one that it has just given out stays listed.
        free = set(islice((s for s in SEATS if s not in own), max(min(room, room_on_node), 0)))
        is_open = pool.cpus and pool.name not in cordoned
        seats = tuple(seat for seat in SEATS if seat in own or seat in free) if is_open else ()
        yield key, Listing(seats, _attributes(layout, pool) if seats else {})


def _attributes(layout: Layout, pool: Pool) -> dict[str, str | int]:
    machine, found = layout.machine, dict[str, str | int](pool=pool.name)
    if len(cpus := str(pool.cpus)) <= _MAX_ATTRIBUTE_LENGTH:
        found["cpus"] = cpus
    if pool.cpus <= (cache := machine.span("l3", CpuSet.of([pool.cpus.first]))):
        found["l3"] = cache.first
    for keys, domains in (
        (["socket"], machine.sockets),
        (["resource.kubernetes.io/numaNode", "dra.net/numaNode"], machine.nodes),
    ):
        for number, domain in domains.items():
            if pool.cpus <= domain:
                found |= dict.fromkeys(keys, number)
    return found
