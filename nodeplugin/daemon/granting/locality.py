"""Looks up the devices that `nodeplugin.io/near` names, and remembers them for each pod."""

import asyncio
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from msgspec import structs

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.daemon.background import Workers
from nodeplugin.daemon.granting.validate import Candidate
from nodeplugin.daemon.state.container_info import Applicant, Hardware
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.refusals import RefusalError
from nodeplugin.errors import OperationError
from nodeplugin.host.devices import Devices
from nodeplugin.placement.annotations import Near, nics_named

# The runtime holds a node-wide lock while we wait. This is ample for a few reads of sysfs.
WAIT_SECONDS = 0.05
MAX_NICS_PER_POD = 8

_Lookup = asyncio.Task[tuple[CpuSet, str]]  # the local CPUs, or none and why


class Locality:
    def __init__(self, sysfs: Path, pools: Pools) -> None:
        self._pools, self._devices = pools, Devices(sysfs)
        self._readers, self._children = Workers(4), Workers(2)
        self._lookups: dict[str, dict[tuple[Near, str], _Lookup]] = {}  # by sandbox id

    def begin(self, sandbox_id: str, annotations: Mapping[str, str], netns: str | None) -> None:
        """Start looking up a new pod's NICs before its containers come, as that is slow."""
        for near in sorted(nics_named(annotations), key=str)[:MAX_NICS_PER_POD]:
            self._lookup(sandbox_id, "", near, Hardware(netns))

    def forget(self, gone: Callable[[str], bool]) -> None:
        for sandbox_id in [sandbox_id for sandbox_id in self._lookups if gone(sandbox_id)]:
            for lookup in self._lookups.pop(sandbox_id).values():
                lookup.cancel()

    async def wait_briefly(self, applicant: Applicant, candidate: Candidate) -> None:
        near = candidate.request.wishes.near
        if near and not _is_slow(near, applicant.hardware):
            await asyncio.wait([self._for_applicant(applicant, near)], timeout=WAIT_SECONDS)

    def complete(self, applicant: Applicant, candidate: Candidate) -> Candidate:
        """Add the device's CPUs to the request, or refuse it until they are known."""
        request, near = candidate.request, candidate.request.wishes.near
        if near is None:
            return candidate
        lookup = self._for_applicant(applicant, near)
        if not lookup.done():
            raise RefusalError("looking_up", f"still looking up {near}; the kubelet will try again")
        cpus, why = lookup.result()
        if cpus:
            return structs.replace(candidate, request=structs.replace(request, device_cpus=cpus))
        if request.wishes.required:  # it will be refused and tried again, so look again
            self._for_applicant(applicant, near, again=True)
        note = f"the locality of {near} is unknown ({why}); placed by its exclusive CPUs"
        return structs.replace(candidate, notes=(*candidate.notes, ("unknown_locality", note)))

    def _for_applicant(self, applicant: Applicant, near: Near, again: bool = False) -> _Lookup:
        info = applicant.info
        container = "" if near.kind == "nic" else info.request.container
        return self._lookup(info.site.sandbox_id, container, near, applicant.hardware, again)

    def _lookup(
        self, sandbox_id: str, container: str, near: Near, hardware: Hardware, again: bool = False
    ) -> _Lookup:
        lookups, key = self._lookups.setdefault(sandbox_id, {}), (near, container)
        if again or key not in lookups:
            workers = self._children if _is_slow(near, hardware) else self._readers
            lookups[key] = asyncio.create_task(self._run(workers, self._work(near, hardware)))
        return lookups[key]

    def _work(self, near: Near, hardware: Hardware) -> Callable[[], set[int]]:
        devices, target = self._devices, near.target
        if near.kind == "nic":
            return partial(devices.nic, target, hardware.netns)
        if near.kind == "pci":
            return partial(devices.pci, target)
        if near.kind == "resource":
            return partial(devices.resource, target, hardware.environment, hardware.devices)
        return partial(devices.volume, target, hardware.mounts, hardware.devices)

    async def _run(self, workers: Workers, work: Callable[[], set[int]]) -> tuple[CpuSet, str]:
        try:
            found = await workers.run(work)
        except (OSError, ValueError, OperationError) as error:
            return NO_CPUS, str(error)
        machine = self._pools.configured.machine
        if not found:
            return NO_CPUS, "no such hardware was found"
        if len(machine.nodes) == 1:  # where firmware names no node, as there is only one
            return machine.online, ""
        local = CpuSet.union(machine.nodes.get(node, NO_CPUS) for node in found)
        return local, "it belongs to no NUMA node with CPUs"


def _is_slow(near: Near, hardware: Hardware) -> bool:
    """Say whether the lookup needs a child process, to enter the pod's network namespace."""
    return near.kind == "nic" and hardware.netns is not None
