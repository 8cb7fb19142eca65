"""Reads what an applicant asks for, and makes the checks that need no look at the pools."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Protocol

from msgspec import Struct, structs

from nodeplugin import names
from nodeplugin.config import Config
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.daemon.state.container_info import Applicant, ContainerInfo, Proof
from nodeplugin.daemon.state.refusals import RefusalError
from nodeplugin.errors import BadInputError
from nodeplugin.placement import crio
from nodeplugin.placement.annotations import parse_wishes, unknown_keys
from nodeplugin.placement.eligibility import shares_match, why_not_exclusive
from nodeplugin.placement.grant import Request, Site


class FrontEnd(Protocol):
    """A way for pods to ask for a pool."""

    def prove(self, container_id: str, sources: Sequence[str]) -> Proof | None:
        """Return the proof that the container asked in this way, or None if it did not.

        `sources` are the sources of its mounts at our mount points.
        """


class Candidate(Struct, frozen=True):
    """An applicant that has passed the checks, and lacks only a pool."""

    request: Request
    site: Site
    notes: tuple[tuple[str, str], ...]


@lru_cache(maxsize=64)
def cpus_or_none(text: str) -> CpuSet:
    try:
        return CpuSet.parse(text)
    except BadInputError:
        return NO_CPUS


def exclusive_cpus(info: ContainerInfo, cpus: str) -> CpuSet:
    """Parse `cpus`, and return them if they are this container's alone, or else no CPUs."""
    parsed = cpus_or_none(cpus)
    return NO_CPUS if why_not_exclusive(info.site.pod_cgroup, info.shares, parsed) else parsed


def exclusive_part(applicant: Applicant, pool_cpus: CpuSet) -> CpuSet:
    """Pick the exclusive CPUs out of the cpuset of a container that exists already.

    The cpuset may include a pool whose record is lost.
    """
    cpuset = cpus_or_none(applicant.info.cpus)
    guesses = (cpuset, cpuset - pool_cpus, applicant.told_exclusive)
    return next((guess for guess in guesses if may_be_own(applicant.info, guess)), cpuset)


def may_be_own(info: ContainerInfo, cpus: CpuSet) -> bool:
    """Say whether the container has these CPUs, and asked for just so many."""
    return cpus <= cpus_or_none(info.cpus) and shares_match(info.shares, cpus)


def validate(applicant: Applicant, cpus: str, config: Config) -> Candidate:
    """Check the applicant, and read its request. Raises RefusalError.

    `cpus` is the cpuset that the kubelet gave it.
    """
    info, proof, ours = applicant.info, applicant.proof, applicant.annotations
    request = info.request
    if not (request.container_id and request.container and request.pod_uid):
        missing = "id" if not request.container_id else "pod UID" if request.container else "name"
        raise RefusalError("bad_request", f"the runtime gave no {missing} for it")
    if proof.fault:
        raise RefusalError("bad_request", proof.fault)
    try:
        exclusive = cpus_or_none(cpus) or CpuSet.parse(cpus)  # the second says what is wrong
        if cause := why_not_exclusive(info.site.pod_cgroup, info.shares, exclusive):
            raise RefusalError("not_exclusive", f"shared CPUs need exclusive ones, but {cause}")
        wishes = parse_wishes(
            ours, {names.GROUP_LABEL: applicant.group or proof.group}, request.container
        )
    except BadInputError as error:
        raise RefusalError("bad_request", str(error)) from None

    notes = []
    if ours and (unknown := unknown_keys(ours)):
        notes.append(("unknown_annotation", "; ".join(unknown)))
    if why := crio.refusal(applicant.crio_features):
        raise RefusalError("not_allowed", why)
    if applicant.crio_features:
        found = ", ".join(f"{feature}.crio.io" for feature in applicant.crio_features)
        notes.append(("crio_annotation", f"{found} also acts on the pool"))
    if proof.pinned:
        wishes = structs.replace(wishes, pools=(proof.seat_pool,), fallback_after=0.0)
    request = structs.replace(
        request,
        exclusive=exclusive,
        wishes=wishes,
        budget=proof.budget or config.default_budget,
        auto=(wishes.threads or config.threads) == "auto" and not wishes.imply_guard(proof.budget),
        pinned=proof.pinned,
    )
    return Candidate(request, structs.replace(info.site, ticket=proof.ticket), tuple(notes))
