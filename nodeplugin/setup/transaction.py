"""Takes the node to a wanted state stage by stage, and rolls back if a stage fails.

Setting up, undoing and rolling back all apply the same stages, each toward a different state.
"""

import os
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

from nodeplugin.errors import OperationError
from nodeplugin.host.files import write_setting
from nodeplugin.host.sysfs import read_text
from nodeplugin.setup import state
from nodeplugin.setup.journal import Record, SetupJournal, Unfinished, boot_id
from nodeplugin.setup.node import LocalNode
from nodeplugin.setup.state import STAGES, File, Part, Stage, State
from nodeplugin.text import some

DAEMON_UNITS = ("nodeplugin", "nodeplugin-keeper")
WANTED_BY = "/etc/systemd/system/multi-user.target.wants"
Checks = Mapping[Stage, Callable[[], None]]  # each raises OperationError


def refuse_if_held(node: LocalNode) -> None:
    if holders := node.exclusive_holders():
        raise OperationError(
            f"containers hold exclusive CPUs, which the kubelet would forget: {some(holders, 20)}; "
            "drain the node first"
        )


class Transaction:
    def __init__(
        self, journal: SetupJournal, record: Record, node: LocalNode, say: Callable[[str], None]
    ) -> None:
        self._journal, self._record, self._node, self._say = journal, record, node, say

    def set_up(self, wanted: State, checks: Checks) -> None:
        record = self._record
        before = self._go(wanted, checks)
        for stage, part in before.items():
            record.original[stage] = record.original.get(stage, Part()).over(part)
        self._finish()

    def undo(self, wanted: State) -> None:
        self._go(wanted, {})
        self._record.original, self._record.written = {}, {}
        self._finish()

    def roll_back(self) -> None:
        """Put back the stages that an unfinished run began.

        Every stage is tried, so that one failing service does not leave the others changed.
        """
        if not (unfinished := self._record.unfinished):
            return
        if "kubelet" in unfinished.begun:
            refuse_if_held(self._node)
        faults = []
        for stage in unfinished.begun:
            self._say(f"Putting back: {stage}")
            try:
                self._apply(stage, unfinished.before[stage], unfinished)
            except (OperationError, OSError) as error:
                faults.append(str(error))
        if unfinished.stopped_kubelet and "kubelet" not in unfinished.begun:
            self._node.start_kubelet()
        if faults:
            raise OperationError(f"not all is back as it was: {'; '.join(faults)}")
        for stage in unfinished.begun:
            self._forget_writes(stage, unfinished.before[stage])
        self._finish()

    def _forget_writes(self, stage: Stage, put_back: Part) -> None:
        """Count the files that were put back as ours again, but for those that had been edited."""
        for path, file in put_back.files.items():
            if path not in self._record.original.get(stage, Part()).files:
                self._record.written.pop(path, None)
            elif not (file and self._journal.copy_path(path, file).exists()):
                self._record.written[path] = file

    def _go(self, wanted: State, checks: Checks) -> State:
        refuse_if_held(self._node)
        before = {stage: state.read_part(p.files, p.knobs) for stage, p in wanted.items()}
        self._record.unfinished = unfinished = Unfinished(before)
        try:
            self._journal.save(self._record)
            self._keep_edited(before)
            stages = [stage for stage in STAGES if stage in wanted]
            for number, stage in enumerate(stages, 1):
                self._say(f"[{number}/{len(stages)}] {stage}")
                if stage == "kubelet":
                    self._stop_idle_kubelet(unfinished)
                unfinished.begun.append(stage)
                self._record.written |= wanted[stage].files
                self._journal.save(self._record)
                self._apply(stage, wanted[stage], unfinished)
                checks.get(stage, lambda: None)()
        except (OperationError, OSError, KeyboardInterrupt) as error:
            why = str(error) or "interrupted"
            self._say(f"Failed: {why}")
            self.roll_back()
            raise OperationError(f"{why}\neverything has been put back") from None
        return before

    def _keep_edited(self, before: State) -> None:
        for part in before.values():
            for path, file in part.files.items():
                if file and self._record.written.get(path, file) != file:
                    self._keep(path, file, "after setup wrote it")

    def _keep_edited_meanwhile(self, stage: Stage, unfinished: Unfinished) -> None:
        """Copy each of a stage's files that is neither as this run found it nor as it writes it."""
        for path, found in unfinished.before[stage].files.items():
            ours = self._record.written.get(path)
            if (file := state.read_file(path)) and file not in (found, ours):
                self._keep(path, file, "after setup began")

    def _keep(self, path: str, file: File, when: str) -> None:
        self._say(f"{path} was changed {when}; a copy is {self._journal.keep_copy(path, file)}")

    def _stop_idle_kubelet(self, unfinished: Unfinished) -> None:
        """Stop the kubelet, and check again that no container holds exclusive CPUs.

        A running kubelet could admit another pod just after the check.
        """
        unfinished.stopped_kubelet = True
        self._journal.save(self._record)
        self._node.systemctl("stop", self._node.services.kubelet)
        refuse_if_held(self._node)

    def _finish(self) -> None:
        self._record.unfinished = None
        self._journal.save(self._record)

    def _apply(self, stage: Stage, part: Part, unfinished: Unfinished) -> None:
        node = self._node
        if stage == "kubelet":
            node.systemctl("stop", node.services.kubelet)
        elif stage == "daemon":
            self._stop_daemon()
        self._keep_edited_meanwhile(stage, unfinished)
        state.write_files(part)
        node.systemctl("daemon-reload")
        if stage == "runtime":
            node.restart_runtime()
        elif stage == "host":
            self._confine(part)
        elif stage == "daemon":
            self._start_daemon(part.files)
        else:
            node.cpu_manager_state.unlink(missing_ok=True)
            state.sync_directories([node.cpu_manager_state])
            node.start_kubelet()

    def _confine(self, part: Part) -> None:
        if any("irqbalance" in path for path in part.files):
            self._node.systemctl("try-restart", "irqbalance")
        for path, value in part.knobs.items():
            if state.is_interrupt(path) and self._record.boot != boot_id():
                continue  # its number may now be another device's
            with suppress(OSError):  # the kernel keeps some interrupts to itself
                _write_knob(path, value)

    def _stop_daemon(self) -> None:
        for unit in DAEMON_UNITS:
            with suppress(OperationError):  # there may be no such unit
                self._node.systemctl("stop", unit)

    def _start_daemon(self, files: Collection[str]) -> None:
        for unit in DAEMON_UNITS:
            if any(
                path.endswith(f".wants/{unit}.service") and os.path.exists(path) for path in files
            ):
                self._node.systemctl("start", unit)


def _write_knob(path: str, value: str) -> None:
    try:
        write_setting(path, f"{value}\n")
    except OSError:
        if value:
            raise
        # A cpuset that has tasks cannot be emptied again, so it gets every CPU.
        write_setting(path, read_text(Path("/sys/devices/system/cpu/online")) or "")
