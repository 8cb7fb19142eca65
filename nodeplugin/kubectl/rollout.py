"""`rollout`, which follows a policy until each of its nodes has it, or one of them fails."""

import argparse
import sys
import time
from collections import Counter
from typing import Literal, NamedTuple

from nodeplugin.apiserver import fleet, trust
from nodeplugin.cli.output import print_json
from nodeplugin.errors import BadInputError
from nodeplugin.kubectl.cluster import Cluster, FleetNode
from nodeplugin.text import plural, printable, quote, some

FIRST_REPORT_SECONDS = 20.0  # for a daemon that has only just been installed


class Progress(NamedTuple):
    name: str
    state: Literal["done", "moving", "waiting", "unknown", "failed"]
    message: str = ""


def follow(args: argparse.Namespace) -> int:
    cluster, last_line, began = Cluster(args), "", time.monotonic()
    for _ in cluster.looks():
        policy, nodes, turns = _look(cluster, args.policy)
        states = Counter[str](node.state for node in nodes)
        unfinished = ("moving", "waiting", "unknown", "failed")
        line = (
            f"generation {policy.generation}: {states['done']} of {plural(len(nodes), 'node')} done"
        )
        line += "".join(f", {states[state]} {state}" for state in unfinished if states[state])
        line += f"; it is the turn of {some(turns.values())}" if turns else ""
        if line != last_line:
            out = sys.stderr if args.json else sys.stdout
            print(printable(last_line := line), file=out, flush=True)
        awaited = states["moving"] + states["waiting"]
        if time.monotonic() - began < FIRST_REPORT_SECONDS:
            awaited += states["unknown"]
        if states["failed"] or not awaited:
            break
    faults = _faults(nodes, turns)
    if args.json:
        head = {"policy": policy.name, "generation": policy.generation, "ok": not faults}
        held = [{"lease": lease, "node": node} for lease, node in turns.items()]
        print_json(head | {"nodes": [node._asdict() for node in nodes], "turns": held})
    for fault in faults:
        print(printable(f"nodeplugin: {fault}"), file=sys.stderr)
    return 1 if faults else 0


def _faults(nodes: list[Progress], turns: dict[str, str]) -> list[str]:
    if not nodes:
        return ["it is in force on no node; check its nodeSelector and priority"]
    faults = [f"{node.name}: {node.message}" for node in nodes if node.state == "failed"]
    if late := [node for node in nodes if node.state in ("moving", "waiting")]:
        if not faults:
            named = some(f"{node.name} ({node.message})" for node in late)
            faults.append(f"{named} did not finish in time")
        faults += [
            f"{node} has a turn; if it will never finish, delete the Lease {lease}"
            for lease, node in turns.items()
        ]
    if missing := [node.name for node in nodes if node.state == "unknown"]:
        faults.append(
            f"no daemon reports for {some(missing, 16)}; run one there, or narrow the policy's "
            "nodeSelector"
        )
    return faults


def _look(
    cluster: Cluster, name: str
) -> tuple[fleet.PolicyMetadata, list[Progress], dict[str, str]]:
    """Return a policy, the progress of its nodes, and who holds each of its turns."""
    policies = cluster.policies()
    by_name = {each.metadata.name: each for each in policies}
    if not (policy := by_name.get(name)):
        raise BadInputError(f"no policy {quote(name)} among {some(by_name, 16) or 'none'}")
    labels, revision, found = cluster.labels(), trust.revision(policy), []
    nodes = cluster.nodes(list(labels))
    for node in nodes:
        winners = fleet.winners(policies, labels[node.name])
        if winners == [policy]:
            found.append(_progress(node, policy.metadata, revision))
        elif policy in winners:
            tied = some(each.metadata.name for each in winners)
            found.append(Progress(node.name, "failed", f"policies {tied} tie; raise a priority"))
    namespaces = {node.status.lease_namespace for node in nodes}
    turns = {
        f"{lease.metadata.namespace}/{lease.metadata.name}": lease.spec.holder_identity
        for lease in cluster.turns()
        if lease.metadata.labels.get(fleet.TURN_LABEL) == name
        and lease.metadata.namespace in namespaces
    }
    return policy.metadata, found, turns


def _progress(node: FleetNode, policy: fleet.PolicyMetadata, revision: str) -> Progress:
    config, applied = node.status.config, node.status.condition("ConfigApplied")
    if not node.status.version or not node.heard:  # a daemon that starts writes both in a moment
        return Progress(node.name, "unknown", node.silent or "")
    if node.silent:
        return Progress(node.name, "failed", node.silent)
    if not config.follows_policies:
        return Progress(node.name, "failed", "its daemon does not run with --policy")
    if applied.reason == "NotSaved":
        return Progress(node.name, "failed", applied.message)
    if not trust.has_tried(config, node.heard, policy, revision):
        return Progress(node.name, "waiting", "it has yet to read the policy")
    if applied.reason in ("Refused", "MoveFailed"):
        return Progress(node.name, "failed", applied.message)
    in_force = (config.name, config.generation) == (policy.name, policy.generation)
    if applied.status == "True" and in_force:
        return Progress(node.name, "done", applied.message)
    state: Literal["moving", "waiting"] = "moving" if applied.reason == "Moving" else "waiting"
    return Progress(node.name, state, applied.message)
