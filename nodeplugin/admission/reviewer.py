"""Answers admission requests: it looks up what the pure rules need, and applies them."""

import asyncio
import logging
from base64 import b64encode
from dataclasses import replace

import msgspec
from msgspec import structs

from nodeplugin.admission import coschedule, rules, steering
from nodeplugin.admission.claims import claimants
from nodeplugin.admission.lookups import Lookups
from nodeplugin.admission.node_index import NodeIndex
from nodeplugin.admission.node_reports import NodeReports
from nodeplugin.admission.objects import AdmissionRequest, Json
from nodeplugin.errors import BadInputError
from nodeplugin.text import shorten

log = logging.getLogger(__name__)

MAX_CLAIMS = 32  # the most that are looked up for one pod


class Reviewer:
    def __init__(
        self,
        settings: rules.WebhookSettings,
        lookups: Lookups,
        reads_claims: bool = False,
        nodes: NodeReports | None = None,
    ) -> None:
        self._settings, self._reads_claims = settings, reads_claims
        self._lookups, self._nodes = lookups, nodes

    async def validate(self, request: AdmissionRequest) -> Json:
        pod, settings = request.object, await self._settings_for(request)
        try:
            faults = await self._faults(request, settings)
        except BadInputError as error:  # a refusal, as failurePolicy may let an error through
            faults = [str(error)]
        if not faults:
            askers = settings.askers(pod)
            nodes = await self._nodes.now() if self._nodes and askers else NodeIndex()
            warnings = steering.warnings(pod, request.namespace, askers, nodes)
            warnings += rules.unexpanded_variables(pod, settings)
            return {"allowed": True, "warnings": coschedule.warnings(pod, askers) + warnings}
        message = ". ".join(faults)
        log.info("%s: refused: %s", _label(request), message)
        return {"allowed": False, "status": {"code": 403, "message": message}}

    async def mutate(self, request: AdmissionRequest) -> Json:
        pod, settings = request.object, await self._settings_for(request)
        try:
            joins = coschedule.membership(pod, request.namespace, settings.askers(pod))
            affinity = await self._steered(request, settings)
        except BadInputError:  # validation will refuse it
            return {"allowed": True}
        operations: list[Json] = []
        if affinity != pod.spec.affinity:
            operations.append({"op": "add", "path": "/spec/affinity", "value": affinity})
            pod = structs.replace(pod, spec=structs.replace(pod.spec, affinity=affinity))
        if joins:
            operations += await self._join(structs.replace(request, object=pod), joins)
        if not operations:
            return {"allowed": True}
        patch = b64encode(msgspec.json.encode(operations)).decode()
        return {"allowed": True, "patchType": "JSONPatch", "patch": patch}

    async def _steered(
        self, request: AdmissionRequest, settings: rules.WebhookSettings
    ) -> dict[str, Json]:
        pod = request.object
        holders = [each for each in pod.all_containers if each.asks_for(settings.tickets)]
        if not (self._nodes and holders) or pod.spec.node_name:
            return pod.spec.affinity
        return steering.steered(pod, request.namespace, holders, await self._nodes.now())

    async def _join(self, request: AdmissionRequest, joins: coschedule.Membership) -> list[Json]:
        # A preference cannot hang on a cordoned node, so it needs no lookup that could fail.
        members = (
            await self._lookups.members(joins.namespace, joins.group) if joins.is_binding else ()
        )
        used = list({member.spec.node_name for member in members} - {""})
        nodes = dict(zip(used, await asyncio.gather(*map(self._lookups.node, used)), strict=True))
        if operations := coschedule.patch(request.object, joins, request.uid, members, nodes):
            log.info("%s: joins group %s (%s)", _label(request), joins.group, joins.mode)
        return operations

    async def _settings_for(self, request: AdmissionRequest) -> rules.WebhookSettings:
        pod = request.object
        claims = pod.spec.resource_claims[:MAX_CLAIMS] if self._reads_claims else ()
        found = await asyncio.gather(
            *(self._lookups.claim_spec(request.namespace, c) for c in claims)
        )
        specs = {claim.name: spec for claim, spec in zip(claims, found, strict=True) if spec}
        return replace(self._settings, claimants=claimants(pod, specs))

    async def _faults(
        self, request: AdmissionRequest, settings: rules.WebhookSettings
    ) -> list[str]:
        pod = request.object
        askers = settings.askers(pod)
        faults = rules.spec_faults(pod, settings)
        if askers and not faults:
            faults = rules.local_faults(pod, settings, await self._traits(pod.spec.node_name))
        if askers and not settings.any_namespace:
            namespace = await self._lookups.namespace(request.namespace)
            faults += rules.namespace_faults(pod, settings, request.namespace, namespace)
        if askers and pod.spec.node_name:
            faults += rules.node_faults(pod, settings, await self._lookups.node(pod.spec.node_name))
        return faults

    async def _traits(self, node_name: str) -> list[rules.NodeTraits]:
        """Return the traits of each kind of node that the pod could run on.

        Unless all are known, the list is empty and the check is left to the daemon.
        """
        if self._nodes:
            nodes = await self._nodes.now()
            kinds = list(filter(None, [nodes.kind_of(node_name)]) if node_name else nodes.kinds)
            if not all(kind.is_current for kind in kinds):
                return []
            return [rules.NodeTraits(dict(k.knobs), k.runtime, k.cpu_multiple) for k in kinds]
        allowed = self._settings.knobs
        return [] if allowed is None else [rules.NodeTraits(dict.fromkeys(allowed, ""))]


def _label(request: AdmissionRequest) -> str:
    metadata = request.object.metadata
    return shorten(f"{request.namespace}/{metadata.name or metadata.generate_name}", 320)
