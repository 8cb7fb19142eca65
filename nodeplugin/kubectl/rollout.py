"""`rollout`, which follows a policy until each of its nodes has it, or one of them fails."""

import argparse
import sys
from collections import Counter
from typing import Literal, NamedTuple

from nodeplugin.apiserver import fleet
from nodeplugin.apiserver.objects import Metadata
from nodeplugin.cli.output import print_json
from nodeplugin.errors import BadInputError
from nodeplugin.kubectl.cluster import Cluster, FleetNode
from nodeplugin.text import plural, printable, quote, some


class Progress(NamedTuple):
    name: str
    state: Literal["done", "moving", "waiting", "failed"]
    message: str = ""


def follow(args: argparse.Namespace) -> int:
    cluster, last_line = Cluster(args), ""
    for _ in cluster.looks():
        policy, nodes = _look(cluster, args.policy)
        states = Counter(node.state for node in nodes)
        rest = "".join(f", {states[s]} {s}" for s in ("moving", "waiting", "failed") if states[s])
        done = f"{states['done']} of {plural(len(nodes), 'node')} done"
        line = f"generation {policy.generation}: {done}{rest}"
        if line != last_line:
            print(last_line := line, file=sys.stderr if args.json else sys.stdout, flush=True)
        if states["failed"] or states["done"] == len(nodes):
            break
    faults = [f"{node.name}: {node.message}" for node in nodes if node.state == "failed"]
    if not nodes:
        faults.append(
            "it is in force on no node with a daemon; check its nodeSelector and priority"
        )
    elif not faults and states["done"] < len(nodes):
        faults.append(f"{some(n.name for n in nodes if n.state != 'done')} did not finish in time")
    if args.json:
        head = {"policy": policy.name, "generation": policy.generation, "ok": not faults}
        print_json(head | {"nodes": [node._asdict() for node in nodes]})
    for fault in faults:
        print(printable(f"nodeplugin: {fault}"), file=sys.stderr)
    return 1 if faults else 0


def _look(cluster: Cluster, name: str) -> tuple[Metadata, list[Progress]]:
    policies = cluster.policies()
    by_name = {each.metadata.name: each for each in policies}
    if not (policy := by_name.get(name)):
        raise BadInputError(f"no policy {quote(name)} among {some(by_name, 16) or 'none'}")
    labels, found = cluster.labels(), []
    for node in cluster.nodes():
        winners = fleet.winners(policies, labels[node.name]) if node.name in labels else []
        if winners == [policy]:
            found.append(_progress(node, policy.metadata))
        elif policy in winners:
            tied = some(each.metadata.name for each in winners)
            found.append(Progress(node.name, "failed", f"policies {tied} tie; raise a priority"))
    return policy.metadata, found


def _progress(node: FleetNode, policy: Metadata) -> Progress:
    config, applied = node.status.config, node.status.condition("ConfigApplied")
    if not node.status.version:
        return Progress(node.name, "waiting", "its daemon is starting")
    if node.silent:
        return Progress(node.name, "failed", node.silent)
    if not config.follows_policies:
        return Progress(node.name, "failed", "its daemon does not run with --policy")
    if applied.reason == "NotSaved":
        return Progress(node.name, "failed", applied.message)
    if config.offered != f"{policy.name}/{policy.generation}":
        return Progress(node.name, "waiting", "it has yet to read the policy")
    if applied.reason in ("Refused", "MoveFailed"):
        return Progress(node.name, "failed", applied.message)
    if applied.status == "True" and (config.name, config.generation) == (
        policy.name,
        policy.generation,
    ):
        return Progress(node.name, "done", applied.message)
    return Progress(
        node.name, "moving" if applied.reason == "Moving" else "waiting", applied.message
    )
