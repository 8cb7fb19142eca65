"""`nodeplugin doctor` checks that the node is set up right, and says how to fix what is not."""

import argparse
import os
import shlex
from pathlib import Path

from nodeplugin.cli import bundle, client, options
from nodeplugin.cli.doctor_report import as_json, print_report
from nodeplugin.cli.findings import has_errors
from nodeplugin.cli.output import print_item, print_json
from nodeplugin.doctor.diagnose import diagnose
from nodeplugin.doctor.facts import DaemonFacts
from nodeplugin.doctor.gather import survey
from nodeplugin.errors import OperationError
from nodeplugin.host.sysfs import read_machine
from nodeplugin.status import StatusReport
from nodeplugin.text import quote


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser, required=False)
    add = parser.add_argument
    add(
        "--kubelet-config",
        type=options.path,
        action="append",
        default=[],
        metavar="PATH",
        help="a file or drop-in directory, in place of the running kubelet's; repeatable",
    )
    add(
        "--kubelet-flags",
        type=_words,
        default=[],
        metavar="FLAGS",
        help="likewise, as in --kubelet-flags='--reserved-cpus=0-3'",
    )
    add("--kubeconfig", type=options.path, metavar="FILE", help="an administrator's, for /configz")
    add("--node-name", type=options.node_name, metavar="NAME", help="this node's (its host name)")
    add("--cri-socket", type=options.path, metavar="PATH", help="the runtime's (the kubelet's own)")
    add("--cdi", action="store_true", help="also check for CDI, which claims need")
    options.add_low_latency(parser, "also check")
    add("--strict", action="store_true", help="exit with 1 on a warning too")
    add(
        "--bundle",
        type=lambda text: bundle.STANDARD_OUTPUT if text == "-" else options.path(text),
        nargs="?",
        const=bundle.default_name(),
        metavar="FILE",
        help="also write one file for a bug report (nodeplugin-bundle-TIME.json); - prints it",
    )
    options.add_paths(parser, "--cgroup-root", "--nri-socket", "--run-dir", "--procfs")
    options.add_json(parser)


def main(args: argparse.Namespace) -> int:
    machine = read_machine(args.sysfs)
    answer, status, daemon = _ask_daemon(args.run_dir)
    facts = survey.gather(_scope(args), machine, status, daemon)
    diagnosis = diagnose(facts)
    if args.bundle:
        bundle.write(args.bundle, machine, args.procfs, as_json(facts, diagnosis), answer)
    if args.bundle == bundle.STANDARD_OUTPUT:
        pass  # the bundle that was printed holds the report
    elif args.json:
        print_json(as_json(facts, diagnosis))
    else:
        print_report(facts, diagnosis)
        if args.bundle:
            print_item("", f"Wrote {args.bundle}. It names pods and programs, but holds no secret.")
    findings = diagnosis.findings
    return 1 if has_errors(findings) or (args.strict and findings) else 0


def _scope(args: argparse.Namespace) -> survey.Scope:
    return survey.Scope(
        source=options.config_source(args),
        pools_are_given=(args.config, args.shared_cpus, args.mutual_cpus) != (None,) * 3,
        kubelet_config=args.kubelet_config,
        kubelet_flags=args.kubelet_flags,
        kubeconfig=args.kubeconfig,
        node_name=args.node_name,
        cri_socket=args.cri_socket,
        nri_socket=args.nri_socket,
        cgroup_root=args.cgroup_root,
        procfs=args.procfs,
        needs_cdi=args.cdi,
        low_latency=args.low_latency or args.no_balancing,
        no_balancing=args.no_balancing,
    )


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{quote(text)} has an open quote; close it") from None


def _ask_daemon(run_dir: Path) -> tuple[object, StatusReport | None, DaemonFacts]:
    """Return the daemon's status as it came, the same decoded, and the facts that follow."""
    try:
        answer = client.call(run_dir, "status")
        status = client.decode(answer, StatusReport)
    except OperationError as error:
        has_run = os.path.exists(run_dir / "lock") and os.access(run_dir, os.W_OK)
        return None, None, DaemonFacts(silent=str(error), has_run=has_run)
    by_kind = {problem.kind: problem.message for problem in status.problems}
    told_apart = (status.reason, by_kind.get("config"), by_kind.get("cdi"))
    daemon = DaemonFacts(
        unready=status.reason,
        problems=tuple(p.message for p in status.problems if p.message not in told_apart),
        has_budgets=any(container.budget for container in status.containers),
        config_fault=by_kind.get("config"),
        cdi_fault=by_kind.get("cdi"),
        way=status.way,
        missing_knobs=tuple(knob for knob in status.knobs if knob.missing),
    )
    return answer, status, daemon
