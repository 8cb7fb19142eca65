"""`advise`, which has nodes say what pools would save there, and adds their answers up."""

import argparse
import sys
from collections.abc import Collection
from typing import Any

from msgspec import convert

from nodeplugin.advice.report import Advice
from nodeplugin.apiserver.measuring import Order
from nodeplugin.cli.advice_report import draw
from nodeplugin.cli.output import console, print_item, print_json, table
from nodeplugin.kubectl.asking import Answers, Measured
from nodeplugin.kubectl.watching import absent, ask_chosen, finish, print_nodes, unreadable
from nodeplugin.text import plural, some

# How a node's command begins to say that it has nothing to watch. In a sum, that is a true zero.
_NOTHING_TO_FREE = "no container on this node has exclusive CPUs"


def advise(args: argparse.Namespace) -> int:
    if sys.stderr.isatty():
        print(f"Watching for {args.duration:g} s...", file=sys.stderr)
    answers, unreported = ask_chosen(args, Order("advise", args.duration))
    advice: dict[str, Advice] = {}
    for name, measured in list(answers.measured.items()):
        with unreadable(answers, name):
            advice[name] = convert(measured.report, Advice)
    empty = [n for n, why in answers.failed.items() if advice and why.startswith(_NOTHING_TO_FREE)]
    for name in empty:
        del answers.failed[name]
    if args.json:
        print_json(
            _report(answers, advice) | {"nothingToFree": empty} | absent(answers, unreported)
        )
    else:
        print_nodes(answers, _print_advice)
        if advice and len(advice) + len(answers.failed) > 1:
            _print_sum(advice, list(answers.failed))
        if empty:
            print_item("Note: ", f"no container has exclusive CPUs on {some(empty)}")
    return finish(args, answers, unreported)


def _print_advice(report: dict[str, Any]) -> None:
    console().print(draw(convert(report, Advice)), crop=False)  # its YAML must stay whole


def _sum(advice: Collection[Advice]) -> dict[str, int]:
    return {
        "freedCpus": sum(each.freed_cpus for each in advice),
        "poolCpus": sum(each.pool_cpus for each in advice),
        "netCpus": sum(each.net_cpus for each in advice),
    }


def _report(answers: Answers, advice: dict[str, Advice]) -> dict[str, object]:
    """Return the keys of a node's own report for all nodes together, and then each node's."""
    paying = {name: each for name, each in advice.items() if each.adopt}
    sums = _sum(advice.values()) | {
        "whereItPays": {"nodes": list(paying), **_sum(paying.values())},
        "seconds": min((each.seconds for each in advice.values()), default=0),
    }
    return {
        "complete": not answers.failed,
        **(sums if advice else dict.fromkeys(sums)),  # with no answer, a sum is unknown and not 0
        "containers": [
            {**container, "node": name}
            for name, measured in answers.measured.items()
            for container in measured.report["containers"]
        ],
        "nodes": [_of_node(*each) for each in answers.measured.items()],
    }


def _of_node(name: str, measured: Measured) -> dict[str, object]:
    return {key: value for key, value in measured.as_json(name).items() if key != "containers"}


def _in_use(advice: Advice) -> bool:
    return any(container.mixed for container in advice.containers)


def _in_short(advice: Advice) -> str:
    if _in_use(advice):
        return f"in use, and {'pays' if advice.adopt else 'does not pay'}"
    return "adopt" if advice.adopt else "do not adopt"


def _print_sum(advice: dict[str, Advice], unanswered: list[str]) -> None:
    rows: list[tuple[object, ...]] = [
        (name, *_sum([each]).values(), _in_short(each)) for name, each in advice.items()
    ]
    rows += [(name, "?", "?", "?", "no answer") for name in unanswered]
    console().print(table(("Node", "Freed", "Pool", "Net gain", "Advice"), sorted(rows)))
    print()
    paying = [each for each in advice.values() if each.adopt]
    freed, pool, net = _sum(paying).values()
    answered = f"{plural(len(advice), 'node')} that answered"
    if paying:
        gain = f"Net gain there: {plural(net, 'CPU')} ({freed} freed, less {pool} for pools)."
        print_item("", f"A pool pays on {len(paying)} of {answered}. {gain}")
    else:
        print_item("", f"A pool pays on none of {answered}.")
    others = {name: each for name, each in advice.items() if not each.adopt}
    if paying and (new := some(name for name, each in others.items() if not _in_use(each))):
        print_item("", f"Do not adopt on {new}.")
    if alone := sum(each.freed_without_pool for each in others.values()):
        print_item("", f"Where no pool pays, lower requests alone free {plural(alone, 'CPU')}.")
    if using := some(name for name, each in advice.items() if _in_use(each)):
        print_item("Note: ", f"what pools save already on {using} does not count as freed")
    if unanswered:
        print_item("Note: ", f"the sum leaves out {some(unanswered)}, with no answer", "yellow")
