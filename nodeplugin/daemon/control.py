"""Serves the control socket, through which the commands talk to the daemon.

A request is one line of JSON. The answer is any number of progress lines, and then one line with
the result or an error.
"""

import asyncio
import contextlib
import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, cast

import msgspec

from nodeplugin.daemon.background import in_slices, wait_for_event
from nodeplugin.daemon.moves.mover import Mover
from nodeplugin.daemon.moves.steps import DEFAULT_GRACE_SECONDS, MoveOptions
from nodeplugin.daemon.recent import put_last
from nodeplugin.daemon.reload import Reloader
from nodeplugin.daemon.reporting import reports
from nodeplugin.daemon.reporting.reports import Reports
from nodeplugin.daemon.state.changes import Changes, RunDirRemade
from nodeplugin.daemon.state.saved import SavedState
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.host.files import file_identity
from nodeplugin.names import MAX_CONTROL_REQUEST_BYTES
from nodeplugin.placement.forecast import Ask
from nodeplugin.status import CordonReport, PingReport, Report
from nodeplugin.text import quote, shorten, some

log = logging.getLogger(__name__)

MAX_CLIENTS = 32  # so many may be yet to ask, and as many again may await an answer
REQUEST_SECONDS = 5.0
READING_SECONDS = 20.0
# A client takes 20 s of silence for a dead daemon, until it has heard of any progress.
SILENT_SECONDS = 5.0


class Call(msgspec.Struct):
    command: str
    pool: str = ""
    namespace: str = ""
    pod: str = ""
    asks: tuple[Ask, ...] = ()
    grace: float | None = None
    dry_run: bool = False
    force: bool = False


class Commands:
    def __init__(
        self, reports: Reports, saved: SavedState, mover: Mover, reloader: Reloader
    ) -> None:
        self._reports, self._saved, self._mover, self._reloader = reports, saved, mover, reloader

    async def answer(self, call: Call, progress: Callable[[str], None]) -> Report:
        grace = DEFAULT_GRACE_SECONDS if call.grace is None else call.grace
        options = MoveOptions(grace, call.dry_run, call.force, progress)
        match call.command:
            case "ping":
                return PingReport(self._reports.readiness.connected)
            case "status":
                return await self._reports.status()
            case "explain":
                return await self._reports.explain(call.namespace, call.pod)
            case "forecast":
                return await self._reports.forecast(call.asks)
            case "cordon" | "uncordon":
                cordoned = call.command == "cordon"
                await self._saved.set_cordon(self._known_pool(call.pool), cordoned)
                count = self._reports.containers.ledger.containers(call.pool)
                if not cordoned and call.pool in self._saved.cordoned:
                    raise OperationError(
                        f"{call.pool} stays cordoned through the API; "
                        "lift that with kubectl nodeplugin uncordon"
                    )
                return CordonReport(call.pool, cordoned, count)
            case "drain":
                planned = await self._mover.drain(self._known_pool(call.pool), options)
                return await reports.moves(planned, call.dry_run)
            case "rebalance":
                pod = (call.namespace, call.pod) if call.pod else None
                return await reports.moves(await self._mover.rebalance(options, pod), call.dry_run)
            case "apply":
                if fault := await self._reloader.reload():  # the config may just have changed
                    raise OperationError(
                        f"{fault}; the last good config stays in force, and nothing was moved"
                    )
                return await reports.moves(await self._mover.apply(options), call.dry_run)
        raise BadInputError(f"the daemon has no command {quote(call.command)}; is it older?")

    def _known_pool(self, name: str) -> str:
        """Return `name` if it is a pool's, and raise BadInputError if not.

        A pool that has left the config counts for as long as it has containers or a cordon.
        """
        known, ledger = self._reports.pools.usable.by_name, self._reports.containers.ledger
        if name in known or name in self._saved.cordoned or ledger.containers(name):
            return name
        raise BadInputError(f"no pool {quote(name)} among {some(known, 16)}")


def _as_object(report: msgspec.Struct) -> dict[str, object]:
    """Unpack one level of a report, so that a long answer is encoded a piece at a time."""
    return dict(zip(report.__struct_encode_fields__, msgspec.structs.astuple(report), strict=True))


class _Client:
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._writer = writer
        self._reminder = asyncio.get_running_loop().call_later(
            SILENT_SECONDS, self.progress, "still working on it"
        )

    def progress(self, line: str) -> None:
        self._reminder.cancel()
        if not self._writer.is_closing():  # a move goes on when its client has left
            self._writer.write(json.dumps({"progress": line}).encode() + b"\n")

    async def finish(self, **message: object) -> None:
        self._reminder.cancel()
        line = bytearray()  # a list of the many small parts would take far more
        async for part in in_slices(json.JSONEncoder(default=_as_object).iterencode(message)):
            line += part.encode()
        if not self._writer.is_closing():
            self._writer.write(line + b"\n")
            self._writer.close()
            async with asyncio.timeout(READING_SECONDS):
                await self._writer.wait_closed()


class Control:
    def __init__(self, path: Path, commands: Commands, changes: Changes) -> None:
        self._path, self._commands = path, commands
        self._remade = changes.watch(RunDirRemade)
        self._silent: dict[asyncio.StreamWriter, None] = {}  # oldest first
        self._answering: set[asyncio.Task[object]] = set()

    async def run(self) -> NoReturn:
        path = self._path
        while True:
            self._remade.clear()
            with contextlib.suppress(FileNotFoundError):
                path.unlink()
            server = await asyncio.start_unix_server(
                self._serve, path, limit=MAX_CONTROL_REQUEST_BYTES
            )
            ours = file_identity(path)
            try:
                path.chmod(0o600)
                # Closing a socket that is still in place could strand a client that has just come.
                while file_identity(path) == ours:
                    await wait_for_event(self._remade, None)
            except asyncio.CancelledError:
                for task in self._answering:  # no move may outlast the run directory's lock
                    task.cancel()
                raise
            finally:
                server.close()
                if file_identity(path) == ours:  # another daemon may have taken over
                    path.unlink(missing_ok=True)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with contextlib.suppress(OSError, asyncio.CancelledError):
                await self._converse(reader, writer)
        finally:
            if not writer.is_closing() or writer.transport.get_write_buffer_size():
                writer.transport.abort()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            call = msgspec.json.decode(await self._read_request(reader, writer), type=Call)
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            await _Client(writer).finish(
                error=f"unreadable request: {shorten(error)}", badInput=True
            )
            return
        client = _Client(writer)
        self._answering.add(task := cast(asyncio.Task[object], asyncio.current_task()))
        try:
            if len(self._answering) > MAX_CLIENTS:
                raise OperationError(f"{MAX_CLIENTS} commands are running; try again when they end")
            result = await self._commands.answer(call, client.progress)
        except (BadInputError, OperationError) as error:
            await client.finish(error=str(error), badInput=isinstance(error, BadInputError))
        except Exception as error:
            log.exception("failed to answer %s", quote(call.command))
            fault = f"internal error {shorten(repr(error))}; see the daemon's log"
            await client.finish(error=fault, badInput=False)
        else:
            await client.finish(result=result)
        finally:
            self._answering.discard(task)

    async def _read_request(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> bytes:
        if oldest := put_last(self._silent, writer, None, MAX_CLIENTS):
            oldest.transport.abort()  # so that idle clients cannot use up our descriptors
        try:
            async with asyncio.timeout(REQUEST_SECONDS):
                return await reader.readline()
        finally:
            self._silent.pop(writer, None)
