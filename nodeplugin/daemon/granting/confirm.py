"""Asks the kubelet, in the background, whether the pools are safe and our grants are right."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable
from typing import NamedTuple, NoReturn

from msgspec import structs

from nodeplugin import names
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.daemon.background import wait_for_event
from nodeplugin.daemon.enforcement.enforce import Enforcer
from nodeplugin.daemon.enforcement.upkeep import Upkeep
from nodeplugin.daemon.granting.intake import Intake
from nodeplugin.daemon.node import Holder, Node
from nodeplugin.errors import OperationError
from nodeplugin.kubelet import pod_resources
from nodeplugin.kubelet.pod_resources import Allocation, ListedPod
from nodeplugin.placement.eligibility import INIT_CONTAINER, POD_LEVEL_RESOURCES, POLICY_NONE
from nodeplugin.placement.grant import Grant
from nodeplugin.pools import Layout

log = logging.getLogger(__name__)

QUICK_TRIES = 3  # before tickets are offered unchecked
QUICK_RETRY_SECONDS = 0.1
RETRY_SECONDS = 5.0
# All of the node's clients share one small rate limit, so a burst of containers shares one call.
GATHER_SECONDS = 0.2


class _Doubt(NamedTuple):
    grant: Grant
    requested: CpuSet  # a cpuset that the kubelet sent and we overrode
    seen_without: bool = False  # the kubelet has once listed it with no exclusive CPUs


class KubeletChecks:
    def __init__(self, node: Node, enforcer: Enforcer, intake: Intake, upkeep: Upkeep) -> None:
        self._node, self._enforcer, self._intake, self._upkeep = node, enforcer, intake, upkeep
        self._directory = node.settings.source.kubelet_dir
        self._registered, self._doubted = asyncio.Event(), asyncio.Event()
        self._doubts: dict[str, _Doubt] = {}

    def registered(self) -> None:
        """Only by now has a new kubelet's CPU manager started, so ask no earlier."""
        self._registered.set()

    async def watch_reservation(self) -> NoReturn:
        node = self._node
        while True:
            unsure = node.problems.get("pod_resources") or node.problems.get("pool_not_reserved")
            await wait_for_event(self._registered, RETRY_SECONDS if unsure else None)
            if not any(node.registered.values()):
                continue
            for _ in range(QUICK_TRIES):
                if await self.ask_reservation():
                    break
                await asyncio.sleep(QUICK_RETRY_SECONDS)
            node.kubelet_asked = True
            node.changed()

    async def ask_reservation(self) -> bool:
        node = self._node
        try:
            node.kubelet_cpus = await pod_resources.allocatable_cpus(self._directory)
        except OperationError as error:
            message = (
                f"{error}; cannot check that the pools are reserved or confirm exclusive CPUs. "
                "Is --kubelet-dir right?"
            )
            node.problems.set("pod_resources", message)
            return False
        node.problems.set("pod_resources", None)
        node.problems.set("cpu_policy", None if node.kubelet_cpus else POLICY_NONE)
        node.problems.set("pool_not_reserved", self.why_unreserved(node.configured))
        return True

    def why_unreserved(self, layout: Layout) -> str | None:
        allocatable = self._node.kubelet_cpus or NO_CPUS
        if not (exposed := layout.cpus & allocatable):
            return None
        wanted = (layout.machine.online - allocatable) | layout.cpus | layout.config.reserved_cpus
        return (
            f"the kubelet can give shared CPU {exposed} to a container exclusively; set "
            f'reservedSystemCPUs: "{wanted}", remove cpu_manager_state and restart the kubelet'
        )

    def confirm(self, grants: Iterable[Grant], requested: CpuSet = NO_CPUS) -> None:
        for grant in grants:
            self._doubts[grant.id] = _Doubt(grant, requested)
        self._doubted.set()

    async def watch_grants(self) -> NoReturn:
        while True:
            await wait_for_event(self._doubted, RETRY_SECONDS if self._doubts else None)
            await asyncio.sleep(GATHER_SECONDS)
            doubts, self._doubts = self._doubts, {}
            try:
                pods = await pod_resources.list_pods(self._directory) if doubts else []
            except OperationError:
                live = {key: doubt for key, doubt in doubts.items() if self._node.ledger.get(key)}
                self._doubts = live | self._doubts
                continue
            by_name: dict[tuple[str, str], list[ListedPod]] = {}
            for pod in pods:
                by_name.setdefault((pod.namespace, pod.name), []).append(pod)
            for doubt in doubts.values():
                request = doubt.grant.request
                await self._compare(doubt, by_name.get((request.namespace, request.pod), []))

    async def _compare(self, doubt: _Doubt, pods: list[ListedPod]) -> None:
        grant, request = doubt.grant, doubt.grant.request
        listed = [
            pod.containers[request.container] for pod in pods if request.container in pod.containers
        ]
        if pods and not listed:  # ordinary init containers are the only ones left out
            message = f"{request.name}: {INIT_CONTAINER}"
            if self._node.ledger.get(grant.id):
                self._node.problems.set("init_container", message, grant.id)
            else:
                log.warning("%s", message)
        ours = [allocation for allocation in listed if grant.site.ticket in allocation.devices]
        if len(ours) == 1 and (current := self._node.ledger.get(grant.id)):
            if ours[0].exclusive:
                self._correct(current, ours[0])
            elif doubt.seen_without:
                await self._disown(current, doubt.requested)
            else:  # a kubelet lists a pod a moment before it admits it, so ask once more
                self._doubts.setdefault(grant.id, doubt._replace(seen_without=True))

    def _correct(self, grant: Grant, allocation: Allocation) -> None:
        """A kubelet that lost its state allocates afresh, and a pod's mount can hide a budget."""
        prefix = f"{names.BUDGET_RESOURCE}/"
        budget = sum(d.startswith(prefix) for d in allocation.devices) or grant.request.budget
        request = structs.replace(grant.request, exclusive=allocation.exclusive, budget=budget)
        if request == grant.request:
            return
        log.warning(
            "%s: following the kubelet, which gave it exclusive CPUs %s and budget %d",
            *(request.name, request.exclusive, budget),
        )
        node = self._node
        node.grants.put(structs.replace(grant, request=request), publish=grant.leaving is None)
        holder = Holder(grant.id, request.name, request.exclusive)
        narrowed = node.hold(grant.site.sandbox_id, request.container, holder)
        self._upkeep.check([grant.id, *(each.id for each in narrowed)])

    async def _disown(self, grant: Grant, requested: CpuSet) -> None:
        """We took its share of the default cpuset for its own. The kubelet must steer it again."""
        node, request = self._node, grant.request
        cause = f"the kubelet gave it no exclusive CPUs; most likely {POD_LEVEL_RESOURCES}"
        self._intake.disowned[request.slot] = cause
        node.grants.release(grant.id, cause)
        node.let_go(lambda _, holder: holder.container_id == grant.id)
        with contextlib.suppress(OperationError):  # it has not started, or is gone
            await self._enforcer.set_cpuset(grant.id, requested or request.exclusive)
