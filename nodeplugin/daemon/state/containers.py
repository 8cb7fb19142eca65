"""The ledger, kept in step with its records and with the files that containers see."""

import contextlib
import logging
from collections.abc import Callable

from nodeplugin.daemon.state.problems import Problems
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.ledger import Ledger
from nodeplugin.store.run_dir import RunDir

log = logging.getLogger(__name__)


class Grants:
    def __init__(self, run_dir: RunDir, problems: Problems, on_change: Callable[[], None]) -> None:
        self._run_dir, self._problems, self._on_change = run_dir, problems, on_change
        self.ledger = Ledger()
        # A ticket's next container can be created before its last one is removed.
        self._ticket_owners: dict[str, str] = {}
        self._unsaved: set[str] = set()

    def load(self) -> None:
        def damaged(message: str) -> None:
            self._problems.set("damaged_file", f"{message}; the runtime will tell us", "grants")

        for grant in self._run_dir.load_grants(damaged):
            self._enter(grant)

    def put(self, grant: Grant, publish: bool = True) -> bool:
        """A failure to write is reported and tried again later."""
        self._enter(grant)
        try:
            self._run_dir.save_grant(grant)
            if publish:
                self.publish(grant)
        except OSError as error:
            self._unsaved.add(grant.id)
            message = f"{grant.request.name}: cannot write in {self._run_dir.path}"
            self._problems.set("run_dir", f"{message} ({error.strerror}); trying again", grant.id)
            return False
        self._unsaved.discard(grant.id)
        self._problems.set("run_dir", None, grant.id)
        return True

    def publish(self, grant: Grant) -> None:
        if self._ticket_owners.setdefault(grant.site.ticket, grant.id) == grant.id:
            self._run_dir.publish(grant)

    def is_taken(self, ticket: str | None) -> bool:
        return ticket in self._ticket_owners

    def lacks_files(self, grant: Grant) -> bool:
        return grant.id in self._unsaved or not self._run_dir.is_published(grant.site.ticket)

    def repair_files(self, grant: Grant) -> bool:
        """Say whether its record and its files are now written."""
        try:
            self.publish(grant)
        except OSError:
            self._unsaved.add(grant.id)
        return grant.id not in self._unsaved or self.put(grant)

    def _enter(self, grant: Grant) -> None:
        if not self.ledger.get(grant.id):
            self._ticket_owners[grant.site.ticket] = grant.id
        self.ledger.put(grant)
        for kind, note in grant.notes:
            self._problems.set(kind, f"{grant.request.name}: {note}", grant.id)
        self._on_change()

    def release(self, container_id: str, why: str = "") -> None:
        grant = self.ledger.remove(container_id)
        if grant is None:
            return
        self._problems.forget(container_id)
        self._unsaved.discard(container_id)
        try:
            if self._ticket_owners.get(grant.site.ticket) == container_id:
                del self._ticket_owners[grant.site.ticket]
                self._run_dir.clear(grant.site.ticket)
            self._run_dir.remove_grant(container_id)
        except OSError as error:
            log.warning("%s: cannot remove its files (%s)", grant.request.name, error)
        if why:
            log.info("%s: left pool %s (%s)", grant.request.name, grant.pool, why)
        self._on_change()

    def clear_unowned_tickets(self) -> None:
        for ticket in self._run_dir.used_tickets():
            if ticket not in self._ticket_owners:
                with contextlib.suppress(OSError):  # its next container replaces the files
                    self._run_dir.clear(ticket)
