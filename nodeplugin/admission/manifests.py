"""Reads the pods in a manifest file, whether they stand alone or are workloads' templates."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from nodeplugin import names
from nodeplugin.admission.objects import Pod, PodClaim
from nodeplugin.apiserver.claims import ClaimSpec
from nodeplugin.config.documents import Value, dig, objects
from nodeplugin.config.letter_case import check_fields, check_keys
from nodeplugin.errors import BadInputError
from nodeplugin.host.yaml_files import read_documents
from nodeplugin.text import quote, shorten

_MAX_NAME = 253  # no name in Kubernetes is longer
_AUTHORS_FIELDS = ("name", "generateName", "labels", "annotations")  # of a pod's metadata


class Manifest(NamedTuple):
    namespace: str
    name: str  # the pod's, or its workload's
    pod: Pod
    claims: dict[str, ClaimSpec]  # claims in the same file, by the names that the pod gives them


def read_pods(path: Path) -> list[Manifest]:
    found, documents = [], objects(read_documents(path))
    specs = _claim_specs(documents)
    for document in documents:
        if (template := _template(document)) is None:
            continue
        namespace = dig(document, "metadata", "namespace") or "default"
        name = dig(document, "metadata", "name") or dig(document, "metadata", "generateName") or ""
        check_fields(template, Pod)
        try:
            pod = msgspec.convert(_without_nulls(_without_server_fields(template)), Pod)
        except msgspec.ValidationError as error:
            cause = shorten(error, 400)
            raise BadInputError(f"{quote(name)} is not a valid pod: {cause}") from None
        if not pod.spec.containers:
            raise BadInputError(f"{quote(name)} has no spec.containers; check the indentation")
        group = pod.metadata.labels.get(names.GROUP_LABEL, "")
        _check_names(str(namespace), str(name), group, *(c.name for c in pod.all_containers))
        keys = {claim.name: _key(str(namespace), claim) for claim in pod.spec.resource_claims}
        claims = {own: specs[key] for own, key in keys.items() if key in specs}
        found.append(Manifest(str(namespace), str(name), pod, claims))
    if not found:
        raise BadInputError("it holds no pod; give a Pod, or a workload such as a Deployment")
    return found


def _key(namespace: str, claim: PodClaim) -> tuple[object, ...]:
    if claim.resource_claim_name:
        return "ResourceClaim", namespace, claim.resource_claim_name
    return "ResourceClaimTemplate", namespace, claim.resource_claim_template_name


def _claim_specs(documents: list[Value]) -> dict[tuple[object, ...], ClaimSpec]:
    specs: dict[tuple[object, ...], ClaimSpec] = {}
    for document in documents:
        if (kind := dig(document, "kind")) in ("ResourceClaim", "ResourceClaimTemplate"):
            spec = (
                dig(document, "spec") if kind == "ResourceClaim" else dig(document, "spec", "spec")
            )
            namespace = str(dig(document, "metadata", "namespace") or "default")
            name = str(dig(document, "metadata", "name"))
            check_fields(spec, ClaimSpec)
            try:
                # A manifest's scalars are all read as text, and a count is a number.
                found = msgspec.convert(_without_nulls(spec), ClaimSpec, strict=False)
                specs[kind, namespace, name] = found
            except msgspec.ValidationError as error:
                raise BadInputError(
                    f"{quote(name)} is not a valid {kind}: {shorten(error, 400)}"
                ) from None
    return specs


def _check_names(*given: str) -> None:
    """Refuse overlong names, which the call to the daemon and the report repeat per container."""
    for name in given:
        if len(name) > _MAX_NAME:
            raise BadInputError(f"name {quote(name)} is over {_MAX_NAME} characters; shorten it")


def _template(document: Value) -> Value:
    if dig(document, "kind") == "Pod":
        return document
    workload = dig(document, "spec", "jobTemplate") or document
    check_keys(dig(workload, "spec"), ("template", "jobTemplate"))
    return dig(workload, "spec", "template")


def _without_server_fields(template: Value) -> Value:
    """Drop the metadata that the API server fills in, which no rule reads.

    A manifest's scalars are all read as text, so `generation: 1` would not pass for a number.
    """
    if not (isinstance(template, dict) and isinstance(metadata := template.get("metadata"), dict)):
        return template
    kept = {key: value for key, value in metadata.items() if key in _AUTHORS_FIELDS}
    return template | {"metadata": kept}


def _without_nulls(value: Value) -> Value:
    """Drop the keys that have no value, which Kubernetes treats as absent."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
