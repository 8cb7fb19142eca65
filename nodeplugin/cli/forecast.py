"""`explain -f` says what a manifest's pods would get on this node.

`print_decision` also prints the decisions that `explain` gives for a pod that exists.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec
from msgspec import structs

from nodeplugin import names
from nodeplugin.admission.claims import CLASS_PREFIX, claimants, class_resources, foreign_classes
from nodeplugin.admission.manifests import Manifest, read_pods
from nodeplugin.admission.rules import (
    NodeTraits,
    WebhookSettings,
    local_faults,
    spec_faults,
    unexpanded_variables,
)
from nodeplugin.apiserver.quantities import quantity
from nodeplugin.cli import client
from nodeplugin.cli.output import console, print_item, print_json, table
from nodeplugin.discovery.versions import parse_version
from nodeplugin.host.devices import Devices
from nodeplugin.host.yaml_files import blaming
from nodeplugin.placement.annotations import PodWishes
from nodeplugin.placement.forecast import Ask
from nodeplugin.placement.grant import claim_group
from nodeplugin.status import (
    ExplainedContainer,
    ExplainedRefusal,
    ForecastReport,
    OutcomeReport,
    StatusReport,
)
from nodeplugin.text import first_faults, quote, some


class _PodForecast(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """What `explain -f` says of one pod. The fields are the keys of its JSON."""

    namespace: str
    pod: str
    unread_claims: Sequence[str]  # the pod names them, but the file does not hold them
    unknown: Sequence[str]  # what only the scheduler can tell
    warnings: Sequence[str]
    placeable: bool
    faults: Sequence[str]
    outcomes: Sequence[OutcomeReport]


def explain_file(args: argparse.Namespace) -> int:
    with blaming(args.file):
        pods = read_pods(Path("/dev/stdin" if args.file == "-" else args.file))
    status = client.status(args.run_dir)
    served = (*(resource.name for resource in status.resources), status.dra_resource)
    tickets = tuple(name for name in served if name and name != names.BUDGET_RESOURCE)
    settings = WebhookSettings(tickets, pod_level_resources=args.pod_level_resources)
    with blaming(args.file):
        reports = [_forecast(args, settings, status, pod) for pod in pods]
    if args.json:
        print_json(
            {"ready": status.ready, "reason": status.reason, "pods": msgspec.to_builtins(reports)}
        )
    else:
        for report in reports:
            _print_forecast(report)
        if not status.ready:
            print_item("Not ready: ", f"{status.reason}. Until then, mixed pods wait.", "red")
    return 0 if status.ready and all(report.placeable for report in reports) else 1


def _forecast(
    args: argparse.Namespace, settings: WebhookSettings, status: StatusReport, manifest: Manifest
) -> _PodForecast:
    namespace, name, pod, claims = manifest
    wanted = claimants(pod, claims)
    settings = replace(settings, claimants=wanted)
    offers = {knob.name: knob.missing for knob in status.knobs}
    runtime = status.runtime
    node = NodeTraits(offers, runtime.name, status.cpu_multiple, parse_version(runtime.version))
    faults = spec_faults(pod, settings) or local_faults(pod, settings, [node])
    classes = {each for container in pod.all_containers for each in class_resources(container)}
    if (wanted or classes) and not status.dra:
        faults.append("this node serves no DRA claims; it needs run --dra, and CDI")
    elif CLASS_PREFIX + names.RESOURCE_CLASS in classes and not status.dra_resource:
        faults.append(
            f"this node has no seat of the class {names.RESOURCE_CLASS}; "
            f"ask for {CLASS_PREFIX}{names.DEVICE_CLASS}"
        )
    elif any(own[0].budget for own in wanted.values()) and not status.dra_budgets:
        faults.append(
            "this cluster would drop the budget from its claim; switch on the feature gate "
            f"DRAConsumableCapacity, or ask for {names.BUDGET_RESOURCE}"
        )
    unread = [claim.name for claim in pod.spec.resource_claims if claim.name not in claims]
    faults += first_faults(
        f"container {quote(container.name)}: this node does not serve {resource}"
        for container in pod.all_containers
        for resource in container.asks_for((*names.DEFAULT_RESOURCES, names.PROTOTYPE_RESOURCE))
        if resource not in settings.tickets
    )
    outcomes: Sequence[OutcomeReport] = ()
    if not faults and (asks := _asks(args.sysfs, settings, manifest)):
        answer = client.call(args.run_dir, "forecast", asks=msgspec.to_builtins(asks))
        forecast = client.decode(answer, ForecastReport)
        outcomes, faults = forecast.outcomes, list(forecast.faults)
    refused = {outcome.place for outcome in outcomes if outcome.pool is None}
    fits = not outcomes or any(outcome.place not in refused for outcome in outcomes)
    unknown = [] if faults else _left_to_the_scheduler(settings, manifest)
    if unknown:  # a refusal by every pool stands, but one container's pool sways the others'
        outcomes = [outcome for outcome in outcomes if outcome.pool is None]
    return _PodForecast(
        namespace=namespace,
        pod=name,
        unread_claims=unread,
        unknown=unknown,
        warnings=unexpanded_variables(pod, settings),
        placeable=fits and not faults,
        faults=faults,
        outcomes=outcomes,
    )


def _left_to_the_scheduler(settings: WebhookSettings, manifest: Manifest) -> list[str]:
    """Say which of the pod's pools cannot be foreseen on the node."""
    if not settings.askers(manifest.pod) and (classes := foreign_classes(manifest.claims)):
        return [
            f"whether class {some(map(quote, classes))} selects a seat; if it does, the scheduler "
            "picks the pool, and if not, the pod is left alone"
        ]
    return first_faults(
        f"the pool of container {quote(name)}; the scheduler picks it by the selectors, "
        f"constraints or alternatives in claim {quote(request.claim)}, and leaves the pod Pending "
        "if no seat fits them"
        for name, (request, *_) in settings.claimants.items()
        if not (request.floats or request.named_pool)
    )


def _asks(sysfs: Path, settings: WebhookSettings, manifest: Manifest) -> list[Ask]:
    asks, (namespace, name, pod, _) = [], manifest
    pod_wishes = PodWishes(pod.metadata.annotations, pod.metadata.labels)
    claim_names = {claim.name: claim.resource_claim_name for claim in pod.spec.resource_claims}
    for container in settings.askers(pod):
        wishes = pod_wishes.of(container.name)
        claimed_budget = 0
        for claimed in settings.claimants.get(container.name, ()):
            claimed_budget = claimed.budget
            if not claimed.floats:  # its seat decides, whatever the annotations say
                pools = (claimed.named_pool,) if claimed.named_pool else ()
                wishes = structs.replace(wishes, pools=pools, fallback_after=0.0)
            if (shared := claim_names.get(claimed.claim)) and not wishes.group:
                wishes = structs.replace(wishes, group=claim_group(shared))
        limits, nodes = container.resources.limits, None
        if wishes.near and wishes.near.kind == "pci":  # other devices come with the container
            nodes = tuple(sorted(Devices(sysfs).pci(wishes.near.target)))
        cpus, budget = (int(quantity(limits, key)) for key in ("cpu", names.BUDGET_RESOURCE))
        asks.append(
            Ask(namespace, name, container.name, cpus, wishes, budget or claimed_budget, nodes)
        )
    return asks


def _print_forecast(report: _PodForecast) -> None:
    name = f"{report.namespace}/{report.pod}"
    for fault in report.faults:
        print_item("Fault: ", f"{name}: {fault}", "red")
    for warning in report.warnings:
        print_item("Warning: ", f"{name}: {warning}", "yellow")
    if unread := report.unread_claims:
        print_item(
            "Note: ",
            f"{name}: claim {some(map(quote, unread))} is not in the file, and so not counted",
        )
    for unknown in report.unknown:
        print_item("Not known: ", f"{name}: {unknown}", "yellow")
    if not (report.faults or report.outcomes or report.unknown or report.unread_claims):
        print_item("", f"{name} asks for no shared CPUs, and would be left alone.")
    for entry in report.outcomes:
        given = f"would get pool {entry.pool}" if entry.pool else "would be refused"
        where = f"With {entry.assumed} on {entry.place}"
        print_decision(f"{where}, {entry.name} {given}", entry, entry.pool)


def print_decision(
    headline: str, entry: ExplainedContainer | ExplainedRefusal | OutcomeReport, chosen: str | None
) -> None:
    print_item("", f"{headline}: {entry.reason}" if entry.reason else headline)
    rows = [
        (
            v.pool,
            "chosen" if v.pool == chosen else "usable" if v.usable else "no",
            v.reason,
        )
        for v in entry.verdicts
    ]
    if rows:
        console().print(table(("Pool", "Verdict", "Why"), rows))
    console().print()
