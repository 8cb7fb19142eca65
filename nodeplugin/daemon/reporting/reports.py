"""What the daemon knows, as JSON for the commands."""

import asyncio
import time
from collections.abc import Iterator, Sequence

from nodeplugin.daemon.node import Node
from nodeplugin.daemon.state.problems import Problem
from nodeplugin.daemon.state.refusals import Refusal
from nodeplugin.placement.decide import BUDGET_PER_CPU
from nodeplugin.placement.forecast import Ask, Outcome, foresee, places
from nodeplugin.placement.grant import Grant, Request, Verdict
from nodeplugin.placement.moves import Step, is_outdated

Report = dict[str, object]


def status(node: Node) -> Report:
    ledger, why_unready = node.ledger, node.why_unready()
    grants = sorted([*ledger, *node.left_to_crio.values()], key=lambda grant: grant.request.name)
    return {
        "ready": why_unready is None,
        "reason": why_unready,
        "runtime": {**node.runtime._asdict(), "connected": node.connected},
        "resources": [{"name": n, "registered": done} for n, done in node.registered.items()],
        "reservedCpus": str(node.configured.config.reserved_cpus),
        "pools": [
            {
                "name": pool.name,
                "cpus": str(pool.cpus),
                "configuredCpus": str(configured.cpus),
                "cordoned": pool.name in node.memory.cordoned,
                "containers": ledger.containers(pool.name),
                "maxContainers": node.layout.capacity(pool),
                "budgetUsed": ledger.budget(pool.name),
                "budgetTotal": BUDGET_PER_CPU * len(pool.cpus),
            }
            for pool, configured in zip(node.layout.pools, node.configured.pools, strict=True)
        ],
        "containers": [_container(node, grant) for grant in grants],
        "waiting": [_refusal(refusal) for refusal in node.refusals],
        "problems": [{"kind": p.kind, "message": p.message} for p in open_problems(node)],
    }


def explain(node: Node, namespace: str, pod: str) -> Report:
    def named(request: Request) -> bool:
        return (request.namespace, request.pod) == (namespace, pod)

    grants = (g for g in (*node.ledger, *node.left_to_crio.values()) if named(g.request))
    problems = (p for p in open_problems(node) if p.message.startswith(f"{namespace}/{pod}/"))
    refusals = (refusal for refusal in node.refusals if named(refusal.request))
    return {
        "containers": [_container(node, g) | _verdicts(g.verdicts) for g in grants],
        "waiting": [_refusal(refusal) | _verdicts(refusal.verdicts) for refusal in refusals],
        "problems": [{"kind": p.kind, "message": p.message} for p in problems],
        "reason": node.why_unready(),
    }


async def forecast(node: Node, asks: Sequence[Ask]) -> Report:
    layout = node.layout
    for_pods = node.kubelet_cpus
    if for_pods is None:
        for_pods = node.online - node.configured.cpus - layout.config.reserved_cpus
    outcomes = []
    for place in places(layout, for_pods, asks).items():
        found = foresee(
            layout, node.memory.cordoned, node.ledger, node.memory.last_pool, asks, place
        )
        outcomes += [_outcome(ask, outcome) for ask, outcome in zip(asks, found, strict=True)]
        await asyncio.sleep(0)  # lets an NRI call in
    needed = sum(ask.cpus for ask in asks)
    fault = f"it needs {needed} exclusive CPUs, and this node has {len(for_pods)} for pods"
    return {
        "outcomes": outcomes,
        "faults": [] if outcomes else [node.problems.get("cpu_policy") or fault],
    }


def _outcome(ask: Ask, outcome: Outcome) -> Report:
    decision, near = outcome.decision, ask.wishes.near
    details = {
        "place": outcome.place,
        "assumed": f"its CPUs and {near}" if near and ask.device_nodes is None else "its CPUs",
        "pool": decision.pool and decision.pool.name,
        "code": decision.code,
        "reason": decision.reason,
    }
    return _names(outcome.request) | details | _verdicts(decision.verdicts)


def moves(steps: list[Step], dry_run: bool) -> Report:
    def origin(grant: Grant) -> Report:
        return _names(grant.request) | {"fromPool": grant.pool, "fromCpus": str(grant.shared)}

    return {
        "dryRun": dry_run,
        "moved": [
            origin(before) | {"toPool": after.pool, "toCpus": str(after.shared), "reason": reason}
            for before, after, reason in steps
            if after
        ],
        "stuck": [origin(before) | {"reason": why} for before, after, why in steps if not after],
    }


def open_problems(node: Node) -> Iterator[Problem]:
    """Those that were reported, and those that follow from the ledger."""
    yield from node.problems
    for tenant in sorted({g.request.tenant for g in node.ledger if g.request.wishes.group}):
        if len(pools := node.ledger.pools_of_tenant(tenant)) > 1:
            yield Problem("group_split", tenant, f"{tenant} is split across {', '.join(pools)}")
    for grant in node.ledger:
        if is_outdated(node.layout, grant):
            has = f"shared CPUs {grant.shared}" if grant.shared else "no shared CPUs"
            message = f"{grant.request.name} has {has}, unlike pool {grant.pool} now"
            kind = "outdated" if grant.shared else "without_pool"
            yield Problem(kind, grant.id, f"{message}; nodeplugin apply moves it")


def _names(request: Request) -> Report:
    return {"namespace": request.namespace, "pod": request.pod, "container": request.container}


def _container(node: Node, grant: Grant) -> Report:
    request = grant.request
    state = "moving" if grant.leaving is not None else "bound" if grant.bound else "assumed"
    return _names(request) | {
        "id": grant.id,
        "state": "cri-o" if grant.id in node.left_to_crio else state,
        "pool": grant.pool,
        "exclusive": str(request.exclusive),
        "shared": str(grant.shared),
        "cpuset": str(grant.cpuset),
        "budget": request.budget,
        "guard": request.guarded,
        "guardActive": grant.guard_is_due(time.monotonic()),
        "group": request.wishes.group,
        "ticket": grant.site.ticket,
        "cgroup": grant.site.cgroup,
        "podCgroup": grant.site.pod_cgroup,
        "reason": grant.reason,
    }


def _refusal(refusal: Refusal) -> Report:
    seconds = round(time.monotonic() - refusal.first_at, 1)
    details = {"code": refusal.code, "reason": refusal.reason, "waitedSeconds": seconds}
    return _names(refusal.request) | details


def _verdicts(verdicts: tuple[Verdict, ...]) -> Report:
    return {
        "verdicts": [{"pool": v.pool, "usable": v.usable, "reason": v.reason} for v in verdicts]
    }
