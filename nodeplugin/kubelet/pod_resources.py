"""Asks the kubelet's pod resources API what it can hand out, and what it has handed out."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from nodeplugin import names
from nodeplugin.cpuset import CpuSet
from nodeplugin.kubelet import rpc
from nodeplugin.stubs import podresources_pb2 as api

_SERVICE = "/v1.PodResourcesLister/"
_ALLOCATABLE = _SERVICE + "GetAllocatableResources"
_TIMEOUT_SECONDS = 3
_SLICE_PODS = 50


class Allocation(NamedTuple):
    exclusive: CpuSet
    devices: list[str]  # RESOURCE/ID, or the CDI id of a claim's device


class ListedPod(NamedTuple):
    namespace: str
    name: str  # the API has no UID, so an old pod and its successor can both be listed
    containers: Mapping[str, Allocation]


def socket_path(kubelet_dir: Path) -> Path:
    return kubelet_dir / names.POD_RESOURCES_SOCKET


async def allocatable_cpus(kubelet_dir: Path) -> CpuSet:
    """Return the CPUs that can be given as exclusive. The CPU manager policy `none` has none."""
    reply = await rpc.call(socket_path(kubelet_dir), _ALLOCATABLE, None, _TIMEOUT_SECONDS)
    return CpuSet.of(api.Allocatable.FromString(reply).cpu_ids)


def allocatable_cpus_blocking(kubelet_dir: Path) -> CpuSet:
    reply = rpc.call_blocking(socket_path(kubelet_dir), _ALLOCATABLE, None, _TIMEOUT_SECONDS)
    return CpuSet.of(api.Allocatable.FromString(reply).cpu_ids)


async def list_pods(kubelet_dir: Path) -> list[ListedPod]:
    reply = await rpc.call(socket_path(kubelet_dir), _SERVICE + "List", None, _TIMEOUT_SECONDS)
    pods = []
    for count, pod in enumerate(api.Pods.FromString(reply).pods, 1):
        containers = {each.name: _allocation(each) for each in pod.containers}
        pods.append(ListedPod(pod.namespace, pod.name, containers))
        if not count % _SLICE_PODS:
            await asyncio.sleep(0)  # lets an NRI call in
    return pods


def _allocation(container: api.Container) -> Allocation:
    devices = [f"{d.resource_name}/{device}" for d in container.devices for device in d.ids]
    devices += [cdi.name for claim in container.claims for d in claim.devices for cdi in d.cdi]
    return Allocation(CpuSet.of(container.cpu_ids), devices)
