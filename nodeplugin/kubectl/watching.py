"""`top` and `threads`, which show what nodes measure when they are asked."""

import argparse
import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from msgspec import ValidationError

from nodeplugin.apiserver.measuring import Order
from nodeplugin.cli import top_report, verify_report
from nodeplugin.cli.output import console, print_item, print_json
from nodeplugin.errors import OperationError
from nodeplugin.kubectl.asking import Answers, ask
from nodeplugin.kubectl.cluster import Cluster, FleetNode
from nodeplugin.kubectl.reports import NO_REPORTS, gaps, no_daemon_on
from nodeplugin.text import printable, quote, shorten, some


def top(args: argparse.Namespace) -> int:
    answers, unreported = ask_chosen(args, Order("top", args.interval))
    if args.json:
        nodes = [measured.as_json(name) for name, measured in answers.measured.items()]
        print_json({"nodes": nodes} | absent(answers, unreported))
    else:
        print_nodes(answers, lambda report: console().print(top_report.draw(report)))
    return finish(args, answers, unreported)


def threads(args: argparse.Namespace) -> int:
    cluster = Cluster(args)
    pod = cluster.pod()
    node = _node_of(cluster, pod)
    answers = ask(cluster, [node], Order("threads", args.interval, pod="/".join(pod)), args.timeout)
    measured = answers.measured.get(node.name)
    if not args.json:
        print_nodes(answers, _print_threads)
    elif measured:
        print_json(measured.as_json(node.name))
    return finish(args, answers, []) or int(not (measured and measured.report.get("ok")))


def _print_threads(report: dict[str, Any]) -> None:
    verify_report.print_containers(report, threads=True)
    verify_report.print_verdict(report)


def _node_of(cluster: Cluster, pod: tuple[str, str]) -> FleetNode:
    """Find the pod's node. The operator's role may not read pods, and then the reports tell."""
    if name := cluster.node_of_pod(*pod):
        return cluster.nodes([name])[0]
    nodes = cluster.nodes()
    found = [n for n in nodes if any((c.namespace, c.pod) == pod for c in n.status.containers)]
    if found:  # a dead node's report may still have an earlier pod of this name
        return min(found, key=lambda node: bool(node.silent))
    unsure = some((f"{name} ({why})" for name, why in gaps(nodes)), 3)
    raise OperationError(
        f"no node reports a pool for pod {quote('/'.join(pod))}"
        + (f", but it may be on {unsure}" if unsure else "")
        + ". If it has just started, try again; otherwise see kubectl nodeplugin explain"
    )


def ask_chosen(args: argparse.Namespace, order: Order) -> tuple[Answers, list[str]]:
    """Return the answers of the nodes that the command names, and the Nodes with no daemon."""
    nodes = (cluster := Cluster(args)).chosen()
    if not nodes:
        raise OperationError(NO_REPORTS)
    unreported = cluster.unreported(nodes)
    return ask(cluster, nodes, order, args.timeout), unreported


def absent(answers: Answers, unreported: list[str]) -> dict[str, object]:
    unanswered = [{"node": name, "reason": why} for name, why in answers.failed.items()]
    return {"unanswered": unanswered, "unreported": unreported}


@contextlib.contextmanager
def unreadable(answers: Answers, node: str) -> Iterator[None]:
    """Count the node as failed if its report, which may be another release's, cannot be read."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ValidationError) as error:
        del answers.measured[node]
        fix = "use the plugin of its daemon's release"
        answers.failed[node] = f"cannot read its report ({shorten(repr(error))}); {fix}"


def print_nodes(answers: Answers, print_report: Callable[[dict[str, Any]], None]) -> None:
    for name, (report, cut) in list(answers.measured.items()):
        print_item(f"Node {name}", "", "bold")
        with unreadable(answers, name):
            print_report(report)
        if lacks := ", ".join(f"{count} of its {key}" for key, count in cut.items()):
            print_item("Note: ", f"the report is too large, and leaves out {lacks}", "yellow")
        print()


def finish(args: argparse.Namespace, answers: Answers, unreported: list[str]) -> int:
    if unreported and not args.json:
        print_item("Note: ", no_daemon_on(unreported))
    for name, why in answers.failed.items():
        print(printable(f"nodeplugin: {name}: {why}"), file=sys.stderr)
    return 1 if answers.failed else 0
