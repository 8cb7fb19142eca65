"""`nodeplugin drain`."""

import argparse

from nodeplugin.cli import maintenance


def add_arguments(parser: argparse.ArgumentParser) -> None:
    maintenance.add_pool(parser)
    maintenance.add_move_flags(parser)


def main(args: argparse.Namespace) -> int:
    return maintenance.move(args, pool=args.pool)
