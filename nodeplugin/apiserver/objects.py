"""What all of the API's objects have in common."""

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
    """A list of one object, which can be watched and may be empty."""
    return f"{path}?fieldSelector=metadata.name%3D{name}"


def owner_reference(node: Metadata) -> dict[str, object]:
    """For an object that goes when the Node does."""
    return {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}


def timestamp(seconds: float) -> str:
    """`seconds` are on the wall clock."""
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
