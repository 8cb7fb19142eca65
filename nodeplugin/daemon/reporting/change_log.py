"""Writes one log line for each change that the daemon publishes."""

import logging

from nodeplugin.daemon.state import changes as change
from nodeplugin.placement.ledger import Ledger
from nodeplugin.text import some

log = logging.getLogger(__name__)


class ChangeLog:
    def __init__(self, ledger: Ledger, changes: change.Changes) -> None:
        self._ledger = ledger
        self._failed_moves: dict[str, str] = {}  # the last failure, by container id
        changes.follow(change.Connected, self._connected)
        changes.follow(change.Registered, self._registered)
        changes.follow(change.Granted, self._granted)
        changes.follow(change.Refused, self._refused)
        changes.follow(change.Narrowed, self._narrowed)
        changes.follow(change.Lent, self._lent)
        changes.follow(change.Corrected, self._corrected)
        changes.follow(change.Repaired, self._repaired)
        changes.follow(change.Moved, self._moved)
        changes.follow(change.Released, self._released)

    def _connected(self, connected: change.Connected) -> None:
        log.info("connected to %s; mixed containers: %d", connected.runtime, len(self._ledger))

    def _registered(self, registered: change.Registered) -> None:
        log.info("registered %s with the kubelet", registered.resource)

    def _granted(self, granted: change.Granted) -> None:
        grant, request = granted.grant, granted.grant.request
        log.info(
            "%s: added pool %s (%s) to exclusive CPUs %s (%s)",
            *(request.name, grant.pool, grant.shared, request.exclusive, grant.reason),
        )
        if request.wishes.group and len(pools := self._ledger.pools_of_tenant(request.tenant)) > 1:
            log.warning("%s is split across pools %s", request.tenant, some(pools))

    def _refused(self, refused: change.Refused) -> None:
        if not refused.repeated:
            log.warning("%s: refused: %s", refused.request.name, refused.reason)

    def _narrowed(self, narrowed: change.Narrowed) -> None:
        log.warning("%s: gave up shared CPU %s", narrowed.grant.request.name, narrowed.lost)

    def _lent(self, lent: change.Lent) -> None:
        grant = lent.grant
        log.info("%s: pool %s now has CPUs %s", grant.request.name, grant.pool, grant.shared)

    def _corrected(self, corrected: change.Corrected) -> None:
        request = corrected.grant.request
        log.warning(
            "%s: following the kubelet, which gave it exclusive CPUs %s and budget %d",
            *(request.name, request.exclusive, request.budget),
        )

    def _repaired(self, repaired: change.Repaired) -> None:
        what = " and ".join(repaired.kinds).replace("_", " ")
        log.warning("%s: repaired its %s", repaired.grant.request.name, what)

    def _moved(self, moved: change.Moved) -> None:
        last = self._failed_moves.pop(moved.grant.id, None)
        if moved.result == "done":
            log.info("%s", moved.detail)
            return
        self._failed_moves[moved.grant.id] = moved.detail
        if moved.detail != last:
            log.warning("%s", moved.detail)

    def _released(self, released: change.Released) -> None:
        grant = released.grant
        self._failed_moves.pop(grant.id, None)
        log.info("%s: left pool %s (%s)", grant.request.name, grant.pool, released.why)
