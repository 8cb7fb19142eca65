"""Finds the pods that could neither restart nor end cleanly once a release's daemons are gone."""

from collections.abc import AsyncIterator, Collection
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import quote as escape
from urllib.parse import urlencode

from msgspec import field

from nodeplugin import names
from nodeplugin.admission.objects import Pod
from nodeplugin.apiserver.claims import API, ResourceClaim
from nodeplugin.apiserver.client import ApiError, Client
from nodeplugin.apiserver.objects import Listed, Object

_Found = TypeVar("_Found")


class _MadeClaim(Object, frozen=True):
    resource_claim_name: str = ""


class _PodStatus(Object, frozen=True):
    resource_claim_statuses: tuple[_MadeClaim, ...] = ()
    extended_resource_claim_status: _MadeClaim = field(default_factory=_MadeClaim)


class _BoundPod(Pod, frozen=True):
    status: _PodStatus = field(default_factory=_PodStatus)

    @property
    def claim_names(self) -> set[str]:
        made = (*self.status.resource_claim_statuses, self.status.extended_resource_claim_status)
        named = {each.resource_claim_name for each in self.spec.resource_claims}
        return (named | {each.resource_claim_name for each in made}) - {""}


class _PolicyConfig(Object, frozen=True):
    resources: tuple[str, ...] = ()


class _PolicySpec(Object, frozen=True):
    config: _PolicyConfig


class _Policy(Object, frozen=True):
    spec: _PolicySpec


async def pods_with_pools(
    client: Client, namespace: str, release: str, resources: Collection[str]
) -> AsyncIterator[Pod]:
    """Yield the live pods that ask for a pool on the release's nodes. Raises ApiError."""
    labels = (
        "app.kubernetes.io/name=nodeplugin,app.kubernetes.io/component=daemon,"
        f"app.kubernetes.io/instance={release}"
    )
    path = f"/api/v1/namespaces/{escape(namespace)}/pods?{urlencode({'labelSelector': labels})}"
    daemons = await client.call("GET", path, Listed[Pod])
    policies = await _get(client, f"/apis/{names.FLEET_API}/sharedcpupolicies", Listed[_Policy])
    asked = {names.BUDGET_RESOURCE, *resources}
    for policy in (policies and policies.items) or ():
        asked.update(policy.spec.config.resources)
    for node in sorted({each.spec.node_name for each in daemons.items or ()} - {""}):
        fields = f"spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"
        path = f"/api/v1/pods?{urlencode({'fieldSelector': fields})}"
        for pod in (await client.call("GET", path, Listed[_BoundPod])).items or ():
            if any(c.asks_for(asked) for c in pod.all_containers) or await _has_seat(client, pod):
                yield pod


async def _has_seat(client: Client, pod: _BoundPod) -> bool:
    claims = f"{API}/namespaces/{escape(pod.metadata.namespace)}/resourceclaims"
    for name in pod.claim_names:
        claim = await _get(client, f"{claims}/{escape(name)}", ResourceClaim)
        if claim and claim.seats:
            return True
    return False


async def _get(client: Client, path: str, kind: type[_Found]) -> _Found | None:
    try:
        return await client.call("GET", path, kind)
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            return None
        raise
