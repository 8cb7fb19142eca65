"""The moves that nobody asks for: interrupted ones, stranded containers, and `onChange: move`."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from nodeplugin.daemon.background import wait_for_event
from nodeplugin.daemon.enforcement.moves import MoveOptions, Mover
from nodeplugin.daemon.node import Node
from nodeplugin.placement.grant import Grant
from nodeplugin.placement.moves import is_outdated

RETRY_SECONDS = 5.0


class UnpromptedMoves:
    def __init__(self, node: Node, mover: Mover) -> None:
        self._node, self._mover = node, mover
        self._changed = node.watch()
        self._stuck: set[str] = set()

    async def run(self) -> NoReturn:
        node = self._node
        while True:
            if not node.connected:
                await wait_for_event(self._changed, None)
            elif self._any_due(_is_stranded) or self._any_due(self._must_follow_config):
                await self._move_those_due()
                await self._pause()
            else:
                self._report({})
                await wait_for_event(self._changed, None)

    def _any_due(self, wanted: Callable[[Grant], bool]) -> bool:
        node = self._node
        return any(wanted(g) or (g.leaving is not None and not node.moving) for g in node.ledger)

    async def _move_those_due(self) -> None:
        steps = []
        # A stranded container has had its cpuset changed already, so it has no pins to lose.
        for wanted, force in ((_is_stranded, True), (self._must_follow_config, False)):
            if self._any_due(wanted):
                steps += await self._mover.move(wanted, MoveOptions(force=force))
        if self._node.connected:  # losing the runtime is a problem of its own
            self._report({step.before.id: step.reason for step in steps if not step.after})

    async def _pause(self) -> None:
        if self._stuck:
            self._changed.clear()  # or undoing a move would start the next try at once
            await wait_for_event(self._changed, RETRY_SECONDS)
        else:
            await asyncio.sleep(1)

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
