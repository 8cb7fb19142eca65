"""`nodeplugin keep` holds running containers' pools while the daemon is down."""

import argparse
import contextlib
import os
import select
import signal
import sys
import time

from nodeplugin.cli import plain_options as options
from nodeplugin.cli.log_line import log_line
from nodeplugin.keeper.connection import keep


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_paths(parser, "--nri-socket", "--run-dir")
    options.add_log_format(parser)
    add = parser.add_argument
    add("--name", type=options.plugin_name, default="nodeplugin-keeper", help="its name in NRI")
    add("--idx", type=options.plugin_index, default="99", help="its place among plugins (99)")


def main(args: argparse.Namespace) -> int:
    def log(level: str, message: str) -> None:
        """Write a log line, or drop it if a blocked pipe would hold up the runtime."""
        line = log_line(time.time(), level, message, args.log_format == "json")
        with contextlib.suppress(OSError):
            if select.select([], [sys.stderr], [], 0)[1]:
                os.write(sys.stderr.fileno(), line.encode()[: select.PIPE_BUF])

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    keep(args.nri_socket, args.run_dir, args.name, args.idx, log)
