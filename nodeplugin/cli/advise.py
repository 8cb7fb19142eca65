"""`nodeplugin advise` watches containers with exclusive CPUs, and says what pools would save."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from msgspec import structs, to_builtins
from rich.console import Console
from rich.progress import Progress

from nodeplugin.advice.gather.survey import Paths, survey
from nodeplugin.advice.gather.watch import watch
from nodeplugin.advice.report import DEFAULT_SECONDS, MIN_SECONDS, LeftOut
from nodeplugin.advice.verdict import judge
from nodeplugin.cli import client, plain_options
from nodeplugin.cli.advice_report import draw
from nodeplugin.cli.output import console, print_json
from nodeplugin.errors import OperationError
from nodeplugin.text import plural, some

_LINES_OF_PROGRESS = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--duration",
        type=plain_options.time_to_watch(MIN_SECONDS),
        default=DEFAULT_SECONDS,
        metavar="TIME",
        help=f"how long to watch for, best under the highest load ({DEFAULT_SECONDS:g}s)",
    )
    parser.add_argument(
        "--cri-socket",
        type=plain_options.path,
        metavar="PATH",
        help="the runtime's (the kubelet's own)",
    )
    paths = "--kubelet-dir", "--cgroup-root", "--sysfs", "--procfs", "--run-dir"
    plain_options.add_paths(parser, *paths)
    plain_options.add_json(parser)


def main(args: argparse.Namespace) -> int:
    status = None
    with suppress(OperationError):  # a daemon adds detail, and none is needed
        status = client.status(args.run_dir)
    paths = Paths(args.kubelet_dir, args.cri_socket, args.cgroup_root, args.sysfs, args.procfs)
    node, subjects, left_out = survey(paths, status)
    if not subjects:
        raise _none_left(left_out)
    with _progress(len(subjects), args.duration) as tell:
        watched = watch(subjects, args.cgroup_root, args.duration, tell)
    left_out += watched.left_out
    if not watched.seen:
        raise _none_left(left_out)
    advice = judge(node, watched.seen, watched.seconds, left_out)
    if watched.interrupted:
        advice = structs.replace(advice, notes=[*advice.notes, "Ctrl-C cut the watch short."])
    if args.json:
        print_json(to_builtins(advice))
    else:
        console().print(draw(advice), crop=False)
    return 130 if watched.interrupted else 0


def _none_left(left_out: Sequence[LeftOut]) -> OperationError:
    each = some(f"{each.name} ({each.reason})" for each in left_out)
    return OperationError(f"no container with exclusive CPUs is left: {each}; ask again later")


@contextmanager
def _progress(containers: int, seconds: float) -> Iterator[Callable[[float], None]]:
    """Show the progress on standard error: a bar on a terminal, and elsewhere a few lines."""
    title = f"Watching {plural(containers, 'container')} for {seconds:g} s"
    if sys.stderr.isatty():
        with Progress(console=Console(stderr=True), transient=True, auto_refresh=False) as bar:
            task = bar.add_task(title, total=seconds)
            yield lambda passed: bar.update(task, completed=passed, refresh=True)
        return
    told = 0

    def tell(passed: float) -> None:
        nonlocal told
        if (step := int(passed / seconds * _LINES_OF_PROGRESS)) > told:
            told = step
            print(f"{passed:.0f} of {seconds:g} s", file=sys.stderr, flush=True)

    print(title, file=sys.stderr, flush=True)
    yield tell
