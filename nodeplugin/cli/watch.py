"""What `verify` and `top` share: their flags, and asking the daemon whom to watch."""

import argparse

from nodeplugin.cli import client, options, plain_options
from nodeplugin.errors import OperationError
from nodeplugin.verify.gather import watched


def add_arguments(parser: argparse.ArgumentParser, shortest: float) -> None:
    parser.add_argument(
        "--interval",
        type=plain_options.time_to_watch(shortest),
        default=2.0,
        metavar="TIME",
        help="how long to watch the threads for (2s)",
    )
    options.add_paths(parser, "--run-dir", "--cgroup-root", "--sysfs", "--irq-dir")
    options.add_json(parser)


def whom(args: argparse.Namespace) -> watched.Watched:
    """Ask the daemon which containers to watch. While it is down, its records stand in for it."""
    try:
        return watched.from_status(client.status(args.run_dir))
    except OperationError as error:
        if (recorded := watched.from_records(args.run_dir, str(error))) is None:
            raise
        return recorded


def watcher(args: argparse.Namespace) -> watched.Watcher:
    return watched.Watcher(args.cgroup_root, args.sysfs, args.irq_dir, args.interval)
