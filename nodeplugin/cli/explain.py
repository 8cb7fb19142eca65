"""`nodeplugin explain` says why a pod got its pool, or why it was refused."""

import argparse

from nodeplugin.cli import client, options
from nodeplugin.cli.forecast import explain_file, print_decision
from nodeplugin.cli.output import print_item, print_json
from nodeplugin.errors import OperationError
from nodeplugin.status import ExplainReport
from nodeplugin.text import quote


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("pod", nargs="?", metavar="NAMESPACE/POD", help="a pod on this node")
    what.add_argument(
        "-f", "--file", metavar="FILE", help="a manifest that is yet to be applied, or - for stdin"
    )
    options.add_pod_level_resources(parser)
    options.add_paths(parser, "--run-dir", "--sysfs")
    options.add_json(parser)


def main(args: argparse.Namespace) -> int:
    return _explain_pod(args) if args.file is None else explain_file(args)


def _explain_pod(args: argparse.Namespace) -> int:
    namespace, pod = options.split_pod(args.pod)
    answer = client.call(args.run_dir, "explain", namespace=namespace, pod=pod)
    report = client.decode(answer, ExplainReport)
    if not (report.containers or report.waiting or report.problems):
        why = (
            f"the daemon is not ready: {report.reason}"
            if report.reason
            else "it may be Pending, on another node, or not ask for shared CPUs"
        )
        raise OperationError(
            f"no grant or refusal for pod {quote(f'{namespace}/{pod}')}; {why}. "
            "See kubectl describe pod"
        )
    if args.json:
        print_json(answer)
        return 0
    for entry in report.containers:
        has = f"pool {entry.pool} ({entry.shared}) beside CPUs {entry.exclusive}"
        print_decision(f"{entry.name} has {has}", entry, entry.pool)
    for refusal in report.waiting:
        waited = f"has been refused for {refusal.waited_seconds:.0f} s"
        print_decision(f"{refusal.name} {waited}", refusal, None)
    for problem in report.problems:
        print_item("Problem: ", problem.message, "yellow")
    return 0
