"""Checks each grant against the kubelet's pod resources API, in the background."""

import asyncio
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, NoReturn

from msgspec import structs

from nodeplugin import names
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.daemon.background import in_slices, wait_for_event
from nodeplugin.daemon.state.changes import Changes, Connected, Corrected, Granted
from nodeplugin.daemon.state.containers import Containers
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.problems import Problems, of_container
from nodeplugin.errors import OperationError
from nodeplugin.kubelet import pod_resources
from nodeplugin.kubelet.pod_resources import Allocation, ListedPod
from nodeplugin.placement import limits
from nodeplugin.placement.eligibility import INIT_CONTAINER
from nodeplugin.placement.grant import Grant
from nodeplugin.store import blockers

log = logging.getLogger(__name__)

RETRY_SECONDS = 5.0
# All of the node's clients share one small rate limit, so a burst of containers shares one call.
GATHER_SECONDS = 0.2


class _Doubt(NamedTuple):
    grant: Grant
    requested: CpuSet  # a cpuset that the kubelet sent and we overrode
    seen_without: bool = False  # the kubelet has once listed it with no exclusive CPUs


class Confirmation:
    def __init__(
        self,
        kubelet_dir: Path,
        containers: Containers,
        pools: Pools,
        problems: Problems,
        changes: Changes,
    ) -> None:
        self._kubelet_dir, self._containers, self._ledger = (
            kubelet_dir,
            containers,
            containers.ledger,
        )
        self._pools, self._problems, self._changes = pools, problems, changes
        self._doubted = asyncio.Event()
        self._doubts: dict[str, _Doubt] = {}
        changes.follow(Granted, lambda granted: self.doubt([granted.grant]))
        changes.follow(Connected, lambda _: self.doubt(containers.ledger))

    def doubt(self, grants: Iterable[Grant], requested: CpuSet = NO_CPUS) -> None:
        for grant in grants:
            if requested or grant.id not in self._doubts:
                self._doubts[grant.id] = _Doubt(grant, requested)
        self._doubted.set()

    async def run(self) -> NoReturn:
        while True:
            await wait_for_event(self._doubted, RETRY_SECONDS if self._doubts else None)
            await asyncio.sleep(GATHER_SECONDS)
            await self.ask()

    async def ask(self) -> None:
        doubts, self._doubts = self._doubts, {}
        try:
            pods = await pod_resources.list_pods(self._kubelet_dir) if doubts else []
        except OperationError:
            live = {key: doubt for key, doubt in doubts.items() if self._ledger.get(key)}
            self._doubts = live | self._doubts
            return
        by_name: dict[tuple[str, str], list[ListedPod]] = {}
        for pod in pods:
            by_name.setdefault((pod.namespace, pod.name), []).append(pod)
        async for doubt in in_slices(doubts.values()):
            request = doubt.grant.request
            self._compare(doubt, by_name.get((request.namespace, request.pod), []))

    def _compare(self, doubt: _Doubt, pods: list[ListedPod]) -> None:
        grant, request = doubt.grant, doubt.grant.request
        listed = [
            pod.containers[request.container] for pod in pods if request.container in pod.containers
        ]
        seat = grant.site.seat
        if pods and not listed and not seat:  # ordinary init containers are the only ones left out
            message = f"{request.name}: {INIT_CONTAINER}"
            if self._ledger.get(grant.id):
                self._problems.set("init_container", message, of_container(grant.id))
            else:
                log.warning("%s", message)
        device = blockers.cdi_id(seat) if seat else grant.site.ticket
        ours = [allocation for allocation in listed if device in allocation.devices]
        if len(ours) == 1 and (current := self._ledger.get(grant.id)):
            if ours[0].exclusive:
                self._correct(current, ours[0])
            elif doubt.seen_without:
                self._containers.disown(current, doubt.requested or current.request.exclusive)
            else:  # a kubelet lists a pod a moment before it admits it, so ask once more
                self._doubts.setdefault(grant.id, doubt._replace(seen_without=True))
        if grant.id not in self._doubts:
            self._containers.expect_no_more(grant.id)

    def _correct(self, grant: Grant, allocation: Allocation) -> None:
        """Take the kubelet's word on the exclusive CPUs and the budget.

        A kubelet that has lost its state allocates afresh, and a pod's own mount can hide a budget.
        """
        prefix = f"{names.BUDGET_RESOURCE}/"
        asked = sum(d.startswith(prefix) for d in allocation.devices) or grant.request.budget
        budget = limits.corrected_budget(self._pools.usable, self._ledger, grant, asked)
        request = structs.replace(grant.request, exclusive=allocation.exclusive, budget=budget)
        if request != grant.request:
            self._containers.amend(corrected := structs.replace(grant, request=request))
            self._changes.publish(Corrected(corrected))
