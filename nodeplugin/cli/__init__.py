"""The command line. Each command is a module, imported only when it is run."""

import argparse
import importlib
import os
import sys
from collections.abc import Callable, Sequence

from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.text import printable
from nodeplugin.version import __version__

# Each module has add_arguments(parser) and main(args), which returns the exit code.
COMMANDS = {
    "run": "run the daemon",
    "keep": "hold containers' pools, and make new ones wait, while the daemon is down",
    "topology": "draw the machine's CPUs by socket, NUMA node, L3 cache and core",
    "pools": "check a config and list its pools, with no daemon",
    "advise": "measure what pools would save on this node",
    "plan": "propose a CPU layout for this machine",
    "setup": "carry that plan out on this node, or undo it",
    "doctor": "check that the node is set up right",
    "status": "show pools, containers and open problems",
    "explain": "say why a pod got its pool, or did not",
    "verify": "hold the kernel against the promises",
    "top": "show who uses the pools now",
    "cordon": "keep new containers out of a pool",
    "uncordon": "let new containers into a pool again",
    "drain": "cordon a pool and move its containers to others",
    "apply": "move running containers onto the current config's pools",
    "rebalance": "move containers to a nearer pool that has room again",
    "untune": "put back what was tuned, with no daemon",
    "pre-delete": "name the pods that an uninstall would harm",
    "post-delete": "mark an uninstalled release's reports as stopped",
    "webhook": "run the admission server",
}
_MODULES = dict.fromkeys(("cordon", "uncordon", "drain", "apply", "rebalance"), "maintenance")
_MODULES |= {"pre-delete": "pre_delete", "post-delete": "post_delete"}
_PROTOTYPE_FLAGS = ("mutual-cpus", "name", "idx")


def _parse(argv: list[str]) -> argparse.Namespace:
    if argv and argv[0].startswith("-") and argv[0].lstrip("-").startswith(_PROTOTYPE_FLAGS):
        argv = ["run", *argv]  # the Go prototype has no commands
    return _parser(argv).parse_args(argv)


def _parser(argv: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="nodeplugin",
        description="Exclusive CPUs plus a shared pool for Kubernetes containers.",
        epilog="Exit 0 is success, 1 a failed check or operation, 2 bad input.",
    )
    parser.add_argument("--version", action="version", version=f"nodeplugin {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv[:1] == [name]:
            module = importlib.import_module(f"nodeplugin.cli.{_MODULES.get(name, name)}")
            command.set_defaults(command=name, main=module.main)
            module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(_parse, argv)


def run_command(
    parse: Callable[[list[str]], argparse.Namespace], argv: Sequence[str] | None
) -> int:
    """Parse the command line and run the command. Our errors become messages and exit codes."""
    try:
        args = parse(list(sys.argv[1:] if argv is None else argv))
        code: int = args.main(args)
        sys.stdout.flush()
        return code
    except (BadInputError, OperationError) as error:
        for line in str(error).splitlines():
            print(f"nodeplugin: {printable(line)}", file=sys.stderr)
        return 2 if isinstance(error, BadInputError) else 1
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
