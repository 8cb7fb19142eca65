"""The fields and helpers that all kinds of Kubernetes objects share."""

from datetime import UTC, datetime
from typing import Generic, TypeVar

from msgspec import Struct, field

_Item = TypeVar("_Item")


class Object(Struct, frozen=True, rename="camel"):
    pass


class _Owner(Object, frozen=True):
    kind: str = ""


class Metadata(Object, frozen=True):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    owner_references: tuple[_Owner, ...] = ()


class Named(Object, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)


class Listed(Struct, Generic[_Item]):
    metadata: Metadata = field(default_factory=Metadata)
    items: list[_Item] | None = None


def only_named(path: str, name: str) -> str:
    """Return the path of a list with only the named object, which can be watched while absent."""
    return f"{path}?fieldSelector=metadata.name%3D{name}"


def owner_reference(node: Metadata) -> dict[str, object]:
    """Return the reference that makes Kubernetes delete an object together with the Node."""
    return {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}


def timestamp(seconds: float) -> str:
    """Format seconds since the epoch as a Kubernetes timestamp."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
