"""The moves that nobody asks for: interrupted ones, stranded containers, and `onChange: move`."""

import asyncio
from typing import NoReturn

from nodeplugin.daemon.background import wait_for_event
from nodeplugin.daemon.moves import MoveOptions, Mover
from nodeplugin.daemon.node import Node
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.moves import Step, is_outdated

RETRY_SECONDS = 5.0


class UnpromptedMoves:
    def __init__(self, node: Node, mover: Mover) -> None:
        self._node, self._mover = node, mover
        self._changed = node.watch()
        self._stuck: set[str] = set()

    async def run(self) -> NoReturn:
        while True:
            steps = await self._move_those_due() if self._node.connected else None
            if self._node.connected:
                self._report(
                    {step.before.id: step.reason for step in steps or () if not step.after}
                )
            if self._stuck:
                self._changed.clear()  # or undoing a move would start the next try at once
            elif steps is not None:
                await asyncio.sleep(1)
            idle = steps is None and not self._stuck
            await wait_for_event(self._changed, None if idle else RETRY_SECONDS)

    async def _move_those_due(self) -> list[Step] | None:
        """None when no move was due."""
        node, steps = self._node, None
        # A stranded container has had its cpuset changed already, so it has no pins to lose.
        for wanted, force in ((_is_stranded, True), (self._must_follow_config, False)):
            if any(wanted(g) or (g.leaving is not None and not node.moving) for g in node.ledger):
                steps = [*(steps or ()), *await self._mover.move(wanted, MoveOptions(force=force))]
        return steps

    def _must_follow_config(self, grant: Grant) -> bool:
        node = self._node
        follow = node.configured.config.on_change == "move"
        return follow and grant.bound and is_outdated(node.layout, grant)

    def _report(self, stuck: dict[str, str]) -> None:
        """`stuck` has a reason by container id. Any other has moved, or no longer needs to."""
        for container_id in self._stuck | stuck.keys():
            if grant := self._node.ledger.get(container_id):
                why = stuck.get(container_id)
                message = why and f"{grant.request.name} cannot move: {why}; trying again"
                self._node.problems.set("move_pending", message, container_id)
        self._stuck = set(stuck)


def _is_stranded(grant: Grant) -> bool:
    return grant.bound and not grant.shared
