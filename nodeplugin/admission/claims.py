"""Finds the containers of a pod that ask for shared CPUs through a DRA claim."""

from collections.abc import Mapping

from nodeplugin import names
from nodeplugin.admission.objects import Pod
from nodeplugin.apiserver.claims import ClaimSpec, DeviceRequest


def claimants(pod: Pod, specs: Mapping[str, ClaimSpec]) -> dict[str, DeviceRequest]:
    """Return the request for shared CPUs of each container that has one, by the container's name.

    `specs` is keyed by the names that the pod gives its claims.
    """
    ours: dict[tuple[str, str], DeviceRequest] = {}  # by claim and request; "" is any request
    for claim, spec in specs.items():
        for name, request in spec.device_requests():
            if request.device_class_name == names.DEVICE_CLASS:
                ours.setdefault((claim, name.partition("/")[0]), request)
                ours.setdefault((claim, ""), request)
    return {
        container.name: ours[use.name, use.request]
        for container in pod.all_containers
        for use in container.resources.claims
        if (use.name, use.request) in ours
    }
