"""Writes a grant's record, and the files that its container sees, in the run directory."""

import contextlib

from nodeplugin.placement.grant import Grant
from nodeplugin.store.run_dir import RunDir


class GrantFiles:
    """Remembers what it has written, so that nothing is written when nothing changes."""

    def __init__(self, run_dir: RunDir) -> None:
        self._run_dir = run_dir
        # A ticket's next container can be created before its last one is removed.
        self._owners: dict[str, str] = {}
        self._recorded: dict[str, Grant] = {}
        self._published: dict[str, Grant] = {}

    def found(self, grant: Grant) -> None:
        """Note a record that an earlier daemon wrote.

        Of two with one ticket, the later one owns it.
        """
        self._recorded[grant.id] = grant
        self._owners[grant.site.ticket] = grant.id

    def is_taken(self, ticket: str) -> bool:
        return ticket in self._owners

    def take_ticket(self, grant: Grant) -> None:
        """Make the container its ticket's owner.

        The last owner's files go first, so that a failed write cannot leave them in view.
        """
        ticket = grant.site.ticket
        if (last := self._owners.get(ticket)) != grant.id:
            self._owners[ticket] = grant.id
            self._published.pop(grant.id, None)
            if last:
                self._published.pop(last, None)
                self._clear(ticket)

    def record(self, grant: Grant) -> None:
        """Write the grant's record, unless it is written already. Raises OSError."""
        if self._recorded.get(grant.id) is not grant:
            self._run_dir.save_grant(grant)
            self._recorded[grant.id] = grant

    def publish(self, grant: Grant, new: bool = False) -> None:
        """Write the files that the container sees, if they have changed. Raises OSError."""
        ticket, last = grant.site.ticket, self._published.get(grant.id)
        if self._owners.setdefault(ticket, grant.id) != grant.id:
            return
        if last is None or _shown(last) != _shown(grant):
            self._published.pop(grant.id, None)
            try:
                self._run_dir.publish(grant, new)
            except OSError:
                if new:  # whatever is there is not its own
                    self._clear(ticket)
                raise
        self._published[grant.id] = grant

    def is_recorded(self, grant: Grant) -> bool:
        return self._recorded.get(grant.id) is grant

    def is_published(self, grant: Grant) -> bool:
        return grant.id in self._published and self._run_dir.is_published(grant.site.ticket)

    def doubt(self, container_id: str, record_too: bool = False) -> None:
        """Forget what was written, so that the next write looks at what is really there."""
        self._published.pop(container_id, None)
        if record_too:
            self._recorded.pop(container_id, None)

    def remove(self, grant: Grant) -> None:
        """Delete the grant's record and files. Its container keeps the ticket until `free_ticket`.

        A container can outlive its grant. It still has the ticket's directory mounted then, so an
        earlier holder whose stop was never heard must not write there.
        """
        self.doubt(grant.id, record_too=True)
        if self._owners.get(grant.site.ticket) == grant.id:
            self._clear(grant.site.ticket)
        with contextlib.suppress(OSError):  # the next Synchronize does not list it
            self._run_dir.remove_grant(grant.id)

    def free_ticket(self, ticket: str, container_id: str) -> None:
        if self._owners.get(ticket) == container_id:
            del self._owners[ticket]

    def clear_unowned_tickets(self) -> None:
        for ticket in self._run_dir.used_tickets():
            if ticket not in self._owners:
                self._clear(ticket)

    def _clear(self, ticket: str) -> None:
        with contextlib.suppress(OSError):  # its next container replaces the files, or waits
            self._run_dir.clear(ticket)


def _shown(grant: Grant) -> object:
    return grant.request.exclusive, grant.pool, grant.shared
