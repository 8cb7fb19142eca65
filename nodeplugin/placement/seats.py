"""Works out the seats that each pool lists for DRA's scheduler. A seat is room for one claim."""

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Set
from itertools import chain, count, islice
from typing import NamedTuple

from nodeplugin import names
from nodeplugin.config import Pool
from nodeplugin.cpuset import CpuSet
from nodeplugin.placement import limits
from nodeplugin.placement.ledger import Ledger
from nodeplugin.pools import Layout

MAX_SEATS = 128  # the devices in one slice
SEATS = tuple(f"seat-{number}" for number in range(MAX_SEATS))
SHARED_DEVICE = "seats"  # with consumable capacity, the usual name of a pool's one device
SEAT_CAPACITY = "seats"
MAX_ATTRIBUTE_LENGTH = 64


class Held(NamedTuple):
    """A seat that a prepared claim holds."""

    pool_key: str
    device: str
    budget: int
    placed: bool  # no container is yet to come by it, on this pool or another
    is_share: bool  # if not, the claim has the device to itself


class Terms(NamedTuple):
    consumable: bool = False  # the cluster lets many claims share one device's capacity
    resource: str = ""  # the name that the seats serve too


class Listing(NamedTuple):
    devices: tuple[str, ...] = ()
    attributes: Mapping[str, str | int] = {}  # each device's, as is the capacity
    capacity: Mapping[str, int] = {}
    largest_budget: int = 0  # of one claim; 0 is all there is

    @property
    def size(self) -> tuple[int, int]:
        seats = self.capacity.get(SEAT_CAPACITY, len(self.devices))
        return seats, self.capacity.get(names.PERCENT, 0)


def pool_key(name: str) -> str:
    """Return the pool's name in DRA, which allows no capitals and no `_`."""
    plain = re.sub("[^a-z0-9]", "-", name.lower())
    return name if plain == name else f"{plain[:54]}-{zlib.crc32(name.encode()):08x}"


def listings(
    layout: Layout, cordoned: Set[str], ledger: Ledger, held: Iterable[Held], terms: Terms
) -> Iterator[tuple[str, Listing]]:
    """Yield each pool's key and its listing: the seats that claims hold, and the free ones."""
    by_pool: dict[str, list[Held]] = {}
    for each in held:
        by_pool.setdefault(each.pool_key, []).append(each)
    unplaced = {key: [each for each in own if not each.placed] for key, own in by_pool.items()}
    room_on_node = layout.config.max_containers - len(ledger) - sum(map(len, unplaced.values()))
    for pool in layout.pools:
        key = pool_key(pool.name)
        own, coming = by_pool.get(key, []), unplaced.get(key, [])
        room = max(min(limits.room(layout, ledger, pool) - len(coming), room_on_node), 0)
        if terms.consumable:
            left = limits.budget_left(ledger, pool) - sum(each.budget for each in coming)
            found = _one_shared_device(own, room, max(left, 0))
            largest = min(layout.config.max_budget, found.capacity.get(names.PERCENT, 0))
            found = found._replace(largest_budget=largest)
        else:
            found = _a_device_for_each(own, room)
        if found.devices and pool.cpus and pool.name not in cordoned:
            served = {"resource": terms.resource} if terms.resource else {}
            yield key, found._replace(attributes=_attributes(layout, pool) | served)
        else:
            yield key, Listing()


def _a_device_for_each(held: list[Held], room: int) -> Listing:
    taken = {each.device for each in held}
    # The scheduler takes from the front, so one that it has just given out stays listed.
    free = set(islice((seat for seat in SEATS if seat not in taken), room))
    return Listing(tuple(seat for seat in SEATS if seat in taken or seat in free))


def _one_shared_device(held: list[Held], room: int, budget_left: int) -> Listing:
    """List a pool as one device whose capacity many claims share.

    The scheduler subtracts what it gave out of this device, even if the container was placed in
    another pool. So the capacity includes those shares.
    """
    device = _device_to_share(held)
    shares = [each.budget for each in held if each.device == device]
    capacity = {SEAT_CAPACITY: len(shares) + room, names.PERCENT: sum(shares) + budget_left}
    if not capacity[SEAT_CAPACITY]:
        return Listing()
    # The API server refuses a capacity that is too small for its policy.
    return Listing((device,), capacity={k: v for k, v in capacity.items() if v})


def _device_to_share(held: list[Held]) -> str:
    """Name a device that no claim has to itself, and prefer one that has shares already.

    A scheduler that lacks the API server's feature gate, as during an upgrade, gives the shared
    device away whole. No scheduler then gives out a share of it for as long as that claim lasts.
    """
    whole = {each.device for each in held if not each.is_share}
    shared = sorted({each.device for each in held if each.is_share})
    spare = (f"{SHARED_DEVICE}-{number}" for number in count(1))
    return next(name for name in chain(shared, [SHARED_DEVICE], spare) if name not in whole)


def _attributes(layout: Layout, pool: Pool) -> dict[str, str | int]:
    machine, found = layout.machine, dict[str, str | int](pool=pool.name)
    if pool.namespaces:
        found["kept"] = True
    if not pool.domain and len(cpus := str(pool.cpus)) <= MAX_ATTRIBUTE_LENGTH:
        found["cpus"] = cpus
    if pool.span <= (cache := machine.span("l3", CpuSet.of([pool.span.first]))):
        found["l3"] = cache.first
    for keys, domains in (
        (["socket"], machine.sockets),
        (["resource.kubernetes.io/numaNode", "dra.net/numaNode"], machine.nodes),
    ):
        for number, domain in domains.items():
            if pool.span <= domain:
                found |= dict.fromkeys(keys, number)
    return found
