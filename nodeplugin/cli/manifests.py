"""The pods in a manifest file, alone or as the templates of workloads."""

from pathlib import Path

import msgspec

from nodeplugin.admission.objects import Pod
from nodeplugin.config.documents import Value, dig, objects
from nodeplugin.errors import BadInputError
from nodeplugin.host.yaml_files import read_documents
from nodeplugin.text import quote


def read_pods(path: Path) -> list[tuple[str, str, Pod]]:
    """Each pod's namespace, its name or its workload's, and the pod."""
    found = []
    for document in objects(read_documents(path)):
        if (template := _template(document)) is None:
            continue
        namespace = dig(document, "metadata", "namespace") or "default"
        name = dig(document, "metadata", "name") or dig(document, "metadata", "generateName") or ""
        try:
            pod = msgspec.convert(_without_nulls(template), Pod)
        except msgspec.ValidationError as error:
            raise BadInputError(f"{quote(name)} is not a valid pod: {error}") from None
        if not pod.spec.containers:
            raise BadInputError(f"{quote(name)} has no spec.containers; check the indentation")
        found.append((str(namespace), str(name), pod))
    if not found:
        raise BadInputError("it holds no pod; give a Pod, or a workload such as a Deployment")
    return found


def _template(document: Value) -> Value:
    if dig(document, "kind") == "Pod":
        return document
    return dig(dig(document, "spec", "jobTemplate") or document, "spec", "template")


def _without_nulls(value: Value) -> Value:
    """To Kubernetes, a key with no value is a key that is not there."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
