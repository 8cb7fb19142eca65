"""The reads that admission makes from the API server."""

import asyncio
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote as escape
from urllib.parse import urlencode

from nodeplugin import names
from nodeplugin.admission.coschedule import MEMBER_LABEL
from nodeplugin.admission.objects import Namespace, Node, Pod, PodClaim, PodList
from nodeplugin.apiserver.claims import API, ClaimSpec, ResourceClaim, ResourceClaimTemplate
from nodeplugin.apiserver.client import ApiError, Client
from nodeplugin.apiserver.credentials import Access, CredentialsError, read_service_account
from nodeplugin.apiserver.fleet import HEARTBEAT_LABEL, NODES, Lease, SharedCpuNode, leases_path
from nodeplugin.apiserver.objects import Listed
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.text import quote, shorten

T = TypeVar("T")

# A review makes three reads in a row at most, and the chart gives it 10 s.
READ_SECONDS = 3.0
MAX_READS_AT_ONCE = 100  # further reads wait, and the wait counts towards READ_SECONDS


class Lookups:
    """Reads objects from the API server for the webhook.

    A missing object gives None or an empty list. Any other failure raises OperationError.
    """

    def __init__(self, url: str, account: Path) -> None:
        """Raises BadInputError if `account`, a service account's directory, cannot be read."""
        read = partial(read_service_account, url, account, needs_authority=True)
        try:
            read()
        except CredentialsError as error:
            raise BadInputError(
                f"cannot read token and ca.crt in {account} ({error.cause}); "
                "mount the service account's token or set --service-account-dir"
            ) from None

        async def read_access() -> Access:
            return read()

        self._client = Client(
            read_access,
            limits_size=False,  # a large cluster's list of SharedCpuNodes can pass the limit
            max_spares=MAX_READS_AT_ONCE,
            rereads_access=True,  # a request with a replaced token could fail an admission
        )
        self._free = asyncio.Semaphore(MAX_READS_AT_ONCE)

    async def namespace(self, name: str) -> Namespace | None:
        return await self._get(Namespace, "namespaces", name)

    async def node(self, name: str) -> Node | None:
        return await self._get(Node, "nodes", name)

    async def members(self, namespace: str, group: str) -> tuple[Pod, ...]:
        found = await self._get(
            PodList,
            *("namespaces", namespace, "pods"),
            labelSelector=f"{names.GROUP_LABEL}={group},{MEMBER_LABEL}",
            fieldSelector="status.phase!=Succeeded,status.phase!=Failed",  # as the scheduler does
        )
        return found.items if found else ()

    async def claim_spec(self, namespace: str, claim: PodClaim) -> ClaimSpec | None:
        """Return the spec of a pod's claim or of its template, or None if that does not exist."""
        start = f"{API}/namespaces/{escape(namespace, safe='')}"
        if name := escape(claim.resource_claim_name, safe=""):
            made = await self._read(ResourceClaim, f"{start}/resourceclaims/{name}")
            return made.spec if made else None
        name = escape(claim.resource_claim_template_name, safe="")
        template = await self._read(ResourceClaimTemplate, f"{start}/resourceclaimtemplates/{name}")
        return template.spec.spec if template else None

    async def fleet(self) -> tuple[list[SharedCpuNode], list[Lease]]:
        """Return all SharedCpuNodes, and the Leases that are their daemons' heartbeats."""
        nodes = await self._read(Listed[SharedCpuNode], NODES)
        leases = await self._read(Listed[Lease], leases_path(), labelSelector=HEARTBEAT_LABEL)
        return (nodes and nodes.items) or [], (leases and leases.items) or []

    async def _get(self, kind: type[T], *parts: str, **query: str) -> T | None:
        path = "/api/v1/" + "/".join(escape(part, safe="") for part in parts)
        return await self._read(kind, path, **query)

    async def _read(self, kind: type[T], path: str, **query: str) -> T | None:
        target = f"{path}?{urlencode(query)}" if query else path
        try:
            async with asyncio.timeout(READ_SECONDS), self._free:
                return await self._client.call("GET", target, kind)
        except TimeoutError:
            cause = "no answer in time"
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            cause = error.cause
        raise OperationError(
            f"cannot read {quote(path, 400)} from the API server ({shorten(cause, 400)}); "
            "try again, and check the webhook's ClusterRole if it lasts"
        )
