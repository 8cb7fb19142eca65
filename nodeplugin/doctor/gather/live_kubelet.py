"""Asks the running kubelet for its settings, which take precedence over what its files say."""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nodeplugin.apiserver.client import Client
from nodeplugin.apiserver.credentials import Access, read_access
from nodeplugin.config.documents import parse_documents
from nodeplugin.config.kubelet.keys import KEYS, POLICY, RESERVED
from nodeplugin.config.kubelet.manifests import file_fields
from nodeplugin.config.kubelet.settings import KubeletSettings, merge
from nodeplugin.config.node_facts import CpuManagerState
from nodeplugin.cpuset import CpuSet
from nodeplugin.discovery.kubelet import Kubelet
from nodeplugin.errors import OperationError
from nodeplugin.kubelet import pod_resources
from nodeplugin.names import CPU_MANAGER_STATE

POD_RESOURCES = "the pod resources API"
_VALUES = (
    *("policy", "reserved", "options", "topology_policy", "topology_scope", "cgroup_driver"),
    *("endpoint", "reserved_cgroups", "enforced", "fail_cgroup_v1", "reserved_count"),
)


def in_force(
    kubelet: Kubelet, state: CpuManagerState | None, online: CpuSet, served: KubeletSettings | None
) -> KubeletSettings:
    """Return the settings that the kubelet runs with, as far as they can be learnt.

    Its files are corrected by `served`, the answer of its /configz if that was asked, and then by
    the pod resources API or else by the CPU manager's saved state.
    """
    settings = kubelet.settings
    if served:
        settings = settings.told("/configz", KEYS, **{v: getattr(served, v) for v in _VALUES})
        settings = replace(settings, unknown=served.unknown)
    if kubelet.answers_in:
        with suppress(OperationError):
            if allocatable := pod_resources.allocatable_cpus_blocking(kubelet.answers_in):
                reserved = (online - allocatable) | (settings.reserved - online)
                keys = (POLICY, RESERVED)
                return settings.told(POD_RESOURCES, keys, policy="static", reserved=reserved)
            return settings.told(POD_RESOURCES, [POLICY], policy="none")
    if not kubelet.runs or not state or state.damaged:
        return settings
    if POLICY in settings.unknown:
        return settings.told(CPU_MANAGER_STATE, [POLICY], policy=state.policy)
    if settings.reserved_count and settings.strict and state.default:
        withheld = online - state.default - state.assigned
        return settings.told(CPU_MANAGER_STATE, [RESERVED], reserved=withheld)
    return settings


def ask_configz(kubeconfig: Path, node: str) -> KubeletSettings:
    """Read the kubelet's settings from its /configz, through the API server.

    This needs the right to get nodes/proxy, which only an administrator should have.
    """
    access = read_access(kubeconfig)

    async def given() -> Access:
        return access

    path = f"/api/v1/nodes/{node}/proxy/configz"
    reply = asyncio.run(Client(given).call("GET", path, dict[str, Any]))
    return merge([("/configz", file_fields(parse_documents(json.dumps(reply).encode())))])
