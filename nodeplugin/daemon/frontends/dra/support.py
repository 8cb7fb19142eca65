"""Finds out whether the cluster and this node's kubelet can serve claims, and a name through DRA.

Each answer is an `Obstacle`, or None if nothing is in the way.
"""

import math
from collections.abc import Mapping
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import quote as escape

from msgspec import Raw, Struct, field

from nodeplugin import names
from nodeplugin.apiserver.claims import API
from nodeplugin.apiserver.client import ApiError, Client
from nodeplugin.config.kubelet.keys import DRA_SINCE, Version
from nodeplugin.discovery.versions import parse_version
from nodeplugin.remedies import APPLY_CLASSES

GATE = "DRAExtendedResource"
# From this release on, a name that the Node lists with none allocatable goes to DRA.
NO_PATCH_SINCE = (1, 35)
GATE_ON_SINCE, GATE_LOCKED_SINCE = (1, 36), (1, 37)
# How long a fresh node waits for an obstacle to go, before it offers tickets. An install makes the
# class just after the daemons. No pod can be scheduled while the API server is away.
INSTALL_SECONDS, OUTAGE_SECONDS = 60.0, 600.0


class Obstacle(NamedTuple):
    text: str  # the cause and the remedy
    is_certain: bool = True  # and not just a question with no answer
    patience: float = 0.0


NO_KUBELET = Obstacle("the kubelet is not running", False, math.inf)


class _NodeInfo(Struct, rename="camel"):
    kubelet_version: str = ""


class _NodeStatus(Struct, rename="camel"):
    capacity: dict[str, str] = {}
    node_info: _NodeInfo = field(default_factory=_NodeInfo)


class NodeAbilities(Struct):
    status: _NodeStatus = field(default_factory=_NodeStatus)

    @property
    def version(self) -> Version:
        return parse_version(self.status.node_info.kubelet_version) or ()

    def needs_patch(self, resource: str) -> bool:
        """Whether the scheduler would go on counting the resource as tickets once they are gone."""
        return resource in self.status.capacity and self.version < NO_PATCH_SINCE


class _ClassSpec(Struct, rename="camel"):
    extended_resource_name: str = ""


class _DeviceClass(Struct):
    spec: _ClassSpec = field(default_factory=_ClassSpec)


def unanswered(error: ApiError) -> Obstacle:
    refused = error.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    return Obstacle(str(error), False, INSTALL_SECONDS if refused else OUTAGE_SECONDS)


def against_gate(stated: Mapping[str, bool], version: Version) -> Obstacle | None:
    """Judge the kubelet's gate by the gates that its config and flags state, and by its version."""
    is_beta = version >= GATE_ON_SINCE
    default = stated.get("AllBeta", True) if is_beta else stated.get("AllAlpha", False)
    if version >= GATE_LOCKED_SINCE or (version >= DRA_SINCE and stated.get(GATE, default)):
        return None
    return Obstacle(
        f"the kubelet lacks the feature gate {GATE}; upgrade to Kubernetes 1.36, or switch the "
        "gate on in the API server, the scheduler and the kubelet"
    )


class Support:
    """The questions for the API server. Each raises ApiError if it gets no answer."""

    def __init__(self, client: Client, node_name: str) -> None:
        self._client, self._node = client, escape(node_name)

    async def node(self) -> NodeAbilities:
        return await self._client.call("GET", f"/api/v1/nodes/{self._node}", NodeAbilities)

    async def against_claims(self) -> Obstacle | None:
        too_old = Obstacle("claims need Kubernetes 1.34 or later, with DRA on; upgrade the cluster")
        if (await self.node()).version < DRA_SINCE:
            return too_old
        try:
            path = f"{API}/resourceslices?fieldSelector=spec.nodeName%3D{self._node}&limit=1"
            await self._client.call("GET", path, Raw)
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return too_old
            raise
        return None

    async def against_class(self, resource: str) -> Obstacle | None:
        what = f"DeviceClass {names.RESOURCE_CLASS}"
        try:
            path = f"{API}/deviceclasses/{names.RESOURCE_CLASS}"
            found = await self._client.call("GET", path, _DeviceClass)
        except ApiError as error:
            if error.status == HTTPStatus.FORBIDDEN:
                fault = f"this daemon may not read {what}; {APPLY_CLASSES}"
                return Obstacle(fault, False, INSTALL_SECONDS)
            if error.status == HTTPStatus.NOT_FOUND:
                return Obstacle(f"there is no {what}; {APPLY_CLASSES}", True, INSTALL_SECONDS)
            raise
        if found.spec.extended_resource_name == resource:
            return None
        return Obstacle(
            f"{what} lacks that extendedResourceName; switch on the API server's feature gate "
            f"{GATE}, and then {APPLY_CLASSES}"
        )
