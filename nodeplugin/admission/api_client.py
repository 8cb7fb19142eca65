"""The reads that admission makes from the API server."""

import ssl
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote as escape

import aiohttp
import msgspec

from nodeplugin import names
from nodeplugin.admission.coschedule import MEMBER_LABEL
from nodeplugin.admission.objects import Namespace, Node, Pod, PodClaim, PodList
from nodeplugin.apiserver.claims import API, ClaimSpec, ResourceClaim, ResourceClaimTemplate
from nodeplugin.apiserver.fleet import HEARTBEAT_LABEL, NODES, Lease, SharedCpuNode, leases_path
from nodeplugin.apiserver.objects import Listed
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.text import quote, shorten

T = TypeVar("T")

# A review makes three reads in a row at most, and the chart gives it 10 s.
_TIMEOUT = aiohttp.ClientTimeout(total=3)


class ApiClient:
    def __init__(self, url: str, account: Path) -> None:
        self._url = url.rstrip("/")
        self._token = account / "token"
        try:
            self._token.read_text()
            tls = ssl.create_default_context(cafile=account / "ca.crt")
        except OSError as error:
            raise BadInputError(
                f"cannot read token and ca.crt in {account} ({error.strerror}); "
                "mount the service account's token or set --service-account-dir"
            ) from None
        # Python 3.13 turned this on, and it rejects the authorities of many working clusters.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls), timeout=_TIMEOUT
        )

    async def close(self) -> None:
        await self._session.close()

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
        """None for one that is yet to be made."""
        start = f"{API}/namespaces/{escape(namespace, safe='')}"
        if name := escape(claim.resource_claim_name, safe=""):
            made = await self._read(ResourceClaim, f"{start}/resourceclaims/{name}")
            return made.spec if made else None
        name = escape(claim.resource_claim_template_name, safe="")
        template = await self._read(ResourceClaimTemplate, f"{start}/resourceclaimtemplates/{name}")
        return template.spec.spec if template else None

    async def fleet(self) -> tuple[list[SharedCpuNode], list[Lease]]:
        """With the heartbeats."""
        nodes = await self._read(Listed[SharedCpuNode], NODES)
        leases = await self._read(Listed[Lease], leases_path(), labelSelector=HEARTBEAT_LABEL)
        return (nodes and nodes.items) or [], (leases and leases.items) or []

    async def _get(self, kind: type[T], *parts: str, **query: str) -> T | None:
        path = "/api/v1/" + "/".join(escape(part, safe="") for part in parts)
        return await self._read(kind, path, **query)

    async def _read(self, kind: type[T], path: str, **query: str) -> T | None:
        try:
            # The kubelet replaces the token before it expires.
            headers = {"Authorization": f"Bearer {self._token.read_text().strip()}"}
            async with self._session.get(self._url + path, params=query, headers=headers) as reply:
                if reply.status == 200:
                    return msgspec.json.decode(await reply.read(), type=kind)
                if reply.status == 404:
                    return None
                cause = f"status {reply.status}"
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            cause = str(error) or "no answer in time"
        raise OperationError(
            f"cannot read {quote(path, 400)} from the API server ({shorten(cause, 400)}); "
            "try again, and check the webhook's ClusterRole if it lasts"
        )
