"""`cordon`, `uncordon`, `drain` and `rebalance`, which patch a spec and wait for the effect."""

import argparse
import contextlib
import random
import sys
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from msgspec import to_builtins

from nodeplugin.apiserver import fleet, trust
from nodeplugin.cli.output import print_json
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.kubectl.cluster import AT_ONCE, Cluster, FleetNode
from nodeplugin.kubectl.reports import name_of
from nodeplugin.text import plural, printable, quote, some

SPREAD_SECONDS = 0.2  # so that commands that have clashed do not try again together
_Outcome = tuple[bool, str]  # whether the order worked on a node, and the message to print


def order(args: argparse.Namespace) -> int:
    cluster, pool = Cluster(args), args.pool
    chosen = cluster.chosen()
    nodes = [node for node in chosen if pool in _known_pools(node)]
    # A report that is out of date does not show that its node lacks the pool.
    unsure = {
        node.name: (False, f"cannot tell whether it has the pool: {node.silent}")
        for node in chosen
        if node.doubt and node.doubt != trust.MISSING and pool not in _known_pools(node)
    }
    if not nodes and not unsure:
        known = some((name for node in chosen for name in _known_pools(node)), 16)
        raise BadInputError(f"no pool {quote(pool)} there, among {known or 'none'}")

    generations, deadline = dict[str, int](), cluster.deadline()

    def change(node: FleetNode) -> None:
        while True:
            try:
                patched = cluster.patch(node.name, _patch(node, args.command, pool))
                generations[node.name] = patched.metadata.generation
                return
            except OperationError:  # somebody else may have changed the lists
                time.sleep(random.uniform(0, SPREAD_SECONDS))
                was, [node] = node, cluster.nodes([node.name])
                if node.spec == was.spec or time.monotonic() > deadline:
                    raise

    def outcome(node: FleetNode) -> _Outcome | None:
        if node.silent:
            return False, f"{node.silent}; the order stands for when it is back"
        if not _stands(node.spec, args.command, pool):
            return False, "somebody else has changed the order since"
        fresh = node.status.observed_generation >= generations[node.name]
        return _effect(node.status, args.command, pool) if fresh else None

    outcomes = _for_each(nodes, change) | unsure
    outcomes |= _wait(cluster, [node.name for node in nodes if node.name not in outcomes], outcome)
    skipped = [node.name for node in chosen if node.name not in outcomes]
    if args.json:
        done = [
            {"name": n, "ok": ok, "message": text} for n, (ok, text) in sorted(outcomes.items())
        ]
        print_json({"pool": pool, "nodes": done, "skipped": skipped})
    elif skipped:
        print(f"No such pool, or no daemon, on {some(skipped)}.")
    return _finish(args, outcomes)


def _known_pools(node: FleetNode) -> list[str]:
    """Return a node's pools, with any that left the config but still have containers or orders."""
    listed = [pool.name for pool in node.status.pools]
    return [*listed, *(c.pool for c in node.status.containers), *node.spec.cordon, *node.spec.drain]


def _patch(node: FleetNode, command: str, pool: str) -> list[object]:
    """Return a JSON patch that touches this pool alone, so that orders for others can come too."""
    operations: list[object] = [{"op": "test", "path": "/metadata/name", "value": node.name}]
    for key, pools in (("cordon", node.spec.cordon), ("drain", node.spec.drain)):
        if pool in pools:
            path = f"/spec/{key}/{pools.index(pool)}"
            operations.append({"op": "test", "path": path, "value": pool})
            operations += [{"op": "remove", "path": path}] * (command == "uncordon")
        elif key == command:
            operations.append({"op": "add", "path": f"/spec/{key}/-", "value": pool})
    return operations


def _stands(spec: fleet.SharedCpuNodeSpec, command: str, pool: str) -> bool:
    if command == "uncordon":
        return pool not in (*spec.cordon, *spec.drain)
    return pool in (spec.cordon if command == "cordon" else spec.drain)


def _effect(status: fleet.SharedCpuNodeStatus, command: str, pool: str) -> _Outcome | None:
    listed = next((each for each in status.pools if each.name == pool), None)
    # A generation comes again after a restore of etcd, so the pool itself must show the order.
    if listed and ("api" in listed.cordoned_by) == (command == "uncordon"):
        return None
    if command == "cordon":
        return True, f"cordoned {pool}"
    if command == "uncordon":
        if listed and "node" in listed.cordoned_by:
            return False, f"{pool} stays cordoned on the node itself; run nodeplugin uncordon there"
        return True, f"uncordoned {pool}"
    stuck = (p.message for p in status.problems if p.kind == "drain_stuck")
    if message := next((each for each in stuck if f" pool {pool} of " in each), None):
        return False, message
    left = any(each.pool == pool or each.state == "moving" for each in status.containers)
    if left or (listed and listed.containers):
        return None
    if not listed and (cut := trust.left_out(status, "containers")):
        return False, f"cannot tell whether {pool} is empty: {cut}"
    return True, f"drained {pool}"


def rebalance(args: argparse.Namespace) -> int:
    cluster = Cluster(args)
    nodes, pod = cluster.chosen(), cluster.pod() if args.pod else ("", "")
    if args.pod:
        nodes = [n for n in nodes if any((c.namespace, c.pod) == pod for c in n.status.containers)]
        if not nodes:
            raise BadInputError(f"pod {quote('/'.join(pod))} has no pool there; see pods")
    given = fleet.RebalanceOrder(str(uuid.uuid4()), *pod, args.dry_run)
    results: dict[str, fleet.Rebalanced] = {}

    def outcome(node: FleetNode) -> _Outcome | None:
        if (result := node.status.rebalance).id != given.id:
            if node.spec.rebalance != given and not node.silent:
                return False, "another rebalance has taken this one's place; try again"
            return (False, node.silent) if node.silent else None
        results[node.name], verb = result, "would move" if args.dry_run else "moved"
        lines = [f"{name_of(m)} {verb} from {m.from_pool} to {m.to_pool}" for m in result.moved]
        lines += [f"{name_of(m)} stays on {m.from_pool}: {m.reason}" for m in result.stuck]
        lines += [f"and {plural(result.unlisted, 'more container')}"] * bool(result.unlisted)
        told = result.error or "; ".join(lines) or "nothing to move"
        return not (result.stuck or result.error), told

    def withdraw(node: FleetNode) -> None:
        """Remove the order, or a daemon that comes back next week would carry it out."""
        own = {"op": "test", "path": "/spec/rebalance/id", "value": given.id}
        with contextlib.suppress(OperationError):
            cluster.patch(node.name, [own, {"op": "remove", "path": "/spec/rebalance"}])

    living = [node for node in nodes if not node.silent]
    outcomes = {node.name: (False, node.silent) for node in nodes if node.silent}
    try:
        outcomes |= _for_each(
            living, lambda n: cluster.patch(n.name, {"spec": {"rebalance": given}})
        )
        outcomes |= _wait(cluster, [n.name for n in living if n.name not in outcomes], outcome)
    finally:
        _for_each(living, withdraw)
    if args.json:
        report: dict[str, object] = {"dryRun": args.dry_run}
        for key in ("moved", "stuck"):
            moves = ((n, m) for n, result in sorted(results.items()) for m in getattr(result, key))
            report[key] = [{"node": name} | to_builtins(move) for name, move in moves]
        print_json(report | {"unlisted": sum(each.unlisted for each in results.values())})
    return _finish(args, outcomes)


def _for_each(nodes: list[FleetNode], work: Callable[[FleetNode], object]) -> dict[str, _Outcome]:
    """Run `work` for the nodes in parallel, and return an outcome for each node where it failed."""

    def attempt(node: FleetNode) -> str | None:
        try:
            work(node)
        except OperationError as error:
            return str(error)
        return None

    with ThreadPoolExecutor(AT_ONCE) as threads:
        faults = zip(nodes, threads.map(attempt, nodes), strict=True)
        return {node.name: (False, fault) for node, fault in faults if fault}


def _wait(
    cluster: Cluster, names: list[str], outcome: Callable[[FleetNode], _Outcome | None]
) -> dict[str, _Outcome]:
    outcomes: dict[str, _Outcome] = {}
    nodes: list[FleetNode] = []
    for _ in cluster.looks() if names else ():
        nodes = cluster.nodes([name for name in names if name not in outcomes])
        outcomes |= {node.name: found for node in nodes if (found := outcome(node))}
        if len(outcomes) == len(names):
            break
    return {node.name: (False, _why_late(node)) for node in nodes} | outcomes


def _why_late(node: FleetNode) -> str:
    cause = trust.why_unready(node.status) or next((p.message for p in node.status.problems), None)
    return "it was not done in time; " + (f"the node reports: {cause}" if cause else "see status")


def _finish(args: argparse.Namespace, outcomes: dict[str, _Outcome]) -> int:
    for name, (worked, text) in sorted(outcomes.items()):
        if not worked:
            print(printable(f"nodeplugin: {name}: {text}"), file=sys.stderr)
        elif not args.json:
            print(printable(f"{name}: {text}"), flush=True)
    return 0 if all(worked for worked, _ in outcomes.values()) else 1
