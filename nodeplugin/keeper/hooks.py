"""The keeper's answers to the runtime. It hears of creations, updates and stops."""

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path

from nodeplugin import names
from nodeplugin.cpuset import CpuSet
from nodeplugin.keeper.fields import Message, encode
from nodeplugin.keeper.hand_back import Owners
from nodeplugin.keeper.holding import Recorded, cpuset_to_set, read_record
from nodeplugin.keeper.loans import RecordedLoans, read_loans
from nodeplugin.keeper.unplaced import daemon_is_next, is_blocked
from nodeplugin.text import quote

Log = Callable[[str, str], None]  # takes a level and a message

EVENTS = 0x02 | 0x08 | 0x80 | 0x200  # StopPodSandbox, and Create-, Update- and StopContainer
UNKNOWN, UNIMPLEMENTED = 2, 12  # codes of an error
_NO_DAEMON = (
    f"{names.DAEMON_LINK}: the daemon does not answer, so this container would lack its pool; "
    "the kubelet will try again"
)


class CallError(Exception):
    def __init__(self, code: int, message: str = "") -> None:
        self.status = encode((1, code), (2, message))


class KeeperHooks:
    """They serve for the life of one connection."""

    def __init__(self, run_dir: Path, log: Log, made_way_for: int) -> None:
        self._run_dir, self._log = run_dir, log
        self._runtime, self._owners = "", Owners(run_dir)
        self._listed: dict[str, CpuSet] = {}  # the borrowers' cpusets, during Synchronize
        self.ahead_of = made_way_for  # the mark of the last daemon that was called after us
        self.synchronised = False

    def answer(self, method: str, request: Message) -> bytes:
        match method:
            case "Configure":
                self._runtime = request.text(2)
                self._owners.is_crio = self._runtime == "cri-o"
                return encode((2, EVENTS))
            case "Synchronize":
                return self._synchronize(request)
            case "CreateContainer":
                self._refuse_if_unplaced(container := request.inner(2))
                return _updates(2, self._hand_back(container, None, self._loans()))
            case "UpdateContainer":
                return self._update(request.inner(2), request.inner(3, 2))
            case "StopContainer":
                self._owners.forget(container_id=request.inner(2).text(1))
            case "StopPodSandbox":
                self._owners.forget(sandbox_id=request.inner(1).text(1))
            case "StateChange":  # in which an older runtime sends StopPodSandbox
                self._owners.forget(sandbox_id=request.inner(2).text(1))
            case "Shutdown":
                pass
            case _:
                raise CallError(UNIMPLEMENTED)
        return b""

    def _synchronize(self, request: Message) -> bytes:
        """Learn the owners, and take back the CPUs that were given out while nobody heard of it."""
        if loans := self._loans():
            for container in request.each(2):
                with contextlib.suppress(ValueError):
                    record = self._record(container_id := container.text(1))
                    self._owners.note(loans, container, record, None)
                    if record:
                        self._listed[container_id] = CpuSet.parse(container.inner(11, 3, 2).text(6))
        if request.number(3):
            return encode((2, 1))
        self.synchronised, listed, self._listed = True, self._listed, {}
        self._log("info", f"connected to {self._runtime}")
        cpusets = self._narrow(loans, self._owners.held()) if loans else {}
        return _updates(1, {k: cpus for k, cpus in cpusets.items() if listed.get(k, cpus) != cpus})

    def _loans(self) -> RecordedLoans | None:
        try:
            return read_loans(self._run_dir)
        except (OSError, ValueError) as error:
            self._log("warning", f"cannot use {names.LOANS_FILE}: {error}")
            return None

    def _record(self, container_id: str) -> Recorded | None:
        try:
            return read_record(self._run_dir, container_id)
        except (OSError, ValueError) as error:
            self._log("warning", f"cannot use the record of {quote(container_id)}: {error}")
            return None

    def _hand_back(
        self, container: Message, requested: Message | None, loans: RecordedLoans | None
    ) -> dict[str, CpuSet]:
        """Return the new cpusets of the others that have borrowed this container's CPUs."""
        if not loans:
            return {}
        try:
            taken = self._owners.note(loans, container, self._record(container.text(1)), requested)
        except ValueError:  # the runtime refuses such a cpuset
            return {}
        cpusets = self._narrow(loans, taken)
        cpusets.pop(container.text(1), None)
        if cpusets:
            self._log("info", f"{quote(container.text(3))} takes back borrowed CPU {taken}")
        return cpusets

    def _narrow(self, loans: RecordedLoans, taken: CpuSet) -> dict[str, CpuSet]:
        try:
            return self._owners.hand_back(loans, taken)
        except OSError as error:
            self._log("warning", f"cannot list the borrowers: {error}")
            return {}

    def _refuse_if_unplaced(self, container: Message) -> None:
        if is_blocked(container):
            if not daemon_is_next(self._run_dir):
                self._log("warning", f"refused {quote(container.text(3))}: no daemon has placed it")
                raise CallError(UNKNOWN, _NO_DAEMON)
            with contextlib.suppress(OSError):  # a daemon makes its link anew as it connects
                self.ahead_of = (self._run_dir / names.DAEMON_LINK).lstat().st_mtime_ns

    def _update(self, container: Message, requested: Message) -> bytes:
        loans, container_id = self._loans(), container.text(1)
        others = _updates(1, self._hand_back(container, requested, loans))
        record = self._record(container_id)
        return others + self._hold(container_id, record, requested, loans) if record else others

    def _hold(
        self, container_id: str, record: Recorded, requested: Message, loans: RecordedLoans | None
    ) -> bytes:
        """Answer an update with only the fields that are wrong in it.

        The daemon may have answered already, and NRI refuses a field that two plugins set.
        """
        try:
            own = asked = CpuSet.parse(requested.text(6))
        except ValueError:
            return b""
        if loans:  # a late update of the daemon's can name any core that the pool once had
            record = record._replace(pool=loans.pool_of(record, self._owners.held()))
            own = asked & self._owners.of(container_id) or record.exclusive
        cpus = cpuset_to_set(record, asked, record.exclusive if self._owners.is_crio else own)
        cpu = encode((6, str(cpus))) if cpus else b""
        if requested.inner(2).number(1) > 0:
            cpu += encode((2, encode((1, -1))))
        if not cpu:
            return b""
        self._log("info", f"{record.name}: kept shared CPUs {record.pool}, with no quota")
        return encode((1, _update(container_id, cpu)))


def _update(container_id: str, cpu: bytes) -> bytes:
    """Encode an update, which may fail without failing the call that it rides on."""
    return encode((1, container_id), (2, encode((1, encode((2, cpu))))), (3, True))


def _updates(field: int, cpusets: Mapping[str, CpuSet]) -> bytes:
    return encode(*((field, _update(key, encode((6, str(cpus))))) for key, cpus in cpusets.items()))
