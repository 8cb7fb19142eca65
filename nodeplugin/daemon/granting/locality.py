"""Device lookups for `nodeplugin.io/near`, off the event loop and remembered for each pod."""

import asyncio
from collections.abc import Callable
from functools import partial

from msgspec import structs

from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.daemon.background import Workers
from nodeplugin.daemon.granting.claims import Claim, environment
from nodeplugin.daemon.node import Node
from nodeplugin.daemon.state.refusals import RefusalError
from nodeplugin.errors import OperationError
from nodeplugin.host.devices import DeviceNode, Devices
from nodeplugin.placement.wishes import Near, nics_named
from nodeplugin.stubs import nri_pb2 as nri

# The runtime holds a node-wide lock while we wait. This is ample for a few reads of sysfs.
WAIT_SECONDS = 0.05
MAX_NICS_PER_POD = 8

_Lookup = asyncio.Task[tuple[CpuSet, str]]  # the local CPUs, or none and why


class Locality:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._devices = Devices(node.settings.source.sysfs)
        self._readers, self._children = Workers(4), Workers(2)
        self._lookups: dict[str, dict[tuple[Near, str], _Lookup]] = {}  # by sandbox id

    def begin(self, pod: nri.Pod) -> None:
        """NICs are slow to look up, and the only devices known before a container is."""
        for near in sorted(nics_named(pod.annotations), key=str)[:MAX_NICS_PER_POD]:
            self._lookup(pod, nri.Container(), near)

    def forget(self, gone: Callable[[str], bool]) -> None:
        for sandbox_id in [sandbox_id for sandbox_id in self._lookups if gone(sandbox_id)]:
            for lookup in self._lookups.pop(sandbox_id).values():
                lookup.cancel()

    async def wait_briefly(self, pod: nri.Pod, container: nri.Container, near: Near) -> None:
        if near.kind != "nic" or not _netns(pod):
            await asyncio.wait([self._lookup(pod, container, near)], timeout=WAIT_SECONDS)

    def complete(self, pod: nri.Pod, container: nri.Container, claim: Claim) -> Claim:
        """Add the device's CPUs to the claim, or refuse it until they are known."""
        near = claim.request.wishes.near
        if near is None:
            return claim
        lookup = self._lookup(pod, container, near)
        if not lookup.done():
            raise RefusalError("looking_up", f"still looking up {near}; the kubelet will try again")
        cpus, why = lookup.result()
        if cpus:
            return structs.replace(claim, request=structs.replace(claim.request, device_cpus=cpus))
        if claim.request.wishes.required:  # it will be refused and tried again, so look again
            self._lookup(pod, container, near, again=True)
        note = f"the locality of {near} is unknown ({why}); placed by its exclusive CPUs"
        return structs.replace(claim, notes=(*claim.notes, ("unknown_locality", note)))

    def _lookup(
        self, pod: nri.Pod, container: nri.Container, near: Near, again: bool = False
    ) -> _Lookup:
        lookups = self._lookups.setdefault(pod.id, {})
        key = (near, "" if near.kind == "nic" else container.name)
        if again or key not in lookups:
            workers = self._children if near.kind == "nic" and _netns(pod) else self._readers
            lookups[key] = asyncio.create_task(self._run(workers, self._work(pod, container, near)))
        return lookups[key]

    def _work(self, pod: nri.Pod, container: nri.Container, near: Near) -> Callable[[], set[int]]:
        if near.kind == "nic":
            return partial(self._devices.nic, near.target, _netns(pod))
        if near.kind == "pci":
            return partial(self._devices.pci, near.target)
        given = container.linux.devices
        nodes = [DeviceNode(d.path, d.type == "b", f"{d.major}:{d.minor}") for d in given]
        if near.kind == "resource":
            return partial(self._devices.resource, near.target, environment(container), nodes)
        mounts = {mount.destination: mount.source for mount in container.mounts}
        return partial(self._devices.volume, near.target, mounts, nodes)

    async def _run(self, workers: Workers, work: Callable[[], set[int]]) -> tuple[CpuSet, str]:
        try:
            found = await workers.run(work)
        except (OSError, ValueError, OperationError) as error:
            return NO_CPUS, str(error)
        machine = self._node.configured.machine
        if not found:
            return NO_CPUS, "no such hardware was found"
        if len(machine.nodes) == 1:  # where firmware names no node, as there is only one
            return machine.online, ""
        local = CpuSet.union(machine.nodes.get(node, NO_CPUS) for node in found)
        return local, "it belongs to no NUMA node with CPUs"


def _netns(pod: nri.Pod) -> str | None:
    """None for a pod on the host's network."""
    for namespace in pod.linux.namespaces:
        if namespace.type == "network":
            return namespace.path or (f"/proc/{pod.pid}/ns/net" if pod.pid else None)
    return None
