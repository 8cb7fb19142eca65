"""`nodeplugin doctor`."""

import argparse
import os
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from nodeplugin import remedies
from nodeplugin.cli import bundle, client, options
from nodeplugin.cli.doctor_report import as_json, print_report
from nodeplugin.cli.findings import has_errors
from nodeplugin.cli.output import print_item, print_json
from nodeplugin.config import Config, Pool
from nodeplugin.cpuset import CpuSet
from nodeplugin.discovery.kubelet import (
    Kubelet,
    find_kubelet,
    find_runtime_socket,
    given_kubelet,
    node_name,
    only_asked,
)
from nodeplugin.discovery.runtime import describe_runtime, listens, runtime_process
from nodeplugin.doctor.diagnose import diagnose
from nodeplugin.doctor.facts import DaemonFacts, NodeFacts
from nodeplugin.doctor.gather import survey
from nodeplugin.doctor.gather.live_kubelet import ask_configz
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.host import procfs
from nodeplugin.host.sysfs import read_machine
from nodeplugin.pools import Layout
from nodeplugin.text import quote
from nodeplugin.topology import Machine

Status = dict[str, Any]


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
    add("--cdi", action="store_true", help="also check for CDI, as --dra and --fail-closed need")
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
    status, daemon = _ask_daemon(args.run_dir)
    facts = _gather(args, machine, status, daemon)
    diagnosis = diagnose(facts)
    if args.bundle:
        bundle.write(args.bundle, machine, args.procfs, as_json(facts, diagnosis), status)
    if args.bundle == bundle.STANDARD_OUTPUT:
        pass  # it holds the report
    elif args.json:
        print_json(as_json(facts, diagnosis))
    else:
        print_report(facts, diagnosis)
        if args.bundle:
            print_item("", f"Wrote {args.bundle}. It names pods and programs, but holds no secret.")
    findings = diagnosis.findings
    return 1 if has_errors(findings) or (args.strict and findings) else 0


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{quote(text)} has an open quote; close it") from None


def _ask_daemon(run_dir: Path) -> tuple[Status | None, DaemonFacts]:
    try:
        status = client.call(run_dir, "status")
    except OperationError as error:
        has_run = os.path.exists(run_dir / "lock") and os.access(run_dir, os.W_OK)
        return None, DaemonFacts(silent=str(error), has_run=has_run)
    by_kind = {problem["kind"]: problem["message"] for problem in status["problems"]}
    told_apart = (status["reason"], by_kind.get("config"), by_kind.get("cdi"))
    return status, DaemonFacts(
        unready=status["reason"],
        problems=tuple(p["message"] for p in status["problems"] if p["message"] not in told_apart),
        has_budgets=any(container["budget"] for container in status["containers"]),
        config_fault=by_kind.get("config"),
        cdi_fault=by_kind.get("cdi"),
        missing_knobs=tuple(
            (k["name"], k["missing"]) for k in status.get("knobs", ()) if k["missing"]
        ),
    )


def _gather(
    args: argparse.Namespace, machine: Machine, status: Status | None, daemon: DaemonFacts
) -> NodeFacts:
    proc, kubelet, kubelet_fault = args.procfs, None, None
    if by_hand := bool(args.kubelet_config or args.kubelet_flags):
        kubelet = given_kubelet(args.kubelet_dir, args.kubelet_config, args.kubelet_flags)
    else:
        try:
            kubelet = find_kubelet(args.kubelet_dir, proc)
        except BadInputError as error:
            kubelet, kubelet_fault = only_asked(args.kubelet_dir, proc), str(error)
    layout, config_fault = _layout(args, machine, status, kubelet)
    accounted_for = by_hand or kubelet_fault or (kubelet and kubelet.runs)
    cri_socket = args.cri_socket or (kubelet.runtime_socket if kubelet else None)
    if by_hand and not cri_socket:  # the runtime is still that of the running kubelet
        cri_socket = find_runtime_socket(args.kubelet_dir, proc)
    may_ask = cri_socket and (args.cri_socket or os.access(cri_socket, os.W_OK))
    runtime = runtime_process(proc, cri_socket)
    served = None
    if args.kubeconfig:
        served = ask_configz(args.kubeconfig, args.node_name or node_name(kubelet))
        kubelet = kubelet or Kubelet(served, str(args.kubelet_dir))
    return NodeFacts(
        online=machine.online,
        layout=layout,
        config_fault=config_fault,
        kubelet=survey.kubelet_facts(kubelet, proc, machine.online, served) if kubelet else None,
        kubelet_fault=kubelet_fault,
        kubelet_stopped=not accounted_for and survey.sees_host(proc),
        runtime=describe_runtime(runtime, cri_socket),
        nri_socket=str(args.nri_socket),
        nri_listens=bool(status and status["runtime"]["connected"]) or listens(args.nri_socket),
        cgroups=survey.cgroup_facts(args.cgroup_root),
        systemd=procfs.init(proc).name == "systemd",
        kernel=survey.kernel_version(proc),
        host_processes=survey.host_processes(proc),
        interrupts=survey.movable_interrupts(proc),
        daemon=daemon,
        needs_cdi=args.cdi,
        low_latency=args.low_latency or args.no_balancing,
        no_balancing=args.no_balancing,
        command_line=survey.command_line(proc),
        cri_socket=str(cri_socket) if may_ask else None,
        runtime_affinity=survey.runtime_affinity(runtime, args.cgroup_root, machine.online),
    )


def _layout(
    args: argparse.Namespace, machine: Machine, status: Status | None, kubelet: Kubelet | None
) -> tuple[Layout | None, str | None]:
    """The pools that were named, else the daemon's, else those of the installed config."""
    source = replace(options.config_source(args), kubelet=kubelet)
    if args.config or args.shared_cpus is not None or args.mutual_cpus is not None:
        return source.load(), None
    if status:
        pools = tuple(Pool(p["name"], CpuSet.parse(p["configuredCpus"])) for p in status["pools"])
        config = Config(pools=pools, reserved_cpus=CpuSet.parse(status["reservedCpus"]))
        return Layout(machine, config, pools), None
    installed = procfs.init(args.procfs).file(remedies.CONFIG_PATH)
    try:
        return replace(source, path=installed).load() if os.path.exists(installed) else None, None
    except BadInputError as error:
        return None, str(error)
