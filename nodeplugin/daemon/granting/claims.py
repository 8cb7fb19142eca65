"""What a container asks for, read from the runtime's description of it."""

from functools import lru_cache

from msgspec import Struct, structs

from nodeplugin import names
from nodeplugin.cpuset import NO_CPUS, CpuSet
from nodeplugin.daemon.state.refusals import RefusalError
from nodeplugin.errors import BadInputError
from nodeplugin.host.cgroups import cgroup_path
from nodeplugin.placement.eligibility import BUDGET_WITHOUT_TICKET, why_not_exclusive
from nodeplugin.placement.grant import Grant, Request, Site
from nodeplugin.placement.wishes import parse_wishes, unknown_keys
from nodeplugin.store.run_dir import TICKET, RunDir
from nodeplugin.stubs import nri_pb2 as nri
from nodeplugin.text import quote

_MOUNT_POINTS = (names.TICKET_MOUNT, names.BUDGET_MOUNT)
_CRIO_REACHES_POOL = ("irq-load-balancing", "cpu-c-states", "cpu-freq-governor")


class Proof(Struct, frozen=True):
    """The ends of our mounts' sources. A pod can set any variable or annotation, but not these."""

    ticket: str | None
    budget: str | None


class Claim(Struct, frozen=True):
    request: Request
    site: Site
    notes: tuple[tuple[str, str], ...]


def find_proof(container: nri.Container, run_dir: RunDir) -> Proof | None:
    ticket = budget = None
    for mount in container.mounts:
        if mount.destination in _MOUNT_POINTS:
            if mount.source.startswith(run_dir.tickets):
                ticket = mount.source.removeprefix(run_dir.tickets)
            elif mount.source.startswith(run_dir.budgets):
                budget = mount.source.removeprefix(run_dir.budgets)
    return None if ticket is None and budget is None else Proof(ticket, budget)


def identify(pod: nri.Pod, container: nri.Container, exclusive: CpuSet = NO_CPUS) -> Request:
    """CRI-O can leave names out; the kubelet's labels have them too."""

    def label(key: str) -> str:
        return container.labels.get(f"io.kubernetes.{key}", "")

    return Request(
        container_id=container.id,
        namespace=pod.namespace or label("pod.namespace"),
        pod=pod.name or label("pod.name"),
        pod_uid=pod.uid or label("pod.uid"),
        container=container.name or label("container.name"),
        exclusive=exclusive,
    )


def locate(pod: nri.Pod, container: nri.Container, ticket: str = "") -> Site:
    cgroup = cgroup_path(container.linux.cgroups_path)
    return Site(
        sandbox_id=container.pod_sandbox_id or pod.id,
        pod_cgroup=cgroup_path(pod.linux.cgroup_parent) or cgroup.rpartition("/")[0],
        cgroup=cgroup,
        ticket=ticket,
        had_quota=container.linux.resources.cpu.quota.value > 0,
    )


def environment(container: nri.Container) -> dict[str, str]:
    pairs = (entry.decode(errors="replace").partition("=") for entry in container.env)
    return {key: value for key, _, value in pairs}


@lru_cache(maxsize=64)
def cpus_or_none(text: str) -> CpuSet:
    try:
        return CpuSet.parse(text)
    except BadInputError:
        return NO_CPUS


def crio_annotation(pod: nri.Pod, feature: str, container: str) -> str:
    key = f"{feature}.crio.io"
    return pod.annotations.get(f"{key}/{container}") or pod.annotations.get(key, "")


def as_crio_serves_it(pod: nri.Pod, container: nri.Container) -> Grant:
    """For reports: a container that gets its shared CPUs from CRI-O's own hook."""
    shared = cpus_or_none(environment(container).get(names.SHARED_VARIABLES[1], ""))
    exclusive = cpus_or_none(container.linux.resources.cpu.cpus) - shared
    return Grant(identify(pod, container, exclusive), "cri-o", shared, locate(pod, container))


def read_claim(
    pod: nri.Pod, container: nri.Container, proof: Proof, cpus: str, on_crio: bool
) -> Claim:
    """`cpus` is the cpuset that the kubelet gave. Raises RefusalError."""
    request = identify(pod, container)
    if not (request.container_id and request.container and request.pod_uid):
        missing = "id" if not container.id else "pod UID" if request.container else "name"
        raise RefusalError("bad_request", f"the runtime gave no {missing} for it")
    if proof.ticket is None:
        raise RefusalError("bad_request", BUDGET_WITHOUT_TICKET)
    budget = "0" if proof.budget is None else proof.budget
    if not TICKET.fullmatch(proof.ticket) or not (budget.isdecimal() and len(budget) < 8):
        found = quote(proof.budget if TICKET.fullmatch(proof.ticket) else proof.ticket)
        raise RefusalError("bad_request", f"cannot read its allocation {found}; recreate the pod")
    site = locate(pod, container, proof.ticket)
    ours = {key: pod.annotations[key] for key in pod.annotations if key.startswith(names.PREFIX)}
    try:
        exclusive = cpus_or_none(cpus) or CpuSet.parse(cpus)  # the second says what is wrong
        shares = container.linux.resources.cpu.shares.value
        if cause := why_not_exclusive(site.pod_cgroup, shares, exclusive):
            raise RefusalError("not_exclusive", f"shared CPUs need exclusive ones, but {cause}")
        wishes = parse_wishes(ours, pod.labels, request.container)
    except BadInputError as error:
        raise RefusalError("bad_request", str(error)) from None

    notes = []
    if ours and (unknown := unknown_keys(ours)):
        notes.append(("unknown_annotation", "; ".join(unknown)))
    if on_crio:
        notes += _crio_hazards(pod, request.container)
    request = structs.replace(request, exclusive=exclusive, wishes=wishes, budget=int(budget))
    return Claim(request, site, tuple(notes))


def _crio_hazards(pod: nri.Pod, container: str) -> list[tuple[str, str]]:
    if crio_annotation(pod, "cpu-load-balancing", container) in ("disable", "true"):
        raise RefusalError(
            "not_allowed",
            "cpu-load-balancing.crio.io would isolate the shared pool too; remove it, or use "
            f"OpenShift's own {names.OPENSHIFT_RESOURCE}",
        )
    found = [f"{f}.crio.io" for f in _CRIO_REACHES_POOL if crio_annotation(pod, f, container)]
    return [("crio_annotation", f"{', '.join(found)} also acts on the pool")] if found else []
