"""Limits how many nodes move containers for a policy at once. A node needs a turn to move any.

A turn is a Lease, which a node takes by creating it and gives back by deleting it. It never
expires, because a node whose daemon died in mid-move is still moving. It is deleted with its Node.
"""

import asyncio
import logging
import random
import time
from http import HTTPStatus
from typing import NoReturn

from nodeplugin.apiserver import fleet
from nodeplugin.apiserver.client import ApiError
from nodeplugin.config.settings import FromPolicy
from nodeplugin.daemon.background import in_slices, wait_for_event
from nodeplugin.daemon.fleet.api import Api
from nodeplugin.daemon.fleet.policies import Policies
from nodeplugin.daemon.state import changes as change
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.daemon.state.turn import Turn
from nodeplugin.placement.ledger import Ledger
from nodeplugin.placement.moves import is_outdated

log = logging.getLogger(__name__)

SPREAD_SECONDS = 1.0  # so that a free turn is not asked for by a whole fleet at once
GATHER_SECONDS = 0.2
REREAD_SECONDS = 300.0


class Turns:
    def __init__(
        self,
        api: Api,
        policies: Policies,
        turn: Turn,
        ledger: Ledger,
        pools: Pools,
        readiness: Readiness,
        changes: change.Changes,
    ) -> None:
        self._api, self._turn, self._ledger = api, turn, ledger
        self._policies, self._pools, self._readiness = policies, pools, readiness
        self._path = fleet.leases_path(api.namespace)
        self._leases: list[fleet.Lease] | None = None
        self._given_back: set[str] = set()  # UIDs of deleted Leases that the watch still shows
        self._news = changes.watch(
            *(change.PoolsChanged, change.Started, change.Moved, change.Released),
            *(change.TurnChanged, change.Connected, change.ReportChanged),
        )

    async def run(self) -> NoReturn:
        """Take and give back turns, watching the Leases only while this node needs or has one.

        The Leases are also read at the start and now and then, to find a turn that an earlier
        daemon took or that a restore of etcd has brought back.
        """
        while self._policies.winners is None:
            await self._wait()
        path = f"{self._path}?labelSelector={fleet.TURN_LABEL}"
        while True:
            self._leases = None
            async with asyncio.TaskGroup() as group:
                following = group.create_task(
                    self._api.follow("read the turns", path, fleet.Lease, self._see)
                )
                while self._leases is None or await self._api.persist("take a turn", self._step):
                    await self._wait()
                following.cancel()
            reread_at = time.monotonic() + REREAD_SECONDS
            while not await self._policy_to_follow() and time.monotonic() < reread_at:
                await self._wait(reread_at - time.monotonic())

    async def _wait(self, seconds: float | None = None) -> None:
        await wait_for_event(self._news, seconds)
        await asyncio.sleep(GATHER_SECONDS)

    def _see(self, leases: dict[str, fleet.Lease]) -> None:
        self._leases = list(leases.values())
        self._given_back &= {lease.metadata.uid for lease in self._leases}
        self._news.set()

    async def _policy_to_follow(self) -> FromPolicy | None:
        """Return the policy in force if containers have yet to move onto its pools.

        A node that the policy has left begins no more moves, and holds no other node back.
        """
        config, layout = self._pools.configured.config, self._pools.usable
        if config.policy and config.on_change == "move":
            wins = config.policy.name in (self._policies.winners or ())
            may_finish = self._own() and (wins or not self._turn.stuck)
            async for grant in in_slices(self._ledger):
                unfinished = grant.leaving is not None and may_finish
                if grant.bound and (unfinished or (wins and is_outdated(layout, grant))):
                    return config.policy
        return None

    def _own(self) -> list[fleet.Lease]:
        own = (each for each in self._leases or () if each.spec.holder_identity == self._api.node)
        return [each for each in own if each.metadata.uid not in self._given_back]

    async def _step(self) -> bool:
        """Give back, keep or take a turn. Return whether this node still needs or holds one."""
        policy, turn, held = await self._policy_to_follow(), self._turn, None
        for lease in self._leases or ():
            if lease.metadata.uid in self._given_back:  # a restore of etcd may have undone that
                await self._give_back(lease)
        for lease in self._own():
            if policy and not held and _policy_of(lease) == policy.name:
                held = lease
            else:
                turn.hold(None)
                await self._give_back(lease)
        if policy and held and turn.policy is None:
            log.info("it is this node's turn to follow policy %s", policy.name)
        turn.hold(policy.name if policy and held else None)
        if held:
            await self._mark(held, next(iter(turn.stuck.values()), None))
        elif policy and self._readiness.connected and self._free_turn(policy):
            await asyncio.sleep(random.uniform(0, SPREAD_SECONDS))
            if name := self._free_turn(policy):
                await self._take(name, policy)
        return bool(policy or self._own())

    def _free_turn(self, policy: FromPolicy) -> str | None:
        taken = {e.metadata.name: e for e in self._leases or () if _policy_of(e) == policy.name}
        failed = any(fleet.FAILED_ANNOTATION in e.metadata.annotations for e in taken.values())
        if failed or self._own() or len(taken) >= policy.max_unavailable:
            return None
        names = (f"nodeplugin-turn-{n}.{policy.name}" for n in range(policy.max_unavailable))
        return next(name for name in names if name not in taken)

    async def _take(self, name: str, policy: FromPolicy) -> None:
        """Try to create a turn's Lease. The watch then shows whether this node got it."""
        metadata = await self._api.owned_by_node(name, labels={fleet.TURN_LABEL: policy.name})
        lease = {"metadata": metadata, "spec": {"holderIdentity": self._api.node}}
        await self._api.unless(HTTPStatus.CONFLICT, "POST", self._path, lease)

    async def _mark(self, lease: fleet.Lease, failure: str | None) -> None:
        if lease.metadata.annotations.get(fleet.FAILED_ANNOTATION) != failure:
            mark = {"uid": lease.metadata.uid, "annotations": {fleet.FAILED_ANNOTATION: failure}}
            path = f"{self._path}/{lease.metadata.name}"
            await self._api.unless(HTTPStatus.NOT_FOUND, "PATCH", path, {"metadata": mark})

    async def _give_back(self, lease: fleet.Lease) -> None:
        """Delete a turn's Lease by its UID, since the name may be another node's turn by now."""
        path, only = f"{self._path}/{lease.metadata.name}", {"uid": lease.metadata.uid}
        try:
            await self._api.unless(HTTPStatus.NOT_FOUND, "DELETE", path, {"preconditions": only})
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise
        self._given_back.add(lease.metadata.uid)


def _policy_of(lease: fleet.Lease) -> str:
    return lease.metadata.labels[fleet.TURN_LABEL]
