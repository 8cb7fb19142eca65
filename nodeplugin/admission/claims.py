"""Finds the containers of a pod that ask for shared CPUs through a DRA claim."""

from collections.abc import Mapping

from nodeplugin import names
from nodeplugin.admission.objects import Container, Pod
from nodeplugin.apiserver.claims import ClaimSpec, DeviceRequest
from nodeplugin.apiserver.quantities import quantity

_CLASSES = (names.DEVICE_CLASS, names.RESOURCE_CLASS)
# With the feature gate DRAExtendedResource, each device class is also a resource under this prefix,
# for which the scheduler makes a claim.
CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"
CLASS_RESOURCES = tuple(CLASS_PREFIX + name for name in _CLASSES)


def class_resources(container: Container) -> dict[str, str]:
    """Return the amount of each class of ours that the container asks for as a resource."""
    amounts = _requests(container)
    return {name: amounts[name] for name in CLASS_RESOURCES if quantity(amounts, name)}


def may_claim(container: Container) -> bool:
    """Say whether the container asks for a device of any class, in either way."""
    named = (name.startswith(CLASS_PREFIX) for name in _requests(container))
    return bool(container.resources.claims) or any(named)


def _requests(container: Container) -> dict[str, str]:
    """Return what the scheduler counts. Unlike a ticket, a class's resource needs no limit."""
    return container.resources.limits | container.resources.requests


def claimants(pod: Pod, specs: Mapping[str, ClaimSpec]) -> dict[str, DeviceRequest]:
    """Return the request for shared CPUs of each container that has one, by the container's name.

    `specs` is keyed by the names that the pod gives its claims.
    """
    ours: dict[tuple[str, str], DeviceRequest] = {}  # by claim and request; "" is any request
    for claim, spec in specs.items():
        for name, request in spec.device_requests():
            if request.device_class_name in _CLASSES:
                ours.setdefault((claim, name.partition("/")[0]), request)
                ours.setdefault((claim, ""), request)
    return {
        container.name: ours[use.name, use.request]
        for container in pod.all_containers
        for use in container.resources.claims
        if (use.name, use.request) in ours
    }
