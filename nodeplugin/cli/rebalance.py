"""`nodeplugin rebalance`."""

import argparse

from nodeplugin.cli import maintenance, options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pod", nargs="?", metavar="NAMESPACE/POD", help="only this one (all)")
    maintenance.add_daemon_flags(parser)
    maintenance.add_move_flags(parser)


def main(args: argparse.Namespace) -> int:
    if args.pod is None:
        return maintenance.move(args)
    namespace, pod = options.split_pod(args.pod)
    return maintenance.move(args, namespace=namespace, pod=pod)
