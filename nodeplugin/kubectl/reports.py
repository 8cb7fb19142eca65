"""`status`, `doctor`, `pods` and `explain`, which show what the nodes have reported."""

import argparse
import time
from collections.abc import Iterator
from datetime import datetime

from msgspec import to_builtins

from nodeplugin.apiserver import fleet, trust
from nodeplugin.cli.output import console, print_item, print_json, table
from nodeplugin.errors import OperationError
from nodeplugin.kubectl.cluster import Cluster, FleetNode
from nodeplugin.text import plural, quote, some

NO_REPORTS = "no node reports; give the daemons --fleet, or set fleet.enabled"

_Container = fleet.ContainerStatus | fleet.Waiter | fleet.Move


def name_of(each: _Container) -> str:
    return f"{each.namespace}/{each.pod}/{each.container}"


def _why_unready(node: FleetNode) -> str | None:
    return node.silent or trust.why_unready(node.status)


def status(args: argparse.Namespace) -> int:
    nodes = (cluster := Cluster(args)).chosen()
    unreported = cluster.unreported(nodes)
    if args.json:
        reports = [_head(node) | to_builtins(node.status) for node in nodes]
        for report in reports:
            del report["measuring"]  # the answers to other people's commands
        print_json({"nodes": reports, "unreported": unreported})
        return 0
    if not nodes:
        raise OperationError(NO_REPORTS)
    out = console()
    out.print(
        table(
            ("Node", "State", "Version", "Config", "Pools", "Containers", "Heard"), map(_row, nodes)
        )
    )
    if len(nodes) == 1 and nodes[0].status.pools:
        out.print()
        headers = "Pool", "CPUs", "Containers", "Budget", "Cordoned by"
        out.print(table(headers, map(_pool_row, nodes[0].status.pools)))
    out.print()
    for node in nodes:
        for label, text in _troubles(node):
            print_item(f"{label}: ", f"{node.name}: {text}", "yellow")
    if unreported:
        print_item("Note: ", no_daemon_on(unreported))
    return 0


def no_daemon_on(names: list[str]) -> str:
    return f"no daemon reports for {some(names)}"


def _state(node: FleetNode) -> str:
    return node.doubt.state if node.doubt else "not ready" if _why_unready(node) else "ready"


def _head(node: FleetNode) -> dict[str, object]:
    head = {"name": node.name, "alive": not node.silent, "reason": _why_unready(node)}
    age = node.heard and round(time.time() - node.heard)
    return head | {"state": _state(node), "heardSecondsAgo": age}


def _ago(moment: float) -> str:
    return f"{trust.duration(time.time() - moment)} ago"


def _row(node: FleetNode) -> tuple[object, ...]:
    found, config = node.status, node.status.config
    source = f"{config.name}/{config.generation}" if config.source == "policy" else config.source
    if (applied := found.condition("ConfigApplied")).status == "False":
        source += f" ({applied.reason})"
    cordoned = sum(bool(pool.cordoned_by) for pool in found.pools)
    pools = str(sum(bool(pool.cpus) for pool in found.pools))
    pools += f" ({cordoned} cordoned)" if cordoned else ""
    away = sum(pool.borrowed in ("far", "reserved") for pool in found.pools)
    pools += f" ({away} away)" if away else ""
    head = node.name, _state(node), found.version or "-"
    return (
        *head,
        source or "-",
        pools,
        found.container_count,
        _ago(node.heard) if node.heard else "-",
    )


def _pool_row(pool: fleet.PoolStatus) -> tuple[object, ...]:
    fill = (
        f"{pool.containers} of {pool.max_containers}",
        f"{pool.budget_used} of {pool.budget_total}%",
    )
    cpus = f"{pool.cpus} ({pool.borrowed})" if pool.borrowed else pool.cpus
    return pool.name, cpus or "-", *fill, ", ".join(pool.cordoned_by) or "-"


def _troubles(node: FleetNode) -> Iterator[tuple[str, str]]:
    if why := _why_unready(node):
        yield "Not ready", why
    if not node.silent:
        yield from (("Problem", each.message) for each in trust.other_problems(node.status))
        yield from (("Waiting", f"{name_of(each)}: {each.reason}") for each in node.status.waiting)
        if cut := trust.left_out(node.status, "pools", "problems", "waiting"):
            yield "Note", cut


def doctor(args: argparse.Namespace) -> int:
    nodes = (cluster := Cluster(args)).chosen()
    if not nodes:
        raise OperationError(NO_REPORTS)
    found = [(node, each) for node in nodes for each in _findings(node)]
    errors, unreported = sum(f.severity == "error" for _, f in found), cluster.unreported(nodes)
    if args.json:
        findings = [{"node": node.name} | to_builtins(each) for node, each in found]
        print_json({"ok": not errors, "findings": findings, "unreported": unreported})
        return 1 if errors else 0
    for node, each in found:
        style = "red" if each.severity == "error" else "yellow"
        title = f"{each.code} on {node.name}{_age(node, each)}"
        print_item(f"{each.severity.upper()} ", title, f"bold {style}")
        print_item("  ", each.message)
        print_item("  Fix: ", each.fix)
        print()
    if unreported:
        print_item("Not checked: ", no_daemon_on(unreported))
    tally = f"{plural(errors, 'error')}, {plural(len(found) - errors, 'warning')}"
    print(f"{plural(len(nodes), 'node')}: {tally}.")
    return 1 if errors else 0


def _age(node: FleetNode, finding: fleet.FindingStatus) -> str:
    try:
        since = datetime.fromisoformat(finding.since or "")
    except ValueError:  # a problem has no date, and nor has a finding of an older daemon
        return ""
    return f", first seen {_ago(since.timestamp() - node.clock_ahead)}"


def _findings(node: FleetNode) -> Iterator[fleet.FindingStatus]:
    finding = fleet.FindingStatus
    if doubt := node.doubt:
        code = "report-stale" if doubt.state in ("stale", "unknown") else "daemon-down"
        yield finding(code, "error", doubt.message, doubt.fix)
        return
    yield from trust.findings(node.status)
    if (healthy := node.status.condition("Healthy")).status == "Unknown":
        yield finding("not-checked", "warning", healthy.message, "try again in a minute")
    if abs(node.clock_ahead) > fleet.HEARTBEAT_SECONDS:
        side = "ahead of" if node.clock_ahead > 0 else "behind"
        off = f"its clock is {trust.duration(abs(node.clock_ahead))} {side} the API server's"
        yield finding("clock-off", "warning", off, "synchronise the node's clock")
    if cut := trust.left_out(node.status, "problems", "findings"):
        yield finding("report-cut", "warning", cut, "run nodeplugin doctor on the node")


def pods(args: argparse.Namespace) -> int:
    nodes = Cluster(args).chosen()
    running = [(node, each) for node in nodes for each in node.status.containers]
    waiting = [(node, each) for node in nodes for each in node.status.waiting]
    if only := None if args.all_namespaces else args.namespace:
        running = [(node, each) for node, each in running if each.namespace == only]
        waiting = [(node, each) for node, each in waiting if each.namespace == only]
    unlisted = sum(node.status.container_count - len(node.status.containers) for node in nodes)
    unsure = gaps(nodes)
    if args.json:
        print_json(
            {
                "containers": [_on(*each) for each in running],
                "waiting": [_on(*each) for each in waiting],
                "unlisted": unlisted,
                "incomplete": [{"node": name, "reason": why} for name, why in unsure],
            }
        )
        return 0
    rows = [
        (name_of(c), n.name, c.exclusive, c.pool, c.shared, _if_current(n, c.state))
        for n, c in running
    ]
    rows += [(name_of(c), n.name, "-", "-", "-", _if_current(n, "waiting")) for n, c in waiting]
    if rows:
        headers = "Container", "Node", "Exclusive", "Pool", "Shared", "State"
        console().print(table(headers, sorted(rows)))
    else:
        where = f" in {quote(only)}" if only else ""
        verb = "is known to have a pool or to wait" if unsure else "has a pool or waits"
        print_item("", f"No container{where} {verb} for one.")
    for name, why in unsure:
        print_item("Note: ", f"{name} may have others: {why}", "yellow")
    return 0


def _if_current(node: FleetNode, state: str) -> str:
    return "unknown" if node.doubt else state


def gaps(nodes: list[FleetNode]) -> list[tuple[str, str]]:
    """Return the nodes whose lists of containers are old or cut, each with the cause."""
    found = ((n.name, n.silent or trust.left_out(n.status, "containers", "waiting")) for n in nodes)
    return [(name, why) for name, why in found if why]


def _on(node: FleetNode, each: _Container) -> dict[str, object]:
    return {"node": node.name, "alive": not node.silent, **to_builtins(each)}


def explain(args: argparse.Namespace) -> int:
    cluster = Cluster(args)
    pod = cluster.pod()
    prefix, report, lines = f"{'/'.join(pod)}/", dict[str, list[object]](), []
    for node in (nodes := cluster.nodes()):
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
    if not lines and (unsure := gaps(nodes)):
        raise OperationError(
            f"no report has pod {quote('/'.join(pod))}, but it may be on "
            f"{some((f'{name} ({why})' for name, why in unsure), 3)}. See kubectl describe pod"
        )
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
