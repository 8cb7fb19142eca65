"""The control socket. A request is one line of JSON; the answer is progress lines and a result."""

import asyncio
import contextlib
import json
from collections.abc import Callable

import msgspec

from nodeplugin.daemon.enforcement.moves import DEFAULT_GRACE_SECONDS, MoveOptions, Mover
from nodeplugin.daemon.node import Node
from nodeplugin.daemon.reload import Reloader
from nodeplugin.daemon.reporting import reports
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.names import CONTROL_SOCKET
from nodeplugin.placement.forecast import Ask
from nodeplugin.text import quote

MAX_REQUEST_BYTES = 1024 * 1024
REQUEST_SECONDS = 5.0


class _Call(msgspec.Struct):
    command: str
    pool: str = ""
    namespace: str = ""
    pod: str = ""
    asks: tuple[Ask, ...] = ()
    grace: float | None = None
    dry_run: bool = False
    force: bool = False


class Control:
    def __init__(self, node: Node, mover: Mover, reloader: Reloader) -> None:
        self._node, self._mover, self._reloader = node, mover, reloader

    async def run(self) -> None:
        path = self._node.run_dir.path / CONTROL_SOCKET
        server = await asyncio.start_unix_server(self._serve, path, limit=MAX_REQUEST_BYTES)
        path.chmod(0o600)
        try:
            await asyncio.Event().wait()
        finally:
            server.close()
            path.unlink(missing_ok=True)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def send(**message: object) -> None:
            if not writer.is_closing():  # a move goes on when its client has left
                writer.write(json.dumps(message).encode() + b"\n")

        with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError):
            try:
                async with asyncio.timeout(REQUEST_SECONDS):
                    call = msgspec.json.decode(await reader.readline(), type=_Call)
            except (OSError, ValueError, msgspec.DecodeError) as error:
                send(error=f"unreadable request: {error}", badInput=True)
                return
            try:
                send(result=await self._answer(call, lambda line: send(progress=line)))
            except (BadInputError, OperationError) as error:
                send(error=str(error), badInput=isinstance(error, BadInputError))

    async def _answer(self, call: _Call, progress: Callable[[str], None]) -> object:
        node = self._node
        grace = DEFAULT_GRACE_SECONDS if call.grace is None else call.grace
        options = MoveOptions(grace, call.dry_run, call.force, progress)
        match call.command:
            case "status":
                return reports.status(node)
            case "explain":
                return reports.explain(node, call.namespace, call.pod)
            case "forecast":
                return await reports.forecast(node, call.asks)
            case "cordon" | "uncordon":
                cordoned = call.command == "cordon"
                await node.memory.set_cordon(self._known_pool(call.pool), cordoned)
                node.changed()
                count = node.ledger.containers(call.pool)
                return {"pool": call.pool, "cordoned": cordoned, "containers": count}
            case "drain":
                steps = await self._mover.drain(self._known_pool(call.pool), options)
                return reports.moves(steps, call.dry_run)
            case "apply":
                await self._reloader.reload()  # the file may be newer than our last look
                if fault := node.problems.get("config"):
                    raise OperationError(f"{fault}, and nothing was moved")
                return reports.moves(await self._mover.apply(options), call.dry_run)
        raise BadInputError(f"the daemon has no command {quote(call.command)}; is it older?")

    def _known_pool(self, name: str) -> str:
        """A pool that has left the config can still have containers or a cordon."""
        node = self._node
        known = [pool.name for pool in node.layout.pools]
        if (
            name not in known
            and name not in node.memory.cordoned
            and not node.ledger.containers(name)
        ):
            raise BadInputError(f"no pool {quote(name)} among {', '.join(known)}")
        return name
