"""What the daemon does for each command on its control socket."""

from collections.abc import Callable

import msgspec

from nodeplugin.daemon.moves.mover import Mover
from nodeplugin.daemon.moves.steps import DEFAULT_GRACE_SECONDS, MoveOptions
from nodeplugin.daemon.reload import Reloader
from nodeplugin.daemon.reporting import reports
from nodeplugin.daemon.reporting.reports import Reports
from nodeplugin.daemon.state.saved import Memory
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.phrases import some
from nodeplugin.placement.forecast import Ask
from nodeplugin.text import quote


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
    def __init__(self, reports: Reports, memory: Memory, mover: Mover, reloader: Reloader) -> None:
        self._reports, self._memory, self._mover, self._reloader = reports, memory, mover, reloader

    async def answer(self, call: Call, progress: Callable[[str], None]) -> object:
        grace = DEFAULT_GRACE_SECONDS if call.grace is None else call.grace
        options = MoveOptions(grace, call.dry_run, call.force, progress)
        match call.command:
            case "status":
                return await self._reports.status()
            case "explain":
                return await self._reports.explain(call.namespace, call.pod)
            case "forecast":
                return await self._reports.forecast(call.asks)
            case "cordon" | "uncordon":
                cordoned = call.command == "cordon"
                await self._memory.set_cordon(self._known_pool(call.pool), cordoned)
                count = self._reports.containers.ledger.containers(call.pool)
                if not cordoned and call.pool in self._memory.cordoned:
                    raise OperationError(
                        f"{call.pool} stays cordoned through the API; "
                        "lift that with kubectl nodeplugin uncordon"
                    )
                return {"pool": call.pool, "cordoned": cordoned, "containers": count}
            case "drain":
                steps = await self._mover.drain(self._known_pool(call.pool), options)
                return await reports.moves(steps, call.dry_run)
            case "rebalance":
                pod = (call.namespace, call.pod) if call.pod else None
                return await reports.moves(await self._mover.rebalance(options, pod), call.dry_run)
            case "apply":
                if fault := await self._reloader.reload():  # it may be newer than our last look
                    raise OperationError(
                        f"{fault}; the last good config stays in force, and nothing was moved"
                    )
                return await reports.moves(await self._mover.apply(options), call.dry_run)
        raise BadInputError(f"the daemon has no command {quote(call.command)}; is it older?")

    def _known_pool(self, name: str) -> str:
        """A pool that has left the config can still have containers or a cordon."""
        known, ledger = self._reports.pools.usable.by_name, self._reports.containers.ledger
        if name in known or name in self._memory.cordoned or ledger.containers(name):
            return name
        raise BadInputError(f"no pool {quote(name)} among {some(known, 16)}")
