"""Flags that several of the plugin's commands share, and where on the line they can stand."""

import argparse
import re

from nodeplugin.cli.plain_options import add_json, seconds

# These flags and switches of kubectl's are passed on to each of its calls.
_FLAGS = (
    *("--kubeconfig", "--kuberc", "--context", "--cluster", "--user", "--cache-dir"),
    *("--server", "--certificate-authority", "--tls-server-name", "--request-timeout"),
    *("--token", "--client-certificate", "--client-key", "--username", "--password"),
    *("--as", "--as-group", "--as-uid"),
)
_SWITCHES = (
    *("--insecure-skip-tls-verify", "--disable-compression"),
    *("--match-server-version", "--warnings-as-errors"),
)
_TAKE_NO_VALUE = ("-h", "--help", "--version", "--json", "--dry-run", "--all-namespaces")


def in_parsing_order(argv: list[str]) -> list[str]:
    """Put the command first, then the flags, and then the other words.

    kubectl takes a flag anywhere. argparse takes none before the command or between POOL and NODE.
    """
    words, flags, plain = iter(argv), list[str](), list[str]()
    for word in words:
        if word == "--":
            plain += [word, *words]
        elif not word.startswith("-"):
            plain.append(word)
        elif word in _SWITCHES:
            flags.append(f"{word}=true")
        elif word in _TAKE_NO_VALUE or not re.fullmatch("--[^=]+|-A?[a-z]", word):
            flags.append(word)
        elif (value := next(words, None)) is None:
            return [*plain[:1], *flags, *plain[1:], word]  # argparse says what is missing
        elif word.startswith("--"):
            flags.append(f"{word}={value}")  # a token can begin with a dash
        else:
            flags += [word, value]
    return [*plain[:1], *flags, *plain[1:]]


def add_common(parser: argparse.ArgumentParser) -> None:
    add_json(parser)
    parser.add_argument("-o", "--output", choices=["json"], help="the same as --json")
    parser.add_argument("-n", "--namespace", help="where POD is; for pods, list only this one")
    parser.add_argument(
        "-A", "--all-namespaces", action="store_true", help="for pods, list them all (the default)"
    )
    group = parser.add_argument_group("passed on to kubectl")
    for flag in _FLAGS:
        short = ["-s"] if flag == "--server" else []
        group.add_argument(*short, flag, action="append", metavar="VALUE")
    for flag in _SWITCHES:
        group.add_argument(flag, action="append", nargs="?", metavar="=false")


def kubectl_flags(args: argparse.Namespace) -> list[str]:
    given = ((flag, getattr(args, flag[2:].replace("-", "_"))) for flag in _FLAGS + _SWITCHES)
    return [f"{flag}={value}" for flag, values in given for value in values or ()]


def add_nodes(parser: argparse.ArgumentParser, required: bool = False) -> None:
    which = parser.add_mutually_exclusive_group(required=required)
    which.add_argument(
        "node", nargs="?", metavar="NODE", help="one node" + " (all)" * (not required)
    )
    which.add_argument("-l", "--selector", metavar="LABELS", help="the nodes with these labels")


def add_pod(parser: argparse.ArgumentParser, name: str) -> None:
    parser.add_argument(name, metavar="[NAMESPACE/]POD", help="a pod with shared CPUs")


def add_timeout(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=default,
        metavar="TIME",
        help=f"how long to wait ({default})",
    )
