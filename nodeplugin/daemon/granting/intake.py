"""The one road to a grant, for a new container and for one that is found running without a grant.

Both pass `_check` and `_place`, and every refusal leaves by `_refuse`.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable

from msgspec import structs

from nodeplugin.cpuset import CpuSet
from nodeplugin.daemon.enforcement.quotas import Quotas
from nodeplugin.daemon.enforcement.tuner import Tuner
from nodeplugin.daemon.granting import tuning
from nodeplugin.daemon.granting.cap_support import CapSupport
from nodeplugin.daemon.granting.locality import Locality
from nodeplugin.daemon.granting.validate import Candidate, cpus_or_none, exclusive_part, validate
from nodeplugin.daemon.state.container_info import Applicant, Proof
from nodeplugin.daemon.state.containers import DISOWNED, Containers
from nodeplugin.daemon.state.pools import Pools
from nodeplugin.daemon.state.readiness import Readiness
from nodeplugin.daemon.state.refusals import RefusalError, Refusals
from nodeplugin.daemon.state.saved import SavedState
from nodeplugin.errors import OperationError
from nodeplugin.placement import limits
from nodeplugin.placement.decide import KEPT_VERDICTS, Decision, decide
from nodeplugin.placement.grant import Grant, Request, Site, Verdict
from nodeplugin.text import shorten

log = logging.getLogger(__name__)

_STARTED_WITHOUT = (
    "started_without_pool",
    "it started without its pool. Its CPUs, quota and files are repaired, but its environment "
    "cannot be; restart it if it reads the variables",
)
_TOO_LATE = "lifting its pod's quota or finding its device took longer than the runtime waits"


class Intake:
    def __init__(
        self,
        containers: Containers,
        pools: Pools,
        readiness: Readiness,
        refusals: Refusals,
        saved: SavedState,
        quotas: Quotas,
        locality: Locality,
        tuner: Tuner,
        cap_support: CapSupport,
    ) -> None:
        self._containers, self._pools, self._readiness = containers, pools, readiness
        self._refusals, self._saved = refusals, saved
        self._quotas, self._locality, self._tuner = quotas, locality, tuner
        self._cap_support = cap_support

    def create(self, applicant: Applicant) -> Grant | Awaitable[Grant]:
        """Grant a new container a pool, with its record and its files written.

        Raises OperationError.
        """
        try:
            candidate = self._check(applicant, applicant.info.cpus, exists=False)
            if (
                candidate.request.wishes.near
                or self._quotas.pod_is_limited(candidate.site)
                or (candidate.request.budget and self._cap_support.is_asking)
            ):
                return self._prepare_and_create(applicant, candidate)
            return self._enter_new(applicant, candidate)
        except Exception as error:
            raise self._refuse(applicant, error, adopted=False) from None

    async def _prepare_and_create(self, applicant: Applicant, candidate: Candidate) -> Grant:
        """Look up the container's device and lift its pod's quota, and then grant it a pool.

        All that may wait comes before the grant, so a missed deadline leaves nothing to undo.
        """
        try:
            await self._locality.wait_briefly(applicant, candidate)
            if candidate.request.budget:
                await self._cap_support.wait_briefly()
            await self._quotas.lift_pod(candidate.request, candidate.site)
            return self._enter_new(applicant, candidate)
        except asyncio.CancelledError:  # the connection words the answer
            self._refuse(applicant, RefusalError("host", _TOO_LATE), adopted=False)
            raise
        except Exception as error:
            raise self._refuse(applicant, error, adopted=False) from None

    def _enter_new(self, applicant: Applicant, candidate: Candidate) -> Grant:
        if candidate.request.budget:
            self._cap_support.check(applicant)
        return self._enter(applicant, *self._place(applicant, candidate), adopted=False)

    def adopt(self, applicant: Applicant) -> Grant | None:
        """Grant a pool to a container that exists already, or return None if it is refused.

        `DriftRepair` then gives it the CPUs, and lifts its pod's quota.
        """
        containers, request = self._containers, applicant.info.request
        if (other := containers.ledger.in_slot(request.slot)) and other.bound:
            containers.stop(request.container_id, "its successor runs")
            return None
        try:
            exclusive = exclusive_part(applicant, self._pools.present.cpus)
            candidate = self._check(applicant, str(exclusive), exists=True)
            if other:  # a leftover, since the kubelet creates no successor while this one runs
                containers.lose(other.id, "another container of its name runs")
            if shared := cpus_or_none(applicant.info.cpus) - exclusive:
                grant, code = self._keep(candidate, shared), "kept"
            else:
                grant, code = self._place(applicant, candidate)
            grant = as_found(grant, applicant.running, adjusted=bool(applicant.told_exclusive))
            return self._enter(applicant, grant, code, adopted=True)
        except Exception as error:
            self._refuse(applicant, error, adopted=True)
            return None

    def _check(self, applicant: Applicant, cpus: str, exists: bool) -> Candidate:
        candidate = validate(applicant, cpus, self._pools.configured.config)
        if self._containers.disowning(candidate.request):
            raise RefusalError("not_exclusive", DISOWNED)
        if applicant.crio_aliases or (applicant.annotations and candidate.request.wishes.knobs):
            isolated = self._pools.configured.machine.isolated
            return tuning.admit(candidate, applicant, self._tuner, isolated, exists)
        return candidate

    def _place(self, applicant: Applicant, candidate: Candidate) -> tuple[Grant, str]:
        if fault := self._readiness.why_no_pools():
            raise RefusalError("not_ready", fault)
        candidate = self._locality.complete(applicant, candidate)
        request, saved = candidate.request, self._saved
        decision = decide(
            self._pools.usable,
            saved.cordoned,
            self._containers.ledger,
            request,
            saved.last_pool(request.sticky_key),
            self._refusals.waited(request),
            keep=KEPT_VERDICTS,
        )
        if decision.code == "no_pool":
            decision = self._honour_seat(applicant.proof, request) or decision
        if decision.pool is None:
            raise RefusalError(decision.code, decision.reason, decision.verdicts, request)
        if request.pinned and not decision.pool.span <= self._pools.usable.machine.span(
            "numa", request.exclusive
        ):
            far = f"its claim pins it to pool {decision.pool.name}, on another NUMA node"
            candidate = structs.replace(candidate, notes=(*candidate.notes, ("far_pool", far)))
        return _grant(candidate, decision.pool.name, decision.pool.cpus, decision), decision.code

    def _honour_seat(self, proof: Proof, request: Request) -> Decision | None:
        """Give the pool of a claim's seat to its first container, past the cordons and limits."""
        layout, ledger, name = self._pools.usable, self._containers.ledger, proof.seat_pool
        # The config's default budget is no extra, as the pod cannot do without it.
        is_extra = bool(proof.budget) and not proof.budget_is_seated
        standing = limits.by_seat(ledger, Site(ticket=proof.ticket).seat, is_extra)
        if not (standing and (pool := layout.by_name.get(name))):
            return None
        asked = layout.only(pool), self._saved.cordoned, ledger, request
        choice = decide(*asked, waited=math.inf, standing=standing)
        reason = "its claim has a seat there, though the pool takes no others just now"
        verdicts = (Verdict(name, True, reason),)
        return Decision(pool, "fallback", reason, verdicts) if choice.pool else None

    def _keep(self, candidate: Candidate, shared: CpuSet) -> Grant:
        """Make a grant for shared CPUs that a container has from us, but with no record."""
        name = next(
            (p.name for p in self._pools.usable.pools if p.cpus.overlaps(shared)), "unknown"
        )
        return _grant(candidate, name, shared, Decision(None, "kept", "it already had these CPUs"))

    def _enter(self, applicant: Applicant, grant: Grant, code: str, adopted: bool) -> Grant:
        self._quotas.note_lifted_by_runtime(grant.request, grant.site, applicant.info.quota)
        try:
            self._containers.grant(grant, code, adopted)
        except OSError as error:
            self._quotas.forget_container(grant.site)
            why = self._readiness.why_gate_closed() or f"cannot record its grant: {error.strerror}"
            raise RefusalError("host", why) from None
        self._refusals.granted(grant.request)
        return self._containers.ledger.get(grant.id) or grant

    def _refuse(self, applicant: Applicant, error: Exception, adopted: bool) -> OperationError:
        """Record any failure as a refusal, and return the error for the runtime.

        If we hung up instead, the container would start without its pool.
        """
        request = applicant.info.request
        if not isinstance(error, OperationError):
            log.error("%s: failed to place it", request.name, exc_info=error)
            error = OperationError(f"internal error {error!r}; see the daemon's log")
        refusal = error if isinstance(error, RefusalError) else RefusalError("host", str(error))
        self._refusals.record(request, refusal, of_creation=not adopted)
        if adopted:
            self._containers.go_without(applicant, str(refusal))
        return OperationError(f"{shorten(request.name, 600)}: {refusal}")


def _grant(candidate: Candidate, pool: str, cpus: CpuSet, decision: Decision) -> Grant:
    request, site, notes, now = candidate.request, candidate.site, candidate.notes, time.monotonic()
    return Grant(request, pool, cpus, site, decision.reason, decision.verdicts, now, notes=notes)


def as_found(grant: Grant, running: bool, adjusted: bool) -> Grant:
    """Return the grant, brought up to date with what the runtime says of its container."""
    if running and not grant.bound:
        grant = structs.replace(grant, started_at=time.monotonic())
    # A runtime that gave up on our answer creates the container unadjusted.
    if not adjusted and _STARTED_WITHOUT not in grant.notes:
        grant = structs.replace(grant, notes=(*grant.notes, _STARTED_WITHOUT))
    return grant
