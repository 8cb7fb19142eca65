"""Chooses the way in which this node serves one resource name: as tickets, or through DRA.

It is never both, as a kubelet that knows the name as a device plugin's restarts no container that
got it through DRA. So a node changes its way only on proof, and only while no pod holds the name.
"""

import time
from typing import Literal, NoReturn

from nodeplugin.apiserver.client import ApiError
from nodeplugin.daemon.background import wait_for_event
from nodeplugin.daemon.frontends.dra import support
from nodeplugin.daemon.frontends.dra.support import NodeAbilities, Obstacle, Support
from nodeplugin.daemon.settings import Settings
from nodeplugin.daemon.state import changes as change
from nodeplugin.daemon.state.kubelet_view import KubeletView
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.daemon.state.saved import SavedState
from nodeplugin.daemon.state.way import Way
from nodeplugin.errors import OperationError
from nodeplugin.kubelet import pod_resources
from nodeplugin.kubelet.device_checkpoint import remembered_resources
from nodeplugin.placement.ledger import Ledger

LOOK_SECONDS = 5.0  # while a change is under way
SETTLED_SECONDS = 300.0
# A pod that has just ended is often replaced at once, and would meet the tickets' withdrawal.
UNUSED_SECONDS = 60.0
# An upgrade or a new install can take the class away for a moment.
GIVE_UP_SECONDS = 300.0
_HELD = "pods hold its tickets; the node changes over by itself a minute after the last has gone"
_REMEMBERED = "the kubelet remembers its tickets, and takes five minutes to forget"
_STARTING = Obstacle("claims are not served yet", False, support.INSTALL_SECONDS)


class ExtendedResource:
    def __init__(
        self,
        settings: Settings,
        api: Support,
        kubelet: KubeletView,
        ledger: Ledger,
        pools: Pools,
        saved: SavedState,
        readiness: Readiness,
        way: Way,
        changes: change.Changes,
    ) -> None:
        self._settings, self._api, self._kubelet = settings, api, kubelet
        self._ledger, self._pools, self._saved = ledger, pools, saved
        self._readiness, self._way = readiness, way
        self._name, self._required = settings.dra_resource, settings.dra_resource_required
        self._state: Literal["fresh", "tickets", "dra"] = "fresh"
        self._held_at = time.monotonic()
        self._obstacle: tuple[tuple[bool, float] | None, float] = (None, 0.0)  # its kind, and since
        self._changed = changes.watch(change.Registered, change.CdiChecked, change.PoolsChanged)
        changes.follow(change.Released, self._note_release)

    def load(self) -> None:
        """Go on in the way that the node had. After a reboot, tickets cannot wait for the API."""
        try:
            has_tickets = self._has_grants() or self._is_remembered()
        except OperationError:
            has_tickets = self._saved.dra_resource != self._name
        if has_tickets:
            self._use_tickets("not yet known whether DRA could serve it")
        elif self._saved.dra_resource == self._name:
            self._state = "dra"
            self._way.use_dra()
        else:
            self._way.withhold("not yet known whether DRA can serve it", is_fault=False)

    async def run(self) -> NoReturn:
        while True:
            self._changed.clear()
            node, obstacle = await self._look()
            if self._state == "tickets":
                seconds = await self._leave_tickets(node, obstacle)
            else:
                seconds = await self._serve_through_dra(node, obstacle)
            await wait_for_event(self._changed, seconds)

    async def _look(self) -> tuple[NodeAbilities, Obstacle | None]:
        node = NodeAbilities()
        try:
            if not self._required and (obstacle := self._against_claims()):
                return node, obstacle
            node = await self._api.node()
            if not self._required and (obstacle := await self._against_kubelet(node)):
                return node, obstacle
            return node, await self._api.against_class(self._name)
        except ApiError as error:
            return node, support.unanswered(error)

    def _against_claims(self) -> Obstacle | None:
        if self._name not in self._pools.configured.config.resources:
            return Obstacle("the config does not list it; name another with --dra-resource")
        why = self._readiness.why_claims_are_ruled_out()
        return Obstacle(why) if why else None

    async def _against_kubelet(self, node: NodeAbilities) -> Obstacle | None:
        if (gates := await self._kubelet.feature_gates()) is None:
            return support.NO_KUBELET
        starting = None if self._readiness.serves_claims else _STARTING
        return support.against_gate(gates, node.version) or starting

    async def _leave_tickets(self, node: NodeAbilities, obstacle: Obstacle | None) -> float:
        """Withdraw the tickets if that is safe now, and return the seconds until the next look."""
        if obstacle := obstacle or self._against_patching(node):
            self._use_tickets(obstacle.text)
            return LOOK_SECONDS if self._required else SETTLED_SECONDS
        self._use_tickets(_HELD)
        if await self._is_held() is not False:
            self._held_at = time.monotonic()
        if (left := self._held_at + UNUSED_SECONDS - time.monotonic()) > 0:
            return left
        self._state = "dra"
        self._way.withhold(_REMEMBERED)
        return LOOK_SECONDS

    async def _serve_through_dra(self, node: NodeAbilities, obstacle: Obstacle | None) -> float:
        """Serve the name through DRA, or go to tickets. Return the seconds until the next look."""
        has_served = self._saved.dra_resource == self._name
        if self._state == "fresh":
            obstacle = obstacle or self._against_patching(node)
        lasted = self._time(obstacle)
        # The kubelet may have given out a ticket just as we withdrew them.
        if not has_served and await self._is_held():
            self._use_tickets(_HELD)
        elif obstacle and not self._required and lasted >= self._patience(obstacle):
            await self._saved.set_dra_resource("")
            self._use_tickets(obstacle.text)
        elif fault := self._why_tickets_count(node):
            self._way.withhold(fault)
        elif obstacle and not has_served and (obstacle.is_certain or not self._required):
            self._way.withhold(obstacle.text)
        else:
            await self._saved.set_dra_resource(self._name)  # first, so that no reboot can undo it
            self._state = "dra"
            fault = obstacle.text if obstacle and obstacle.is_certain else None
            self._way.use_dra(fault)
            return LOOK_SECONDS if fault else SETTLED_SECONDS
        return LOOK_SECONDS

    def _patience(self, obstacle: Obstacle) -> float:
        if self._saved.dra_resource != self._name:
            return obstacle.patience
        return GIVE_UP_SECONDS if obstacle.is_certain else float("inf")

    def _time(self, obstacle: Obstacle | None) -> float:
        """Return how long there have been obstacles of this kind without a break."""
        kind = (obstacle.is_certain, obstacle.patience) if obstacle else None
        if kind != self._obstacle[0]:
            self._obstacle = kind, time.monotonic()
        return time.monotonic() - self._obstacle[1]

    def _against_patching(self, node: NodeAbilities) -> Obstacle | None:
        if self._required or not node.needs_patch(self._name):
            return None
        return Obstacle(
            "on Kubernetes 1.34 a node that has offered tickets can leave them only with a kubectl "
            f"patch; upgrade it, or drain it and set --dra-resource={self._name}"
        )

    def _why_tickets_count(self, node: NodeAbilities) -> str | None:
        try:
            if self._is_remembered():
                return _REMEMBERED
        except OperationError as error:
            return str(error)
        if not node.needs_patch(self._name):
            return None
        gone = f'{{"{self._name}":null}}'
        return (
            f"the Node still lists it; run kubectl patch node {self._settings.node_name} "
            f"""--subresource=status -p '{{"status":{{"capacity":{gone},"allocatable":{gone}}}}}'"""
        )

    def _use_tickets(self, why: str) -> None:
        self._state = "tickets"
        self._way.use_tickets(why, is_fault=self._required)

    def _is_remembered(self) -> bool:
        return self._name in remembered_resources(self._settings.device_plugin_dir)

    def _is_ours(self, ticket: str) -> bool:
        return ticket.rpartition("/")[0] == self._name

    def _has_grants(self) -> bool:
        return any(self._is_ours(grant.site.ticket) for grant in self._ledger)

    def _note_release(self, released: change.Released) -> None:
        if self._is_ours(released.grant.site.ticket):
            self._held_at = time.monotonic()

    async def _is_held(self) -> bool | None:
        """Tell whether a pod holds a ticket, running or not. None means that nobody could say."""
        if self._has_grants():
            return True
        try:
            pods = await pod_resources.list_pods(self._settings.source.kubelet_dir)
        except OperationError:
            return None
        held = (each for pod in pods for c in pod.containers.values() for each in c.devices)
        return any(map(self._is_ours, held))
