"""Flags that several of the plugin's commands share."""

import argparse

from nodeplugin.cli.plain_options import seconds


def add_nodes(parser: argparse.ArgumentParser, required: bool = False) -> None:
    which = parser.add_mutually_exclusive_group(required=required)
    which.add_argument(
        "node", nargs="?", metavar="NODE", help="one node" + " (all)" * (not required)
    )
    which.add_argument("-l", "--selector", metavar="LABELS", help="the nodes with these labels")


def add_pod(parser: argparse.ArgumentParser, name: str) -> None:
    parser.add_argument(name, metavar="[NAMESPACE/]POD", help="a pod with shared CPUs")
    parser.add_argument("-n", "--namespace", help="the pod's (that of kubectl's context)")


def add_timeout(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=default,
        metavar="TIME",
        help=f"how long to wait ({default})",
    )
