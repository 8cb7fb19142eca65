"""`top` and `threads`, which show what nodes measure when they are asked."""

import argparse
import contextlib
import sys
from collections.abc import Iterator

from nodeplugin.apiserver.measuring import Order
from nodeplugin.cli import top_report, verify_report
from nodeplugin.cli.output import console, print_item, print_json
from nodeplugin.errors import OperationError
from nodeplugin.kubectl.asking import Answers, Measured, ask
from nodeplugin.kubectl.cluster import Cluster, FleetNode
from nodeplugin.kubectl.reports import NO_REPORTS, gaps, no_daemon_on
from nodeplugin.text import printable, quote, shorten, some


def top(args: argparse.Namespace) -> int:
    answers, unreported = ask_chosen(args, Order("top", args.interval))
    if args.json:
        nodes = [each.report | {"name": n, "cut": each.cut} for n, each in answers.measured.items()]
        print_json({"nodes": nodes} | absent(answers, unreported))
    for name, measured in () if args.json else answers.measured.items():
        print_item(f"Node {name}", "", "bold")
        with reading(name):
            console().print(top_report.draw(measured.report))
        print_cut(measured)
        print()
    return finish(args, answers, unreported)


def threads(args: argparse.Namespace) -> int:
    cluster = Cluster(args)
    pod = cluster.pod()
    node = _node_of(cluster, pod)
    answers = ask(cluster, [node], Order("threads", args.interval, pod="/".join(pod)), args.timeout)
    if not (measured := answers.measured.get(node.name)):
        return finish(args, answers, [])
    if args.json:
        print_json(measured.report | {"node": node.name, "cut": measured.cut})
    else:
        print_item(f"Node {node.name}", "", "bold")
        with reading(node.name):
            verify_report.print_containers(measured.report, threads=True)
            verify_report.print_verdict(measured.report)
        print_cut(measured)
    return 0 if measured.report.get("ok") is True else 1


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
def reading(node: str) -> Iterator[None]:
    """Turn the faults of reading a report of another release into a message."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise OperationError(
            f"cannot read the report of {node} ({shorten(repr(error))}); use -o json, or the "
            "plugin of its daemon's release"
        ) from None


def print_cut(measured: Measured) -> None:
    if lacks := ", ".join(f"{count} of its {key}" for key, count in measured.cut.items()):
        print_item("Note: ", f"the report is too large, and leaves out {lacks}", "yellow")


def finish(args: argparse.Namespace, answers: Answers, unreported: list[str]) -> int:
    if unreported and not args.json:
        print_item("Note: ", no_daemon_on(unreported))
    for name, why in answers.failed.items():
        print(printable(f"nodeplugin: {name}: {why}"), file=sys.stderr)
    return 1 if answers.failed else 0
