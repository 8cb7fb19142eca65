"""Follows what the nodes report, so that a review reads no report from the API server."""

import asyncio
import contextlib
from typing import NoReturn

from msgspec import structs

from nodeplugin.admission.mirror import Mirror
from nodeplugin.admission.node_index import NodeIndex, NodeReport
from nodeplugin.apiserver import fleet, trust
from nodeplugin.apiserver.client import Client
from nodeplugin.apiserver.measuring import Measuring
from nodeplugin.apiserver.objects import Metadata

WAIT_SECONDS = 1.0
JUDGE_SECONDS = 5.0
JUDGED_AT_ONCE = 25
_NOT_MEASURING = Measuring()
_NOT_REBALANCED = fleet.Rebalanced()


class NodeReports:
    def __init__(self, client: Client) -> None:
        self._client, self._index = client, NodeIndex()
        self._nodes = Mirror(fleet.NODES, fleet.SharedCpuNode, _trim_node, self._see_node)
        path = f"{fleet.leases_path()}?labelSelector={fleet.HEARTBEAT_LABEL}"
        self._leases = Mirror(path, fleet.Lease, _trim_lease, self._see_lease)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._nodes.follow(self._client))
            group.create_task(self._leases.follow(self._client))
            group.create_task(self._keep_judging())

    async def now(self) -> NodeIndex:
        """Return the nodes' reports, or none at all unless they are whole and current.

        Just after the start, this waits up to WAIT_SECONDS for them.
        """
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                await self._nodes.tried.wait()
                await self._leases.tried.wait()
        return self._index if self._nodes.is_current and self._leases.is_current else NodeIndex()

    async def _keep_judging(self) -> NoReturn:
        """Judge each node again and again, since no event tells that a heartbeat has stopped."""
        while True:
            await asyncio.sleep(JUDGE_SECONDS)
            for number, name in enumerate(list(self._nodes.objects)):
                self._judge(name)
                if not number % JUDGED_AT_ONCE:
                    await asyncio.sleep(0.001)  # lets reviews go first

    def _see_node(self, name: str) -> None:
        self._index.remove(name)
        self._judge(name)

    def _see_lease(self, name: str) -> None:
        self._judge(name.removeprefix(fleet.heartbeat_name("")))

    def _judge(self, name: str) -> None:
        for node in self._nodes.objects.get(name, {}).values():
            heartbeats = self._leases.objects.get(fleet.heartbeat_name(name), {}).values()
            is_current = name in trust.living([node], heartbeats)
            if not (known := self._index.kind_of(name)) or known.is_current != is_current:
                self._index.put(_report(node, is_current))


def _report(node: fleet.SharedCpuNode, is_current: bool) -> NodeReport:
    status = node.status
    return NodeReport(
        node.metadata.name,
        is_current and status.condition("Ready").status == "True",
        status.pools,
        status.config.allow_exclusive_pools,
        {knob.name: knob.missing for knob in status.knobs},
        status.runtime,
        status.cpu_multiple,
        is_current,
    )


def _trim_node(node: fleet.SharedCpuNode) -> fleet.SharedCpuNode:
    """Drop the parts that grow with a node's containers and faults, which no review reads."""
    status = structs.replace(
        node.status,
        conditions=tuple(structs.replace(each, message="") for each in node.status.conditions),
        containers=(),
        waiting=(),
        problems=(),
        findings=(),
        rebalance=_NOT_REBALANCED,
        measuring=_NOT_MEASURING,
    )
    return fleet.SharedCpuNode(Metadata(node.metadata.name), status=status)


def _trim_lease(lease: fleet.Lease) -> fleet.Lease:
    """Drop the free text, since anyone who can make a Lease can give it our label."""
    metadata = structs.replace(lease.metadata, labels={}, annotations={}, owner_references=())
    return fleet.Lease(metadata, structs.replace(lease.spec, holder_identity=""))
