"""Converts a pool's listing of seats to a ResourceSlice, and back."""

import zlib
from sys import intern
from typing import Any

from msgspec import Raw, Struct, field

from nodeplugin import names
from nodeplugin.apiserver.claims import API
from nodeplugin.apiserver.client import decode
from nodeplugin.apiserver.objects import Metadata, owner_reference
from nodeplugin.apiserver.quantities import quantity
from nodeplugin.placement.seats import SEAT_CAPACITY, Listing

PATH = f"{API}/resourceslices"
_ATTRIBUTE_KINDS = {bool: "bool", int: "int", str: "string"}


class _ResourcePool(Struct):
    generation: int = 0


class _RequestPolicy(Struct, rename="camel"):
    valid_range: dict[str, str] = {}


class _Capacity(Struct, rename="camel"):
    value: str
    request_policy: _RequestPolicy = field(default_factory=_RequestPolicy)


class _Device(Struct, rename="camel"):
    name: str = ""
    attributes: dict[str, dict[str, Any]] = {}
    capacity: dict[str, _Capacity] = {}
    allow_multiple_allocations: bool = False


class _Named(Struct):
    name: str


class _Spec(Struct):
    pool: _ResourcePool = field(default_factory=_ResourcePool)
    devices: list[Raw] | None = None  # they differ only in name, so only the first is read whole


class Slice(Struct):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)


class KnownSlice(Struct, frozen=True):
    """The parts of a ResourceSlice that the daemon keeps in memory."""

    metadata: Metadata
    generation: int
    listing: Listing

    @classmethod
    def of(cls, found: Slice) -> "KnownSlice":
        devices = found.spec.devices or []
        first = decode(devices[0], _Device, PATH) if devices else _Device()
        attributes = {key: v for key, typed in first.attributes.items() for v in typed.values()}
        shared = first.capacity if first.allow_multiple_allocations else {}
        capacity = {key: int(quantity({key: each.value}, key)) for key, each in shared.items()}
        named = tuple(intern(decode(device, _Named, PATH).name) for device in devices)
        bounds = shared[names.PERCENT].request_policy.valid_range if names.PERCENT in shared else {}
        listing = Listing(named, attributes, capacity, int(quantity(bounds, "max")))
        return cls(found.metadata, found.spec.pool.generation, listing)


def slice_name(node: str, key: str) -> str:
    whole = f"{node}/{key}".encode()
    return f"{node[:120].rstrip('.-')}-shared-cpus-{key}-{zlib.crc32(whole):08x}"


def manifest(node: Metadata, key: str, listing: Listing, last: KnownSlice | None) -> object:
    metadata = {
        "name": slice_name(node.name, key),
        "ownerReferences": [owner_reference(node) | {"controller": True}],
    }
    device: dict[str, object] = {
        "attributes": {
            name: {_ATTRIBUTE_KINDS[type(value)]: value}
            for name, value in listing.attributes.items()
        }
    }
    if listing.capacity:
        device["allowMultipleAllocations"] = True
        device["capacity"] = {
            name: {
                "value": str(amount),
                "requestPolicy": _request_policy(name, listing.largest_budget),
            }
            for name, amount in listing.capacity.items()
        }
    return {
        "apiVersion": API.removeprefix("/apis/"),
        "kind": "ResourceSlice",
        "metadata": metadata
        | ({"resourceVersion": last.metadata.resource_version} if last else {}),
        "spec": {
            "driver": names.DRIVER,
            "nodeName": node.name,
            "pool": {
                "name": f"{node.name}/{key}",
                "generation": last.generation + 1 if last else 1,
                "resourceSliceCount": 1,
            },
            "devices": [{"name": name} | device for name in listing.devices],
        },
    }


def _request_policy(capacity: str, largest_budget: int) -> object:
    """Return a capacity's requestPolicy.

    It always has a default, or a claim that names no amount would take the whole capacity.
    """
    if capacity == SEAT_CAPACITY:
        return {"default": "1", "validValues": ["1"]}
    most = {"max": str(largest_budget)} if largest_budget else {}
    return {"default": "0", "validRange": {"min": "0", "step": "1"} | most}
