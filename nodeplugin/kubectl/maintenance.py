"""`cordon`, `uncordon`, `drain` and `rebalance`, which patch a spec and wait for the effect."""

import argparse
import contextlib
import sys
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from msgspec import to_builtins

from nodeplugin.apiserver import fleet
from nodeplugin.cli.output import print_json
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.kubectl.cluster import Cluster, FleetNode
from nodeplugin.kubectl.reports import name_of
from nodeplugin.text import printable, quote, some

AT_ONCE = 8  # kubectl processes
TRIES = 3
_Outcome = tuple[bool, str]  # whether the order worked on a node, and the message to print


def order(args: argparse.Namespace) -> int:
    cluster, pool = Cluster(args), args.pool
    chosen = cluster.chosen()
    nodes = [node for node in chosen if pool in _known_pools(node)]
    if not nodes:
        known = some((name for node in chosen for name in _known_pools(node)), 16)
        raise BadInputError(f"no pool {quote(pool)} there, among {known or 'none'}")

    generations: dict[str, int] = {}

    def change(node: FleetNode) -> None:
        for tries_left in reversed(range(TRIES)):
            try:
                patched = cluster.patch(node.name, _patch(node.spec, args.command, pool))
                generations[node.name] = patched.metadata.generation
                return
            except OperationError:  # somebody else may have changed the lists
                was, [node] = node, cluster.nodes([node.name])
                if not tries_left or node.spec == was.spec:
                    raise

    def outcome(node: FleetNode) -> _Outcome | None:
        if node.silent:
            return False, f"{node.silent}; the order stands for when it is back"
        fresh = node.status.observed_generation >= generations[node.name]
        return _effect(node.status, args.command, pool) if fresh else None

    outcomes = _for_each(nodes, change)
    outcomes |= _wait(cluster, [node.name for node in nodes if node.name not in outcomes], outcome)
    skipped = [node.name for node in chosen if pool not in _known_pools(node)]
    if args.json:
        done = [
            {"name": n, "ok": ok, "message": text} for n, (ok, text) in sorted(outcomes.items())
        ]
        print_json({"pool": pool, "nodes": done, "skipped": skipped})
    elif skipped:
        print(f"No such pool on {some(skipped)}.")
    return _finish(args, outcomes)


def _known_pools(node: FleetNode) -> list[str]:
    """Return a node's pools, with any that left the config but still have containers or orders."""
    listed = [pool.name for pool in node.status.pools]
    return [*listed, *(c.pool for c in node.status.containers), *node.spec.cordon, *node.spec.drain]


def _patch(spec: fleet.SharedCpuNodeSpec, command: str, pool: str) -> list[object]:
    operations: list[object] = []
    for key, before in (("cordon", spec.cordon), ("drain", spec.drain)):
        after = [name for name in before if name != pool or command != "uncordon"]
        after += [pool] if key == command and pool not in before else []
        operations += [
            {"op": op, "path": f"/spec/{key}", "value": value}
            for op, value in (("test", before), ("replace", after))
        ]
    return operations


def _effect(status: fleet.SharedCpuNodeStatus, command: str, pool: str) -> _Outcome | None:
    if command == "cordon":
        return True, f"cordoned {pool}"
    if command == "uncordon":
        if any(each.name == pool and "node" in each.cordoned_by for each in status.pools):
            return False, f"{pool} stays cordoned on the node itself; run nodeplugin uncordon there"
        return True, f"uncordoned {pool}"
    stuck = (p.message for p in status.problems if p.kind == "drain_stuck")
    if message := next((each for each in stuck if f" pool {pool} of " in each), None):
        return False, message
    left = any(each.pool == pool or each.state == "moving" for each in status.containers)
    left = left or any(each.name == pool and each.containers for each in status.pools)
    return None if left else (True, f"drained {pool}")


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
            return (False, node.silent) if node.silent else None
        results[node.name], verb = result, "would move" if args.dry_run else "moved"
        lines = [f"{name_of(m)} {verb} from {m.from_pool} to {m.to_pool}" for m in result.moved]
        lines += [f"{name_of(m)} stays on {m.from_pool}: {m.reason}" for m in result.stuck]
        return not (result.stuck or result.error), result.error or "; ".join(
            lines
        ) or "nothing to move"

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
        print_json(report)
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
    for _ in cluster.looks() if names else ():
        nodes = cluster.nodes([name for name in names if name not in outcomes])
        outcomes |= {node.name: found for node in nodes if (found := outcome(node))}
        if len(outcomes) == len(names):
            break
    return dict.fromkeys(names, (False, "it was not done in time; see status")) | outcomes


def _finish(args: argparse.Namespace, outcomes: dict[str, _Outcome]) -> int:
    for name, (worked, text) in sorted(outcomes.items()):
        if not worked:
            print(printable(f"nodeplugin: {name}: {text}"), file=sys.stderr)
        elif not args.json:
            print(printable(f"{name}: {text}"), flush=True)
    return 0 if all(worked for worked, _ in outcomes.values()) else 1
