"""The reads that admission makes from the API server."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote as escape
from urllib.parse import urlencode

from nodeplugin import names
from nodeplugin.admission.coschedule import MEMBER_LABEL
from nodeplugin.admission.objects import Namespace, Node, Pod, PodClaim
from nodeplugin.apiserver.claims import API, ClaimSpec, ResourceClaim, ResourceClaimTemplate
from nodeplugin.apiserver.client import ApiError, Client
from nodeplugin.apiserver.credentials import Access, CredentialsError, read_service_account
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

        self.client = Client(
            read_access,
            max_spares=MAX_READS_AT_ONCE,
            rereads_access=True,  # a request with a replaced token could fail an admission
        )
        self._free = asyncio.Semaphore(MAX_READS_AT_ONCE)

    async def namespace(self, name: str) -> Namespace | None:
        return await self._get(Namespace, _core_path("namespaces", name))

    async def node(self, name: str) -> Node | None:
        return await self._get(Node, _core_path("nodes", name))

    async def members(self, namespace: str, group: str) -> tuple[Pod, ...]:
        path = _core_path("namespaces", namespace, "pods")
        query = {
            "labelSelector": f"{names.GROUP_LABEL}={group},{MEMBER_LABEL}",
            "fieldSelector": "status.phase!=Succeeded,status.phase!=Failed",  # as for the scheduler
        }

        async def read() -> tuple[Pod, ...]:
            return tuple((await self.client.whole_list(f"{path}?{urlencode(query)}", Pod)).objects)

        return await self._read(path, read) or ()

    async def claim_spec(self, namespace: str, claim: PodClaim) -> ClaimSpec | None:
        """Return the spec of a pod's claim or of its template, or None if that does not exist."""
        start = f"{API}/namespaces/{escape(namespace, safe='')}"
        if name := escape(claim.resource_claim_name, safe=""):
            made = await self._get(ResourceClaim, f"{start}/resourceclaims/{name}")
            return made.spec if made else None
        name = escape(claim.resource_claim_template_name, safe="")
        template = await self._get(ResourceClaimTemplate, f"{start}/resourceclaimtemplates/{name}")
        return template.spec.spec if template else None

    async def _get(self, kind: type[T], path: str) -> T | None:
        return await self._read(path, partial(self.client.call, "GET", path, kind))

    async def _read(self, path: str, request: Callable[[], Awaitable[T]]) -> T | None:
        try:
            async with asyncio.timeout(READ_SECONDS), self._free:
                return await request()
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


def _core_path(*parts: str) -> str:
    return "/api/v1/" + "/".join(escape(part, safe="") for part in parts)
