"""Knows whether it is this node's turn to move containers, where a policy paces its nodes."""

from nodeplugin.daemon.state.changes import Changes, TurnChanged


class Turn:
    def __init__(self, paced: bool, changes: Changes) -> None:
        self.paced, self._changes = paced, changes
        self.policy: str | None = None  # whose turn we hold
        self.stuck: dict[str, str] = {}  # why, for each container whose last try failed

    def hold(self, policy: str | None) -> None:
        if policy != self.policy:
            self.policy = policy
            self._changes.publish(TurnChanged())

    def set_stuck(self, container_id: str, why: str | None) -> None:
        if self.stuck.pop(container_id, None) != why:
            self._changes.publish(TurnChanged())
        if why:
            self.stuck[container_id] = why
