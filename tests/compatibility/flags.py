"""Lists the commands and their flags, from the parsers that print their help."""

import argparse
import contextlib
from unittest import mock

from nodeplugin import cli, kubectl

_TAKES = {0: "", None: " VALUE", "?": " [VALUE]"}


def collect(with_kubectl_plugin=False):
    for command, parser in _parsers(with_kubectl_plugin).items():
        yield command
        positionals = [action for action in parser._actions if not action.option_strings]
        for action in parser._actions:
            for name in action.option_strings or [f"argument{positionals.index(action) + 1}"]:
                yield from (f"{command} {name}{fact}" for fact in _facts(action))


def required():
    """Yield a line for each required choice: the command, then the flags of which it needs one."""
    for command, parser in _parsers(with_kubectl_plugin=True).items():
        groups = [g._group_actions for g in parser._mutually_exclusive_groups if g.required]
        for group in groups + [[action] for action in parser._actions if action.required]:
            names = (name for action in group for name in action.option_strings or ["argument"])
            yield " ".join([command, *names])


def newly_required(released_flags, released_required):
    """Return the lines of `required` that a command line of the release may fail to meet."""
    earlier = [set(line.split()) for line in released_required]
    return [
        line
        for line in required()
        if line.split()[0] in released_flags and not any(e <= set(line.split()) for e in earlier)
    ]


def _facts(action):
    yield _TAKES.get(action.nargs, " VALUE...")
    if isinstance(action, argparse._AppendAction):
        yield " repeats"
    if action.nargs != 0 and action.default not in (None, []):
        yield f" default {action.default}"
    yield from (f" choice {choice}" for choice in action.choices or ())


def _parsers(with_kubectl_plugin):
    parsers = _parsers_of(cli.main, "nodeplugin")
    if with_kubectl_plugin:
        parsers |= _parsers_of(kubectl.main, "kubectl-nodeplugin", prefix="kubectl-nodeplugin:")
    return parsers


def _parsers_of(main, program, prefix=""):
    top = _parser(main)
    (commands,) = (a.choices for a in top._actions if isinstance(a, argparse._SubParsersAction))
    return {program: top} | {prefix + command: _parser(main, command) for command in commands}


def _parser(main, *command):
    with (
        mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as print_help,
        contextlib.suppress(SystemExit),
    ):
        main([*command, "--help"])
    return print_help.call_args.args[0]
