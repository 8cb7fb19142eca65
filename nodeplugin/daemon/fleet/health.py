"""Runs `doctor` and `verify` now and then, as programs of their own, and keeps their findings."""

import asyncio
import re
import subprocess
import time
from pathlib import Path
from typing import NoReturn

import msgspec

from nodeplugin.apiserver.fleet import FindingStatus
from nodeplugin.apiserver.objects import timestamp
from nodeplugin.daemon.background import Workers, wait_for_event
from nodeplugin.daemon.fleet.programs import last_words, run_module, watch_flags
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state.changes import Changes, Connected, Examined, Released, Reloaded
from nodeplugin.daemon.state.containers import Containers
from nodeplugin.text import shorten

FIRST_SECONDS = 5.0  # for the daemon to meet the kubelet and the runtime
SOONEST_SECONDS = 60.0
LATEST_SECONDS = 600.0
RUN_SECONDS = 120
# These findings are dropped, as the status has the same facts fresh from the daemon itself.
_KNOWN_FIRST_HAND = {"daemon-down", "daemon-unready", "daemon-problem", "config-invalid"}
_FLEETING = {"noisy-cpu"}  # its counts differ at every run, so each run would cause a write
_CONTAINER = re.compile(r"[\w-]+/[\w.-]+/[\w-]+")


class _Report(msgspec.Struct):
    findings: list[FindingStatus]


class Health:
    def __init__(self, settings: Settings, containers: Containers, changes: Changes) -> None:
        self._containers = containers
        self._changes, self._news = changes, changes.watch(Connected, Reloaded)
        watching = watch_flags(settings)
        paths = {flag: path for flag, path in watching.items() if flag != "--irq-dir"}
        sockets = {
            "--kubelet-dir": settings.source.kubelet_dir,
            "--nri-socket": settings.nri_socket,
        }
        sockets |= {"--cri-socket": settings.cri_socket} if settings.cri_socket else {}
        self._commands = {"doctor": paths | sockets, "verify": watching}
        # Each finding with the ids of the containers that it names, errors first.
        self._found: list[tuple[FindingStatus, set[str]]] | None = None
        changes.follow(Released, self._released)

    @property
    def findings(self) -> list[FindingStatus] | None:
        """Return the last findings, but for those whose containers have all gone since."""
        if self._found is None:
            return None
        return [each for each, ids in self._found if not ids or any(map(self._containers.get, ids))]

    def _released(self, released: Released) -> None:
        if any(released.grant.id in ids for _, ids in self._found or ()):
            self._news.set()  # its successor may have the same fault
            self._publish()

    def _publish(self) -> None:
        self._changes.publish(Examined(tuple(each.severity for each in self.findings or ())))

    def _ids(self) -> dict[str, str]:
        return {entry.request.name: entry.id for entry in self._containers}

    def _keep(self, found: list[FindingStatus], ids: dict[str, str]) -> None:
        """Date the findings. One that lasts keeps its date, so that it causes no write."""
        first_found = {(each.code, each.message): each.since for each in self.findings or ()}
        now = timestamp(time.time())
        self._found = [
            (
                msgspec.structs.replace(
                    each, since=first_found.get((each.code, each.message), now)
                ),
                {ids[name] for name in _CONTAINER.findall(each.message) if name in ids},
            )
            for each in found
        ]
        self._publish()

    async def run(self) -> NoReturn:
        await asyncio.sleep(FIRST_SECONDS)
        while True:
            self._news.clear()
            before = self._ids()
            found = await Workers(1).run(self._examine)
            self._keep(found, before | self._ids())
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
    try:
        done = run_module("nodeplugin", [command], flags, RUN_SECONDS)
        return msgspec.json.decode(done.stdout, type=_Report).findings
    except msgspec.DecodeError:
        why = last_words(done)
    except (OSError, subprocess.TimeoutExpired) as error:
        why = str(error)
    message = f"{command} gave no report: {shorten(why, 600)}"
    return [
        FindingStatus("check-failed", "error", message, f"run nodeplugin {command} on the node")
    ]
