"""Finds the containers of a pod that ask for shared CPUs through a DRA claim."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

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


class SeatRequest(NamedTuple):
    """One request of a pod's claim that may get a seat."""

    claim: str  # the name that the pod gives the claim
    choices: tuple[DeviceRequest, ...]  # those of its alternatives that are for a class of ours
    floats: bool = True  # it gets a seat for certain, and the daemon chooses the pool
    named_pool: str | None = None  # the one pool that it can get a seat in, if that is plain

    @property
    def budget(self) -> int:
        return max(choice.budget for choice in self.choices)


Claimants = Mapping[str, tuple[SeatRequest, ...]]
UNUSED = ""  # stands in `Claimants` for a container's name


def claimants(pod: Pod, specs: Mapping[str, ClaimSpec]) -> Claimants:
    """Return the requests for shared CPUs of each container that has any, by the container's name.

    `specs` is keyed by the names that the pod gives its claims. The scheduler also gives seats to
    requests that no container uses, and those are under UNUSED.
    """
    ours = {claim: dict(_seat_requests(claim, spec)) for claim, spec in specs.items()}
    found, used = {}, set[tuple[str, str]]()
    for container in pod.all_containers:
        own = {
            (use.name, name): request
            for use in dict.fromkeys(container.resources.claims)
            for name, request in ours.get(use.name, {}).items()
            if use.request in ("", name)
        }
        used.update(own)
        found[container.name] = tuple(own.values())
    # Another pod may use the one seat of a named claim.
    named = {claim.name for claim in pod.spec.resource_claims if claim.resource_claim_name}
    found[UNUSED] = tuple(
        request
        for claim, requests in ours.items()
        for name, request in requests.items()
        if (claim, name) not in used
        and (claim not in named or len(requests) > 1 or why_not_one_seat(request))
    )
    return {name: requests for name, requests in found.items() if requests}


def _seat_requests(claim: str, spec: ClaimSpec) -> Iterator[tuple[str, SeatRequest]]:
    alternatives: dict[str, dict[str, DeviceRequest]] = {}
    floating = spec.floating()
    for name, request in spec.device_requests():
        alternatives.setdefault(name.partition("/")[0], {})[name] = request
    for name, each in alternatives.items():
        if choices := tuple(r for r in each.values() if r.device_class_name in _CLASSES):
            pools = {request.named_pool for request in each.values()}
            pool = pools.pop() if len(pools) == 1 else None
            yield name, SeatRequest(claim, choices, each.keys() <= floating, pool)


def why_not_one_seat(request: SeatRequest) -> str | None:
    """Say how a request could get more than one seat, or return None if it cannot."""
    for choice in request.choices:
        if choice.allocation_mode == "All":
            return "allocationMode: All"
        if choice.count > 1:
            return f"count: {choice.count}"
    return None


def foreign_classes(specs: Mapping[str, ClaimSpec]) -> list[str]:
    """Return the classes in the claims that are not the chart's. They may select seats too."""
    named = (r.device_class_name for spec in specs.values() for _, r in spec.device_requests())
    return sorted(set(named) - set(_CLASSES))
