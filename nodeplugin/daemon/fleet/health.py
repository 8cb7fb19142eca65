"""Runs `doctor` and `verify` now and then, as programs of their own, and keeps their findings."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

import msgspec

import nodeplugin
from nodeplugin.apiserver.fleet import FindingStatus
from nodeplugin.daemon.background import Workers, wait_for_event
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.changes import Changes, Connected, Examined, Reloaded
from nodeplugin.text import shorten

FIRST_SECONDS = 5.0  # for the daemon to meet the kubelet and the runtime
SOONEST_SECONDS = 60.0
LATEST_SECONDS = 600.0
RUN_SECONDS = 120
# These findings are dropped, as the status has the same facts fresh from the daemon itself.
_KNOWN_FIRST_HAND = {"daemon-down", "daemon-unready", "daemon-problem", "config-invalid"}
_FLEETING = {"noisy-cpu"}  # its counts differ at every run, so each run would cause a write


class _Report(msgspec.Struct):
    findings: list[FindingStatus]


class Health:
    def __init__(self, settings: Settings, changes: Changes) -> None:
        self._changes, self._news = changes, changes.watch(Connected, Reloaded)
        paths = {
            "--run-dir": settings.run_dir,
            "--cgroup-root": settings.cgroup_root,
            "--sysfs": settings.source.sysfs,
        }
        sockets = {
            "--kubelet-dir": settings.source.kubelet_dir,
            "--nri-socket": settings.nri_socket,
        }
        sockets |= {"--cri-socket": settings.cri_socket} if settings.cri_socket else {}
        irqs = {"--irq-dir": settings.irq_dir}
        self._commands = {"doctor": paths | sockets, "verify": paths | irqs}
        self.findings: list[FindingStatus] | None = None  # errors first

    async def run(self) -> NoReturn:
        await asyncio.sleep(FIRST_SECONDS)
        while True:
            self._news.clear()
            self.findings = found = await Workers(1).run(self._examine)
            self._changes.publish(Examined(tuple(each.severity for each in found)))
            await asyncio.sleep(SOONEST_SECONDS)
            if all(each.severity != "error" for each in found):  # an error is watched closely
                await wait_for_event(self._news, LATEST_SECONDS - SOONEST_SECONDS)

    def _examine(self) -> list[FindingStatus]:
        found = [each for command, flags in self._commands.items() for each in _run(command, flags)]
        return sorted(
            (each for each in found if each.code not in _KNOWN_FIRST_HAND | _FLEETING),
            key=lambda each: each.severity != "error",
        )


def _run(command: str, flags: dict[str, Path]) -> list[FindingStatus]:
    argv = ["nice", sys.executable, "-Pm", "nodeplugin", command, "--json"]
    argv += [f"{flag}={path}" for flag, path in flags.items()]
    environment = os.environ | {"PYTHONPATH": str(Path(nodeplugin.__file__).parents[1])}
    try:
        done = subprocess.run(argv, capture_output=True, env=environment, timeout=RUN_SECONDS)
        return msgspec.json.decode(done.stdout, type=_Report).findings
    except msgspec.DecodeError:
        why = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    except (OSError, subprocess.TimeoutExpired) as error:
        why = str(error)
    message = f"{command} gave no report: {shorten(why, 600)}"
    return [
        FindingStatus("check-failed", "error", message, f"run nodeplugin {command} on the node")
    ]
