"""Gives containers their grants: new ones at creation, and those found running without one."""

import logging
import time

from msgspec import Struct, structs

from nodeplugin import names
from nodeplugin.config import Pool
from nodeplugin.cpuset import CpuSet
from nodeplugin.daemon.enforcement.enforce import Enforcer
from nodeplugin.daemon.granting import claims
from nodeplugin.daemon.granting.claims import Claim, Proof
from nodeplugin.daemon.granting.locality import Locality
from nodeplugin.daemon.node import Node
from nodeplugin.daemon.state.refusals import RefusalError
from nodeplugin.errors import OperationError
from nodeplugin.placement.decide import Choice
from nodeplugin.placement.eligibility import shares_match
from nodeplugin.placement.grant import Grant, Verdict
from nodeplugin.stubs import nri_pb2 as nri

log = logging.getLogger(__name__)

_STARTED_WITHOUT = (
    "started_without_pool",
    "it started without its pool. Its CPUs, quota and files are repaired, but its environment "
    "cannot be; restart it if it reads the variables",
)


class Placement(Struct, frozen=True):
    """A claim that has its pool: enough to answer the runtime, and not yet put into words."""

    claim: Claim
    pool: Pool
    choice: Choice

    def grant_and_code(self) -> tuple[Grant, str]:
        pool, decision = self.pool, self.choice.explained()
        grant = _grant(self.claim, pool.name, pool.cpus, decision.reason, decision.verdicts)
        return grant, decision.code


class Intake:
    def __init__(self, node: Node, enforcer: Enforcer, locality: Locality) -> None:
        self._node, self._enforcer, self._locality = node, enforcer, locality
        # Containers that asked, exist, and have no pool yet.
        self.unserved: dict[str, nri.Event] = {}
        # Found created, with no grant. Most never run, and their tickets go to other containers.
        self.unstarted: dict[str, nri.Event] = {}
        # Pod UIDs and container names that the kubelet says have no exclusive CPUs.
        self.disowned: dict[tuple[str, str], str] = {}

    def open_claim(self, pod: nri.Pod, container: nri.Container, proof: Proof) -> Claim:
        """The first step of a creation. Each step raises RefusalError."""
        node = self._node
        claim = self._read(pod, container, proof, container.linux.resources.cpu.cpus)
        if fault := node.problems.get("pool_not_reserved"):
            raise RefusalError("not_ready", fault)
        if earlier := node.ledger.in_slot(claim.request.slot):
            node.grants.release(earlier.id, "replaced by a new container")
        return claim

    def needs_preparing(self, claim: Claim) -> bool:
        return bool(claim.request.wishes.near) or self._enforcer.pod_has_quota(claim.site)

    async def prepare(self, pod: nri.Pod, container: nri.Container, claim: Claim) -> Claim:
        """All that may wait. It comes before the grant, so a deadline leaves nothing to undo."""
        if near := claim.request.wishes.near:
            await self._locality.wait_briefly(pod, container, near)
            claim = self._locality.complete(pod, container, claim)
        try:
            await self._enforcer.lift_pod_quota(claim.site)
        except OperationError as error:
            raise RefusalError("host", str(error)) from None
        return claim

    def choose(self, claim: Claim) -> Placement:
        choice = self._node.choose(claim.request)
        if choice.pool is None:
            decision = choice.explained()
            raise RefusalError(decision.code, decision.reason, decision.verdicts)
        return Placement(claim, choice.pool, choice)

    def enter(self, placement: Placement) -> Grant:
        """The last step of a creation: the ledger, the record and the container's files."""
        grant, code = placement.grant_and_code()
        self._node.grants.put(grant)
        self._announce(grant, code)
        return grant

    def bind(self, grant: Grant) -> None:
        """Note that its container has started."""
        self._node.grants.put(structs.replace(grant, started_at=time.monotonic()), publish=False)
        self._node.memory.remember(grant.request.sticky_key, grant.pool)

    def refuse(self, pod: nri.Pod, container: nri.Container, error: Exception) -> OperationError:
        """Any failure must refuse: were we to hang up, it would start without its pool."""
        request = claims.identify(pod, container)
        if not isinstance(error, RefusalError):
            log.error("%s: failed to place it", request.name, exc_info=error)
            error = RefusalError("host", f"internal error {error!r}; see the daemon's log")
        self._node.refusals.record(request, error)
        self._node.counters.refusals[error.code] += 1
        return OperationError(f"{request.name}: {error}")

    def adopt(self, pod: nri.Pod, container: nri.Container, proof: Proof) -> Grant | None:
        """For a container that exists and has no grant. If it cannot have one, that is reported."""
        node = self._node
        self.unstarted.pop(container.id, None)
        cpuset = claims.cpus_or_none(container.linux.resources.cpu.cpus)
        exclusive = self._exclusive_part(container, cpuset)
        try:
            claim = self._read(pod, container, proof, str(exclusive))
            if node.ledger.in_slot(claim.request.slot):
                return None  # its successor has been created, so it is on its way out
            if shared := cpuset - exclusive:  # we served it, but the record is lost
                name = next((p.name for p in node.layout.pools if p.cpus & shared), "unknown")
                grant, code = _grant(claim, name, shared, "it already had these CPUs"), "kept"
            else:
                claim = self._locality.complete(pod, container, claim)
                grant, code = self.choose(claim).grant_and_code()
        except RefusalError as refusal:
            self.unserved[container.id] = nri.Event(pod=pod, container=container)
            message = f"{claims.identify(pod, container).name} runs without a pool: {refusal}"
            node.problems.set("without_pool", message, container.id)
            return None
        self.unserved.pop(container.id, None)
        node.problems.set("without_pool", None, container.id)
        grant = as_found(grant, container)
        node.grants.put(grant)
        node.counters.repairs["adopted"] += 1
        self._announce(grant, code)
        return grant

    def forget(self, container_id: str) -> None:
        self.unstarted.pop(container_id, None)
        if self.unserved.pop(container_id, None):
            self._node.problems.forget(container_id)

    def _read(self, pod: nri.Pod, container: nri.Container, proof: Proof, cpus: str) -> Claim:
        claim = claims.read_claim(pod, container, proof, cpus, self._node.runtime.name == "cri-o")
        if cause := self.disowned.get(claim.request.slot):
            raise RefusalError("not_exclusive", cause)
        return claim

    def _exclusive_part(self, container: nri.Container, cpuset: CpuSet) -> CpuSet:
        variable = claims.environment(container).get(names.EXCLUSIVE_VARIABLES[0], "")
        guesses = (cpuset, cpuset - self._node.configured.cpus, claims.cpus_or_none(variable))
        shares = container.linux.resources.cpu.shares.value
        return next((g for g in guesses if g <= cpuset and shares_match(shares, g)), cpuset)

    def _announce(self, grant: Grant, code: str) -> None:
        request = grant.request
        self._node.refusals.granted(request)
        self._node.counters.grants[code] += 1
        log.info(
            "%s: added pool %s (%s) to exclusive CPUs %s (%s)",
            *(request.name, grant.pool, grant.shared, request.exclusive, grant.reason),
        )
        if request.wishes.group:
            pools = self._node.ledger.pools_of_tenant(request.tenant)
            if len(pools) > 1:
                log.warning("%s is split across pools %s", request.tenant, ", ".join(pools))


def _grant(
    claim: Claim, pool: str, cpus: CpuSet, reason: str, verdicts: tuple[Verdict, ...] = ()
) -> Grant:
    now = time.monotonic()
    return Grant(claim.request, pool, cpus, claim.site, reason, verdicts, now, notes=claim.notes)


def as_found(grant: Grant, container: nri.Container) -> Grant:
    """The grant, with what the runtime's list says of the container."""
    if container.state in (nri.Container.RUNNING, nri.Container.PAUSED) and not grant.bound:
        grant = structs.replace(grant, started_at=time.monotonic())
    # A runtime that gave up on our answer creates the container unadjusted.
    adjusted = any(entry.startswith(b"OPENSHIFT_ISOLATED_CPUS=") for entry in container.env)
    if not adjusted and _STARTED_WITHOUT not in grant.notes:
        grant = structs.replace(grant, notes=(*grant.notes, _STARTED_WITHOUT))
    return grant
