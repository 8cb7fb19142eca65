"""`nodeplugin plan`."""

import argparse
import os
import re
import textwrap
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path

from nodeplugin.cli import options
from nodeplugin.cli.cpu_map import cpu_map
from nodeplugin.cli.output import console, print_command, print_item, print_json, table
from nodeplugin.config.kubelet import Version
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.host.kubelet_config import find_kubelet
from nodeplugin.host.power import read_policy
from nodeplugin.host.sysfs import read_efficient_cpus, read_machine
from nodeplugin.host.versions import installed_version, parse_version, running_version
from nodeplugin.phrases import plural
from nodeplugin.planning import files, low_latency
from nodeplugin.planning.cores import SPLITS, Plan, Split, Wanted, propose
from nodeplugin.planning.steps import Step, Target, notes, steps
from nodeplugin.text import quote


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--system-cores",
        type=_count,
        default=1,
        metavar="N",
        help="cores for host daemons and interrupts, on the whole node (1)",
    )
    parser.add_argument(
        "--shared-cores-per",
        type=_pool_size,
        default="numa=1",
        metavar="LEVEL=N",
        help=f"a pool of N cores for each of {', '.join(SPLITS)} (numa=1)",
    )
    parser.add_argument("--pods", type=_count, metavar="N", help="count the cores that N pods save")
    parser.add_argument(
        "--kubelet-version",
        type=_version,
        metavar="VERSION",
        help="such as 1.32 (asked of this machine's kubelet, unless --sysfs is given)",
    )
    parser.add_argument("--dra", action="store_true", help="also prepare the node for DRA claims")
    options.add_low_latency(parser, "also write")
    parser.add_argument("--out", type=options.path, metavar="DIR", help="write the files there")
    parser.add_argument("--force", action="store_true", help="replace files that differ")
    options.add_paths(parser, "--sysfs", "--kubelet-dir")
    options.add_json(parser)


def main(args: argparse.Namespace) -> int:
    machine = read_machine(args.sysfs)
    efficient = read_efficient_cpus(args.sysfs, machine)
    plan = propose(machine, efficient, Wanted(args.system_cores, *args.shared_cores_per))
    saved = plan.cores_saved(args.pods) if args.pods else None
    quiet = args.low_latency or args.no_balancing
    target = replace(_target(args), dra=args.dra, low_latency=quiet, no_balancing=args.no_balancing)
    todo, remarks = steps(plan, target), notes(plan, target)
    arguments = low_latency.arguments(plan, args.no_balancing) if quiet else None
    written = []
    if args.out:
        policy = read_policy(args.sysfs, plan.exclusive.first)
        allowed = low_latency.allowed(bool(policy and low_latency.GOVERNOR in policy.governors))
        texts = files.render_files(plan, target.version, args.dra, allowed if quiet else None)
        texts |= low_latency.render_files(plan, args.no_balancing) if quiet else {}
        written = _write(args.out, texts | {files.STEPS: _steps_text(todo, remarks)}, args.force)
    if args.json:
        print_json(
            {
                "pools": [{"name": pool.name, "cpus": str(pool.cpus)} for pool in plan.pools],
                "systemCpus": str(plan.system),
                "reservedSystemCPUs": str(plan.reserved),
                "exclusiveCpus": str(plan.exclusive),
                "efficiencyCpus": str(efficient),
                "kernelArguments": arguments,
                "pods": args.pods,
                "coresSaved": saved,
                "notes": remarks,
                "steps": [asdict(step) for step in todo],
                "files": [str(path) for path in written],
            }
        )
        return 0
    _print_layout(plan)
    out = console()
    if efficient:
        out.print(f"Efficiency cores, taken first: CPUs {efficient}")
    if arguments:
        print_item("Kernel arguments: ", arguments)
    out.print(_saving(plan, args.pods))
    for remark in remarks:
        print_item("Note: ", remark)
    if not written:
        out.print("\nAdd --out DIR to write the files, and the steps that apply them.")
        return 0
    out.print()
    print_item("", f"Wrote {', '.join(path.name for path in written)}. As root in {args.out}:")
    for number, step in enumerate(todo, 1):
        print_item(f"{number}. ", step.text)
        for command in step.commands:
            print_command(command)
    return 0


def _print_layout(plan: Plan) -> None:
    out = console()
    out.print(cpu_map(plan.machine, {"s": plan.system, "p": plan.shared}))
    out.print("Each [ ] is a core: s is the system's, p a pool's, the rest are for pods.\n")
    uses = {"system": plan.system} | {f"pool {pool.name}": pool.cpus for pool in plan.pools}
    uses["exclusive"] = plan.exclusive
    rows = ((use, plan.cores(cpus), cpus) for use, cpus in uses.items())
    out.print(table(("Use", "Cores", "CPUs"), rows))
    out.print(f"\nreservedSystemCPUs: {plan.reserved}")


def _saving(plan: Plan, pods: int | None) -> str:
    cost = plan.cores(plan.shared)
    if pods is None:
        return f"Each mixed pod beyond {cost} saves a core; --pods N does the sum."
    saved = plan.cores_saved(pods)
    pools = plural(cost, "core")
    result = f"{plural(abs(saved), 'core')} {'saved' if saved >= 0 else 'lost'}"
    return f"Housekeeping for {plural(pods, 'pod')} takes {pools}, not {pods}: {result}."


def _target(args: argparse.Namespace) -> Target:
    """Another machine's sysfs says nothing about this machine's kubelet."""
    root, version = str(args.kubelet_dir), args.kubelet_version
    if args.sysfs != Path("/sys"):
        return Target(version, root)
    with suppress(BadInputError):  # a broken config is for `doctor` to report
        if (kubelet := find_kubelet(args.kubelet_dir)) and kubelet.process:
            return Target(
                version or running_version(kubelet.process),
                kubelet.root,
                kubelet.service,
                kubelet.drop_in_dir,
                tuple(kubelet.settings.flags_in_force()),
            )
    return Target(version or installed_version("kubelet"), root)


def _steps_text(todo: list[Step], remarks: list[str]) -> str:
    parts = ["Run these as root, in this directory.", *map(textwrap.fill, remarks)]
    for number, step in enumerate(todo, 1):
        text = textwrap.fill(f"{number}. {step.text}", 80, break_on_hyphens=False)
        parts += [text, textwrap.indent("\n".join(step.commands), "    ")]
    return "\n\n".join(parts) + "\n"


def _write(directory: Path, texts: dict[str, str], force: bool) -> list[Path]:
    contents = {
        directory / name: text.encode(errors="surrogateescape") for name, text in texts.items()
    }
    if os.path.exists(directory) and not directory.is_dir():
        raise BadInputError(f"--out {quote(directory, 4096)} is not a directory; name another")
    try:
        differ = [p.name for p, data in contents.items() if p.exists() and p.read_bytes() != data]
        if differ and not force:
            raise BadInputError(
                f"{directory} already has a different {', '.join(differ)}; "
                "choose another --out, or add --force to replace"
            )
        directory.mkdir(parents=True, exist_ok=True)
        for path, data in contents.items():
            path.write_bytes(data)
    except OSError as error:
        raise OperationError(
            f"cannot write {error.filename or directory}: {error.strerror}"
        ) from None
    return list(contents)


def _count(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,6}\s*", text) or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{quote(text)} must be a whole number, 1 or more")
    return int(text)


def _pool_size(text: str) -> tuple[Split, int]:
    level, equals, count = text.partition("=")
    for split in SPLITS:
        if equals and split == level.strip().lower():
            return split, _count(count)
    raise argparse.ArgumentTypeError(
        f"{quote(text)} must be LEVEL=N, such as numa=1; the levels are {', '.join(SPLITS)}"
    )


def _version(text: str) -> Version:
    if (version := parse_version(text)) and version[0] == 1:
        return version
    raise argparse.ArgumentTypeError(f"{quote(text)} must be a Kubernetes version, such as 1.32")
