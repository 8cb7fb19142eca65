"""Draws the answer of `advise`. It reads nothing, so the kubectl plugin can use it too."""

from collections.abc import Iterator, Sequence

import yaml
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.segment import Segment, Segments
from rich.text import Text

from nodeplugin.advice.report import Advice, ContainerAdvice, ThreadAdvice
from nodeplugin.cli.output import table
from nodeplugin.text import plural, printable, some

_HEADERS = ("Container", "CPUs", "Needs", "Budget", "Hot threads", "Housekeeping")


def draw(advice: Advice) -> Group:
    """Return the report, for `console().print`."""
    parts: list[RenderableType] = [table(_HEADERS, map(_row, advice.containers))]
    for container in advice.containers:
        parts += [Text(), *_details(container)]
    return Group(*parts, Text(), *map(_line, _summary(advice)))


def _row(each: ContainerAdvice) -> tuple[object, ...]:
    threads = map(_threads, (each.hot_threads, each.housekeeping))
    return each.name, each.cpus, each.suggested_cpus, each.budget, *threads


def _threads(threads: Sequence[ThreadAdvice]) -> str:
    named = (f"{t.name}{f' x{t.count}' * (t.count > 1)} {t.demand}%" for t in threads)
    return some(named, 3) or "-"


def _details(container: ContainerAdvice) -> Iterator[RenderableType]:
    yield _line(container.name, "bold")
    for text in (container.reason, *(f"Warning: {each}" for each in container.warnings)):
        yield Padding(_line(text), (0, 0, 0, 2), expand=False)
    if container.annotations:
        yield _keys("the pod's metadata", {"annotations": container.annotations})
    if container.resources:
        yield _keys("the container", {"resources": container.resources})


def _keys(where: str, keys: object) -> Segments:
    """Draw YAML that no width of the terminal folds, so that it can be pasted."""
    lines = [f"# Set in {where}, and keep its other keys:"]
    lines += yaml.safe_dump(keys, sort_keys=False, width=4096).splitlines()
    return Segments(Segment(f"    {printable(line)}\n") for line in lines)


def _summary(advice: Advice) -> Iterator[str]:
    yield (
        f"Watched for {advice.seconds:.0f} s. A demand or budget is in percent of one CPU, at the "
        f"{advice.percentile}th percentile of windows of {advice.window_seconds:.2g} s."
    )
    yield from (f"Left out: {each.name}, as {each.reason}." for each in advice.left_out)
    yield from (f"Note: {note}" for note in advice.notes)
    yield (
        f"Freed: {plural(advice.freed_cpus, 'CPU')}. Pool: {plural(advice.pool_cpus, 'CPU')}. "
        f"Net gain: {plural(advice.net_cpus, 'CPU')}."
    )
    yield advice.verdict
    if advice.adopt and advice.plan_flags:
        yield f"Next: nodeplugin plan {' '.join(advice.plan_flags)}"


def _line(text: str, style: str = "") -> Text:
    return Text(printable(text), style)
