"""Finds a container's DRA claim by its mounts, and lists the seats to show the scheduler."""

import contextlib
import os
from collections.abc import Iterator, Sequence

from msgspec import structs

from nodeplugin.daemon.background import in_slices
from nodeplugin.daemon.frontends import mounts
from nodeplugin.daemon.frontends.fail_closed import FailClosed
from nodeplugin.daemon.state.changes import Changes, Connected, Released, RunDirRemade
from nodeplugin.daemon.state.container_info import Proof
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.daemon.state.saved import SavedState
from nodeplugin.daemon.state.way import Way
from nodeplugin.host.files import file_identity
from nodeplugin.placement.grant import CLAIM, claim_group
from nodeplugin.placement.ledger import Ledger
from nodeplugin.placement.seats import Held, Listing, Terms, listings, pool_key
from nodeplugin.store.records import CLAIM_TICKET, Prepared, Seat
from nodeplugin.store.run_dir import RunDir


def seat_names(prepared: Prepared) -> dict[str, Seat]:
    """Return a claim's seats by name.

    Each name is that of a CDI device, and of the directory for the containers that use the seat.
    """
    uid = prepared.uid
    return {f"{uid}_{n}" if n else uid: seat for n, seat in enumerate(prepared.seats)}


class Claims:
    """The node's prepared claims and its seats.

    The daemon has this part even without --dra, so that containers with a claim keep their pools.
    """

    def __init__(
        self,
        run_dir: RunDir,
        fail_closed: FailClosed,
        ledger: Ledger,
        pools: Pools,
        saved: SavedState,
        readiness: Readiness,
        way: Way,
        changes: Changes,
    ) -> None:
        self._run_dir, self._fail_closed, self._ledger = run_dir, fail_closed, ledger
        self._pools, self._saved, self._readiness, self._way = pools, saved, readiness, way
        self._prepared: list[Prepared] = []
        self._read_at: object = None
        self._unsure = True
        changes.follow(Connected, self._remember_prepared)
        changes.follow(Released, self._remove_directory)
        changes.follow(RunDirRemade, self._rewrite)

    def prove(self, container_id: str, sources: Sequence[str]) -> Proof | None:
        run_dir, blocked = self._run_dir, self._fail_closed.key_among(sources)
        if blocked and "/" not in blocked:  # a ticket's key has a slash, and a claim's has none
            ticket = f"{CLAIM}{blocked}/{container_id}"
        elif (placed := mounts.below(run_dir.claims, sources)) is not None:
            ticket, blocked = CLAIM + placed, None
        else:
            return None
        if not CLAIM_TICKET.fullmatch(ticket):
            return mounts.unreadable(ticket)
        if blocked:
            self._fail_closed.renew_soon(blocked, blocked)
        proof = Proof(ticket)
        name = ticket.removeprefix(CLAIM).partition("/")[0]
        prepared = run_dir.prepared.peek(name.partition("_")[0])
        if not (prepared and (seat := seat_names(prepared).get(name))):
            return mounts.completed(proof, run_dir, sources, by_cdi=bool(blocked))
        proof = structs.replace(
            proof,
            budget=seat.budget,
            budget_is_seated=bool(seat.budget),
            seat_pool=self._pool_of(seat),
            pinned=seat.pinned,
            group=claim_group(prepared.name) if prepared.shared else "",
        )
        proof = mounts.completed(proof, run_dir, sources, by_cdi=bool(blocked))
        # A scheduler that gives out no shares has counted no budget.
        return proof if seat.share_id else structs.replace(proof, budget_is_seated=False)

    def _pool_of(self, seat: Seat) -> str:
        key, known = _key(seat), self._pools.usable.by_name
        return key if key in known else next((n for n in known if pool_key(n) == key), key)

    async def seats(self, consumable: bool) -> dict[str, Listing] | None:
        """Return the listings to publish, by each pool's key, or None while they are not known."""
        readiness, folder = self._readiness, self._run_dir.prepared
        readiness.claims_take_budgets = consumable
        identity = file_identity(folder.path)
        if identity and (identity != self._read_at or self._unsure):
            self._prepared = [each async for each in in_slices(folder.peek_all())]
            # A directory's time is coarse, so a change just after this look could go unseen.
            self._unsure, self._read_at = identity != self._read_at, identity
        if readiness.cdi is False:
            return {}
        if not (
            readiness.cdi
            and readiness.connected
            and readiness.dra_registered
            and readiness.kubelet_asked
        ):
            return None
        held = [seat async for each in in_slices(self._prepared) for seat in self._held(each)]
        layout = self._pools.usable
        closed = layout.by_name.keys() if readiness.why_no_seats() else self._saved.cordoned
        found = listings(
            layout, closed, self._ledger, held, Terms(consumable, self._way.dra_resource)
        )
        return {key: listing async for key, listing in in_slices(found)}

    def _held(self, prepared: Prepared) -> Iterator[Held]:
        """Yield a claim's seats.

        A container uses one seat of a request, whatever its count. So room is kept for only one,
        and the others are listed beside the pool's free seats, not in their place.
        """
        seats = seat_names(prepared).items()
        served = {seat.request for name, seat in seats if self._ledger.is_seated(name)}
        for _, seat in seats:
            placed = seat.request in served
            yield Held(_key(seat), seat.device, seat.budget, placed, bool(seat.share_id))
            served.add(seat.request)

    def _remove_directory(self, released: Released) -> None:
        """Remove the directory of a released container that had a claim.

        Unlike a ticket's directory, it belonged to this container alone.
        """
        if released.for_good and released.grant.site.seat:
            with contextlib.suppress(OSError):
                os.rmdir(self._run_dir.directory(released.grant.site.ticket))

    def _remember_prepared(self, _: Connected) -> None:
        """Read the records for `_rewrite`, as `seats` does so only once the API server answers."""
        self._prepared = self._prepared or list(self._run_dir.prepared.peek_all())

    def _rewrite(self, _: RunDirRemade) -> None:
        for prepared in self._prepared:
            with contextlib.suppress(OSError):  # a claim with no record may get any pool
                if self._fail_closed.exists(prepared.uid):
                    self._run_dir.prepared.save(prepared.uid, prepared)


def _key(seat: Seat) -> str:
    return seat.dra_pool.rpartition("/")[2]
