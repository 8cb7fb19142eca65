"""Finds the pods that could neither restart nor end cleanly once a release's daemons are gone."""

from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import quote as escape
from urllib.parse import urlencode

from msgspec import field

from nodeplugin import names
from nodeplugin.admission.objects import Pod
from nodeplugin.apiserver.claims import API, ResourceClaim
from nodeplugin.apiserver.client import ApiError, Client
from nodeplugin.apiserver.fleet import POLICIES
from nodeplugin.apiserver.objects import Object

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
    nodes = {each.spec.node_name async for each in _each(client, path, Pod)}
    asked = {names.BUDGET_RESOURCE, *resources}
    with _unless_missing():
        async for policy in _each(client, POLICIES, _Policy):
            asked.update(policy.spec.config.resources)
    for node in sorted(nodes - {""}):
        fields = f"spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"
        path = f"/api/v1/pods?{urlencode({'fieldSelector': fields})}"
        async for pod in _each(client, path, _BoundPod):
            if any(c.asks_for(asked) for c in pod.all_containers) or await _has_seat(client, pod):
                yield pod


async def _has_seat(client: Client, pod: _BoundPod) -> bool:
    claims = f"{API}/namespaces/{escape(pod.metadata.namespace)}/resourceclaims"
    for name in pod.claim_names:
        with _unless_missing():
            if (await client.call("GET", f"{claims}/{escape(name)}", ResourceClaim)).seats:
                return True
    return False


async def _each(client: Client, path: str, kind: type[_Found]) -> AsyncIterator[_Found]:
    async for page in client.pages(path, kind):
        for found in page.objects:
            yield found


@contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
