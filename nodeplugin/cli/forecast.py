"""`explain -f` says what a manifest's pods would get here. `explain` prints decisions alike."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from nodeplugin import names
from nodeplugin.admission.claims import claimants
from nodeplugin.admission.manifests import Manifest, read_pods
from nodeplugin.admission.rules import (
    NodeTraits,
    WebhookSettings,
    local_faults,
    spec_faults,
    unexpanded_variables,
)
from nodeplugin.apiserver.claims import DeviceRequest
from nodeplugin.apiserver.quantities import quantity
from nodeplugin.cli import client
from nodeplugin.cli.output import console, container_name, print_item, print_json, table
from nodeplugin.host.devices import Devices
from nodeplugin.host.yaml_files import blaming
from nodeplugin.placement.annotations import PodWishes
from nodeplugin.placement.forecast import Ask
from nodeplugin.text import first_faults, quote, some


def explain_file(args: argparse.Namespace) -> int:
    with blaming(args.file):
        pods = read_pods(Path("/dev/stdin" if args.file == "-" else args.file))
    status = client.call(args.run_dir, "status")
    served = (*(resource["name"] for resource in status["resources"]), status.get("draResource"))
    tickets = tuple(name for name in served if name and name != names.BUDGET_RESOURCE)
    policy = WebhookSettings(tickets, pod_level_resources=args.pod_level_resources)
    with blaming(args.file):
        reports = [_forecast(args, policy, status, pod) for pod in pods]
    if args.json:
        print_json({"ready": status["ready"], "reason": status["reason"], "pods": reports})
    else:
        for report in reports:
            _print_forecast(report)
        if not status["ready"]:
            print_item("Not ready: ", f"{status['reason']}. Until then, mixed pods wait.", "red")
    return 0 if status["ready"] and all(report["placeable"] for report in reports) else 1


def _forecast(
    args: argparse.Namespace, policy: WebhookSettings, status: dict[str, Any], manifest: Manifest
) -> dict[str, Any]:
    namespace, name, pod, claims = manifest
    wanted = claimants(pod, claims)
    policy = replace(policy, claimants=wanted)
    offers = {knob["name"]: knob["missing"] for knob in status.get("knobs", ())}
    node = NodeTraits(offers, status["runtime"]["name"], status.get("cpuMultiple", 1))
    faults = spec_faults(pod, policy) or local_faults(pod, policy, [node])
    if wanted and not status.get("dra"):
        faults.append("this node serves no DRA claims; it needs run --dra, and CDI")
    elif any(each.budget for each in wanted.values()) and not status.get("draBudgets"):
        faults.append(
            "this cluster would drop the budget from its claim; switch on the feature gate "
            f"DRAConsumableCapacity, or ask for {names.BUDGET_RESOURCE}"
        )
    unread = [claim.name for claim in pod.spec.resource_claims if claim.name not in claims]
    faults += first_faults(
        f"container {quote(container.name)}: this node does not serve {resource}"
        for container in pod.all_containers
        for resource in container.asks_for((*names.DEFAULT_RESOURCES, names.PROTOTYPE_RESOURCE))
        if resource not in policy.tickets
    )
    outcomes = []
    if not faults and (asks := _asks(args.sysfs, policy, manifest)):
        answer = client.call(args.run_dir, "forecast", asks=msgspec.to_builtins(asks))
        outcomes, faults = answer["outcomes"], answer["faults"]
    refused = {outcome["place"] for outcome in outcomes if outcome["pool"] is None}
    fits = not outcomes or any(outcome["place"] not in refused for outcome in outcomes)
    verdict = {"placeable": fits and not faults, "faults": faults, "outcomes": outcomes}
    remarks = {"unreadClaims": unread, "warnings": unexpanded_variables(pod, policy)}
    return {"namespace": namespace, "pod": name} | remarks | verdict


def _asks(sysfs: Path, policy: WebhookSettings, manifest: Manifest) -> list[Ask]:
    asks, (namespace, name, pod, _) = [], manifest
    pod_wishes = PodWishes(pod.metadata.annotations, pod.metadata.labels)
    for container in policy.askers(pod):
        wishes = pod_wishes.of(container.name)
        claimed = policy.claimants.get(container.name, DeviceRequest())
        if pool := claimed.named_pool:
            wishes = structs.replace(wishes, pools=(pool,), fallback_after=0.0)
        limits, nodes = container.resources.limits, None
        if wishes.near and wishes.near.kind == "pci":  # other devices come with the container
            nodes = tuple(sorted(Devices(sysfs).pci(wishes.near.target)))
        cpus, budget = (int(quantity(limits, key)) for key in ("cpu", names.BUDGET_RESOURCE))
        asks.append(
            Ask(namespace, name, container.name, cpus, wishes, budget or claimed.budget, nodes)
        )
    return asks


def _print_forecast(report: dict[str, Any]) -> None:
    name = f"{report['namespace']}/{report['pod']}"
    for fault in report["faults"]:
        print_item("Fault: ", f"{name}: {fault}", "red")
    for warning in report["warnings"]:
        print_item("Warning: ", f"{name}: {warning}", "yellow")
    if unread := report["unreadClaims"]:
        print_item(
            "Note: ",
            f"{name}: claim {some(map(quote, unread))} is not in the file, and so not counted",
        )
    if not report["faults"] and not report["outcomes"]:
        print_item("", f"{name} asks for no shared CPUs, and would be left alone.")
    for entry in report["outcomes"]:
        given = f"would get pool {entry['pool']}" if entry["pool"] else "would be refused"
        where = f"With {entry['assumed']} on {entry['place']}"
        print_decision(f"{where}, {container_name(entry)} {given}", entry, entry["pool"])


def print_decision(headline: str, entry: dict[str, Any], chosen: str | None) -> None:
    print_item("", f"{headline}: {entry['reason']}" if entry["reason"] else headline)
    rows = [
        (
            v["pool"],
            "chosen" if v["pool"] == chosen else "usable" if v["usable"] else "no",
            v["reason"],
        )
        for v in entry["verdicts"]
    ]
    if rows:
        console().print(table(("Pool", "Verdict", "Why"), rows))
    console().print()
