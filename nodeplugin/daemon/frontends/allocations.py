"""What a container gets from the kubelet with a ticket, and with a budget."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from nodeplugin import names
from nodeplugin.daemon.frontends.fail_closed import FailClosed
from nodeplugin.errors import OperationError
from nodeplugin.kubelet.device_plugin import Edits
from nodeplugin.store.run_dir import RunDir


class TicketSource(NamedTuple):
    resource: str
    run_dir: RunDir
    fail_closed: FailClosed

    def edits(self, devices: Sequence[int]) -> Edits:
        directory = self.run_dir.ticket_directory(self.resource, devices)
        blocker = self.fail_closed.for_ticket()
        return Edits({names.TICKET_MOUNT: str(directory), **blocker.mounts}, blocker.devices)

    def prepare(self, devices: Sequence[int]) -> None:
        # The pod may have been admitted with a blocker, whatever this daemon's flags are.
        _make(self.run_dir.ticket_directory(self.resource, devices) / names.BLOCKER_FOLDER)
        self.fail_closed.restore_cdi_ticket(f"{self.resource}/{min(devices)}")


class BudgetSource(NamedTuple):
    run_dir: RunDir

    def edits(self, devices: Sequence[int]) -> Edits:
        return Edits({names.BUDGET_MOUNT: str(self.run_dir.budget_directory(devices))})

    def prepare(self, devices: Sequence[int]) -> None:
        _make(self.run_dir.budget_directory(devices))


def _make(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OperationError(f"cannot make {directory}: {error.strerror}") from None
