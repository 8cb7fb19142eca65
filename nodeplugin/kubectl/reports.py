"""`status`, `doctor`, `pods` and `explain`, which show what the nodes have reported."""

import argparse
from collections.abc import Iterator

from msgspec import to_builtins

from nodeplugin.apiserver import fleet
from nodeplugin.cli.output import console, print_item, print_json, table
from nodeplugin.errors import OperationError
from nodeplugin.kubectl.cluster import Cluster, FleetNode
from nodeplugin.text import plural, quote

_NO_REPORTS = "no node reports; give the daemons --fleet, or set fleet.enabled"

_Container = fleet.ContainerStatus | fleet.Waiter | fleet.Move


def name_of(each: _Container) -> str:
    return f"{each.namespace}/{each.pod}/{each.container}"


def _why_unready(node: FleetNode) -> str | None:
    ready = node.status.condition("Ready")
    return node.silent or (None if ready.status == "True" else ready.message or "it is starting")


def status(args: argparse.Namespace) -> int:
    nodes = Cluster(args).chosen()
    if args.json:
        print_json({"nodes": [_head(node) | to_builtins(node.status) for node in nodes]})
        return 0
    if not nodes:
        raise OperationError(_NO_REPORTS)
    out = console()
    out.print(
        table(("Node", "State", "Version", "Config", "Pools", "Containers"), map(_row, nodes))
    )
    if len(nodes) == 1 and nodes[0].status.pools:
        out.print()
        headers = "Pool", "CPUs", "Containers", "Budget", "Cordoned by"
        out.print(table(headers, map(_pool_row, nodes[0].status.pools)))
    out.print()
    for node in nodes:
        for label, text in _troubles(node):
            print_item(f"{label}: ", f"{node.name}: {text}", "yellow")
    return 0


def _head(node: FleetNode) -> dict[str, object]:
    return {"name": node.name, "alive": not node.silent, "reason": _why_unready(node)}


def _row(node: FleetNode) -> tuple[object, ...]:
    found, config = node.status, node.status.config
    state = "dead" if node.silent else "not ready" if _why_unready(node) else "ready"
    source = f"{config.name}/{config.generation}" if config.source == "policy" else config.source
    if (applied := found.condition("ConfigApplied")).status == "False":
        source += f" ({applied.reason})"
    cordoned = sum(bool(pool.cordoned_by) for pool in found.pools)
    pools = f"{sum(bool(pool.cpus) for pool in found.pools)}" + f" ({cordoned} cordoned)" * bool(
        cordoned
    )
    return node.name, state, found.version or "-", source or "-", pools, found.container_count


def _pool_row(pool: fleet.PoolStatus) -> tuple[object, ...]:
    fill = (
        f"{pool.containers} of {pool.max_containers}",
        f"{pool.budget_used} of {pool.budget_total}%",
    )
    return pool.name, pool.cpus or "-", *fill, ", ".join(pool.cordoned_by) or "-"


def _troubles(node: FleetNode) -> Iterator[tuple[str, str]]:
    if why := _why_unready(node):
        yield "Not ready", why
    if not node.silent:
        yield from (("Waiting", f"{name_of(each)}: {each.reason}") for each in node.status.waiting)
        yield from (("Problem", p.message) for p in node.status.problems if p.message != why)


def doctor(args: argparse.Namespace) -> int:
    nodes = Cluster(args).chosen()
    if not nodes:
        raise OperationError(_NO_REPORTS)
    found = [(node.name, each) for node in nodes for each in _findings(node)]
    errors = sum(each.severity == "error" for _, each in found)
    if args.json:
        print_json({"ok": not errors, "findings": [{"node": n} | to_builtins(f) for n, f in found]})
        return 1 if errors else 0
    for name, each in found:
        style = "red" if each.severity == "error" else "yellow"
        print_item(f"{each.severity.upper()} ", f"{each.code} on {name}", f"bold {style}")
        print_item("  ", each.message)
        print_item("  Fix: ", each.fix)
        console().print()
    tally = f"{plural(errors, 'error')}, {plural(len(found) - errors, 'warning')}"
    console().print(f"{plural(len(nodes), 'node')}: {tally}.")
    return 1 if errors else 0


def _findings(node: FleetNode) -> Iterator[fleet.FindingStatus]:
    found, finding = node.status, fleet.FindingStatus
    if node.silent:
        yield finding("daemon-down", "error", node.silent, "read its log")
        return
    if why := _why_unready(node):
        yield finding("daemon-unready", "error", why, "do as the message says")
    if (healthy := found.condition("Healthy")).status == "Unknown":
        yield finding("not-checked", "warning", healthy.message, "try again in a minute")
    yield from found.findings
    for problem in (each for each in found.problems if each.message != why):
        code, severity = (
            ("config-invalid", "error")
            if problem.kind == "config"
            else ("daemon-problem", "warning")
        )
        yield finding(code, severity, problem.message, "do as the message says")


def pods(args: argparse.Namespace) -> int:
    nodes = Cluster(args).chosen()
    running = [(node, each) for node in nodes for each in node.status.containers]
    waiting = [(node, each) for node in nodes for each in node.status.waiting]
    if only := None if args.all_namespaces else args.namespace:
        running = [(node, each) for node, each in running if each.namespace == only]
        waiting = [(node, each) for node, each in waiting if each.namespace == only]
    unlisted = sum(node.status.container_count - len(node.status.containers) for node in nodes)
    if args.json:
        print_json(
            {
                "containers": [_on(*each) for each in running],
                "waiting": [_on(*each) for each in waiting],
                "unlisted": unlisted,
            }
        )
        return 0
    rows = [(name_of(c), n.name, c.exclusive, c.pool, c.shared, c.state) for n, c in running]
    rows += [(name_of(each), node.name, "-", "-", "-", "waiting") for node, each in waiting]
    if rows:
        headers = "Container", "Node", "Exclusive", "Pool", "Shared", "State"
        console().print(table(headers, sorted(rows)))
    else:
        where = f" in {quote(only)}" if only else ""
        print_item("", f"No container{where} has a pool or waits for one.")
    if unlisted:
        print_item("Note: ", f"and {unlisted} more, as a node lists only its first 1,000")
    for node in (each for each in nodes if each.silent):
        print_item("Note: ", f"{node.name} may have others: {node.silent}", "yellow")
    return 0


def _on(node: FleetNode, each: _Container) -> dict[str, object]:
    return {"node": node.name, "alive": not node.silent, **to_builtins(each)}


def explain(args: argparse.Namespace) -> int:
    cluster = Cluster(args)
    pod = cluster.pod()
    prefix, report, lines = f"{'/'.join(pod)}/", dict[str, list[object]](), []
    for node in cluster.nodes():
        found = node.status
        running = [each for each in found.containers if (each.namespace, each.pod) == pod]
        waiting = [each for each in found.waiting if (each.namespace, each.pod) == pod]
        problems = [each for each in found.problems if each.message.startswith(prefix)]
        report.setdefault("containers", []).extend(_on(node, each) for each in running)
        report.setdefault("waiting", []).extend(_on(node, each) for each in waiting)
        report.setdefault("problems", []).extend(map(to_builtins, problems))
        for c in running:
            has = f"pool {c.pool} ({c.shared}) beside CPUs {c.exclusive}"
            lines.append(f"{name_of(c)} on {node.name} has {has}: {c.reason}")
        lines += [f"{name_of(each)} on {node.name} is refused: {each.reason}" for each in waiting]
        lines += [f"Problem: {each.message}" for each in problems]
        if node.silent and (running or waiting):
            lines.append(f"That may be out of date: {node.silent}.")
    if not lines:
        raise OperationError(
            f"no node reports a grant or a refusal for pod {quote('/'.join(pod))}; it may be "
            "Pending, or not ask for shared CPUs. See kubectl describe pod"
        )
    if args.json:
        print_json(report)
    for line in () if args.json else lines:
        print_item("", line)
    return 0
