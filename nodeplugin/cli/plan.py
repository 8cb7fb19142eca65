"""`nodeplugin plan` proposes a CPU layout for a machine, and writes the files that apply it."""

import argparse
import os
import textwrap
from dataclasses import asdict
from pathlib import Path

from nodeplugin.cli import options, proposal
from nodeplugin.cli.cpu_map import cpu_map
from nodeplugin.cli.output import console, print_command, print_item, print_json, table
from nodeplugin.cli.proposal import Proposal
from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.planning import files, low_latency
from nodeplugin.planning.cores import Plan
from nodeplugin.planning.steps import Step, notes, steps
from nodeplugin.text import plural, quote


def add_arguments(parser: argparse.ArgumentParser) -> None:
    proposal.add_arguments(parser)
    options.add_json(parser)


def main(args: argparse.Namespace) -> int:
    made = proposal.make(args)
    plan, target, efficient = made.plan, made.target, made.efficient
    saved = plan.cores_saved(args.pods) if args.pods else None
    todo, remarks = steps(plan, target), notes(plan, target)
    arguments = low_latency.arguments(plan, args.no_balancing) if target.low_latency else None
    written = write_files(made, args.out, args.force) if args.out else []
    if args.json:
        print_json(
            {
                "pools": [{"name": pool.name, "cpus": str(pool.cpus)} for pool in plan.pools],
                "systemCpus": str(plan.system),
                "reservedSystemCPUs": str(plan.reserved),
                "exclusiveCpus": str(plan.exclusive),
                "efficiencyCpus": str(efficient),
                "distribution": target.distribution and target.distribution.name,
                "kernelArguments": arguments,
                "pods": args.pods,
                "coresSaved": saved,
                "notes": remarks,
                "steps": [asdict(step) for step in todo],
                "files": [str(path) for path in written],
            }
        )
        return 0
    print_proposal(made, args.pods)
    if not written:
        console().print("\nAdd --out DIR to write the files, and the steps that apply them.")
        return 0
    console().print()
    print_item("", f"Wrote {', '.join(path.name for path in written)}. As root in {args.out}:")
    print_steps(todo)
    return 0


def print_proposal(made: Proposal, pods: int | None) -> None:
    plan, target, out = made.plan, made.target, console()
    saving = _saving(plan, pods)
    _print_layout(plan)
    if made.efficient:
        out.print(f"Efficiency cores, taken first: CPUs {made.efficient}")
    if target.low_latency:
        print_item("Kernel arguments: ", low_latency.arguments(plan, target.no_balancing))
    out.print(saving)
    for remark in notes(plan, target):
        print_item("Note: ", remark)


def print_steps(todo: list[Step]) -> None:
    for number, step in enumerate(todo, 1):
        print_item(f"{number}. ", step.text)
        for command in step.commands:
            print_command(command)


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
    sums = f"The pools take {plural(cost, 'core')}; a core for each pod would take {pods}."
    if saved > 0:
        return f"{sums} That saves {plural(saved, 'core')}."
    return f"{sums} They pay off from {cost + 1} pods."


def _steps_text(todo: list[Step], remarks: list[str]) -> str:
    parts = ["Run these as root, in this directory.", *map(textwrap.fill, remarks)]
    for number, step in enumerate(todo, 1):
        text = textwrap.fill(f"{number}. {step.text}", 80, break_on_hyphens=False)
        parts += [text, textwrap.indent("\n".join(step.commands), "    ")]
    return "\n\n".join(filter(None, parts)) + "\n"


def write_files(made: Proposal, directory: Path, force: bool) -> list[Path]:
    todo, remarks = steps(made.plan, made.target), notes(made.plan, made.target)
    texts = made.texts | {files.STEPS: _steps_text(todo, remarks)}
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
