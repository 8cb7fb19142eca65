"""The parts of a ResourceClaim that the daemon, the webhook and `explain -f` read."""

import math
import re
from collections.abc import Iterator

from msgspec import field

from nodeplugin import names
from nodeplugin.apiserver.objects import Named, Object
from nodeplugin.apiserver.quantities import quantity

API = "/apis/resource.k8s.io/v1"
_FLOATING = (names.DEVICE_CLASS, names.RESOURCE_CLASS)
_NAMES_A_POOL = re.compile(
    rf"""device\.attributes\[["']{names.DRIVER}["']\]\.pool *== *["']({names.POOL_NAME})["']"""
)


class _Cel(Object, frozen=True):
    expression: str = ""


class _DeviceSelector(Object, frozen=True):
    cel: _Cel = field(default_factory=_Cel)


class _CapacityRequests(Object, frozen=True):
    requests: dict[str, str] = field(default_factory=dict)


class DeviceRequest(Object, frozen=True):
    """A claim's request for a device: its `exactly`, or one of its `firstAvailable`."""

    name: str = ""
    device_class_name: str = ""
    allocation_mode: str = "ExactCount"
    count: int = 1
    selectors: tuple[_DeviceSelector, ...] = ()
    capacity: _CapacityRequests = field(default_factory=_CapacityRequests)

    @property
    def budget(self) -> int:
        """The budget asked for, rounded up as the scheduler does.

        Raises BadInputError if the amount is not a quantity.
        """
        return max(math.ceil(quantity(self.capacity.requests, names.PERCENT)), 0)

    @property
    def named_pool(self) -> str | None:
        """The pool that a selector names with a plain `==`, or None.

        Only the scheduler can evaluate any other expression.
        """
        found = (_NAMES_A_POOL.fullmatch(each.cel.expression.strip()) for each in self.selectors)
        return next((match[1] for match in found if match), None)


class _NamedRequest(Object, frozen=True):
    name: str
    exactly: DeviceRequest | None = None
    first_available: tuple[DeviceRequest, ...] = ()


class _Constraint(Object, frozen=True):
    requests: tuple[str, ...] = ()  # empty means all of the claim's requests


class _Devices(Object, frozen=True):
    requests: tuple[_NamedRequest, ...] | None = None
    constraints: tuple[_Constraint, ...] = ()


class ClaimSpec(Object, frozen=True):
    devices: _Devices = field(default_factory=_Devices)

    def device_requests(self) -> Iterator[tuple[str, DeviceRequest]]:
        """Yield each request under the name that an allocation gives it: NAME or NAME/SUBNAME."""
        for request in self.devices.requests or ():
            if request.exactly:
                yield request.name, request.exactly
            yield from ((f"{request.name}/{each.name}", each) for each in request.first_available)

    def floats(self, name: str) -> bool:
        """Return whether the named request would have taken a seat in any pool.

        Its seat then proves only that the node has room, and does not decide the pool.
        """
        return name in self.floating()

    def floating(self) -> set[str]:
        """Return the names of all the requests that float."""
        constraints = self.devices.constraints
        if not all(each.requests for each in constraints):
            return set()
        tied = {name for each in constraints for name in each.requests}
        return {
            name
            for name, request in self.device_requests()
            if request.device_class_name in _FLOATING
            and not request.selectors
            and tied.isdisjoint((name, name.partition("/")[0]))
        }


class Result(Object, frozen=True):
    request: str
    driver: str
    pool: str
    device: str
    share_id: str = field(default="", name="shareID")
    consumed_capacity: dict[str, str] = field(default_factory=dict)

    @property
    def budget(self) -> int:
        return int(quantity(self.consumed_capacity, names.PERCENT))


class _Results(Object, frozen=True):
    results: tuple[Result, ...] = ()


class _Allocation(Object, frozen=True):
    devices: _Results = field(default_factory=_Results)


class _ClaimStatus(Object, frozen=True):
    allocation: _Allocation = field(default_factory=_Allocation)


class ResourceClaim(Named, frozen=True):
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: _ClaimStatus = field(default_factory=_ClaimStatus)

    @property
    def seats(self) -> list[Result]:
        return [r for r in self.status.allocation.devices.results if r.driver == names.DRIVER]

    def budget_of(self, seat: Result) -> int:
        """Return a seat's budget.

        A scheduler without DRAConsumableCapacity gives out no shares, and records no amount.
        """
        request = dict(self.spec.device_requests()).get(seat.request)
        return request.budget if request and not seat.share_id else seat.budget

    @property
    def stands_for_a_resource(self) -> bool:
        """Whether the claim is like those that the scheduler makes for a resource in limits."""
        return any(
            each.device_class_name == names.RESOURCE_CLASS
            for _, each in self.spec.device_requests()
        )

    @property
    def belongs_to_one_pod(self) -> bool:
        """Whether a pod owns the claim, as it does when the claim was made from a template."""
        return any(owner.kind == "Pod" for owner in self.metadata.owner_references)


class _Template(Object, frozen=True):
    spec: ClaimSpec = field(default_factory=ClaimSpec)


class ResourceClaimTemplate(Object, frozen=True):
    spec: _Template = field(default_factory=_Template)
