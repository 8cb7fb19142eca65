"""`nodeplugin apply`."""

import argparse

from nodeplugin.cli import maintenance


def add_arguments(parser: argparse.ArgumentParser) -> None:
    maintenance.add_daemon_flags(parser)
    maintenance.add_move_flags(parser)


main = maintenance.move
