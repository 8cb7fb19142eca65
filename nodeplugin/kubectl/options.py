"""Flags that several of the plugin's commands share, and where on the line they can stand."""

import argparse
import re
from collections.abc import Callable

from nodeplugin.apiserver import measuring
from nodeplugin.cli.plain_options import add_json, seconds
from nodeplugin.text import quote

# These flags and switches of kubectl's are passed on to each of its calls.
_FLAGS = (
    *("--kubeconfig", "--kuberc", "--context", "--cluster", "--user", "--cache-dir"),
    *("--server", "--certificate-authority", "--tls-server-name", "--request-timeout"),
    *("--token", "--client-certificate", "--client-key", "--username", "--password"),
    *("--as", "--as-group", "--as-uid", "--as-user-extra", "--v"),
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
        elif word.startswith(("--all-namespaces=", "-A=", "--dry-run=")):
            flags += _switched(word)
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


def _switched(word: str) -> list[str]:
    """Turn a switch with a value, as kubectl takes it, into the bare switch or nothing."""
    flag, _, value = word.partition("=")
    on, off = ["true", "t", "1"], ["false", "f", "0"]
    if flag == "--dry-run":
        on, off = [*on, "client", "server"], [*off, "none"]
    return [flag] if value.lower() in on else [] if value.lower() in off else [word]


def add_common(parser: argparse.ArgumentParser) -> None:
    add_json(parser)
    parser.add_argument("-o", "--output", choices=["json"], help="the same as --json")
    parser.add_argument("-n", "--namespace", help="where POD is; for pods, list only this one")
    parser.add_argument(
        "-A", "--all-namespaces", action="store_true", help="for pods, list them all (the default)"
    )
    group = parser.add_argument_group("passed on to kubectl")
    for flag in _FLAGS:
        short = [flag[1:3]] if flag in ("--server", "--v") else []
        group.add_argument(*short, flag, action="append", metavar="VALUE")
    for flag in _SWITCHES:
        group.add_argument(flag, action="append", nargs="?", metavar="=false")


def kubectl_flags(args: argparse.Namespace) -> list[str]:
    given = ((flag, getattr(args, flag[2:].replace("-", "_"))) for flag in _FLAGS + _SWITCHES)
    return [f"{flag}={value}" for flag, values in given for value in values or ()]


def name_of_kind(*kinds: str) -> Callable[[str], str]:
    """Return a parser of NAME, or of KIND/NAME as `kubectl get -o name` prints it."""

    def parse(text: str) -> str:
        kind, slash, name = text.rpartition("/")
        if not name or (slash and kind.lower().partition(".")[0] not in kinds):
            raise argparse.ArgumentTypeError(f"{quote(text)} must be NAME or {kinds[0]}/NAME")
        return name

    return parse


def add_nodes(parser: argparse.ArgumentParser, required: bool = False) -> None:
    which = parser.add_mutually_exclusive_group(required=required)
    which.add_argument(
        "node",
        nargs="?",
        type=name_of_kind("node", "nodes", "no", "sharedcpunode", "sharedcpunodes"),
        metavar="NODE",
        help="one node" + " (all)" * (not required),
    )
    which.add_argument("-l", "--selector", metavar="LABELS", help="the nodes with these labels")


def add_pod(parser: argparse.ArgumentParser, name: str) -> None:
    parser.add_argument(name, metavar="[NAMESPACE/]POD", help="a pod with shared CPUs, or pod/NAME")


def add_watch_time(parser: argparse.ArgumentParser, flag: str, command: str, default: str) -> None:
    shortest, longest = measuring.SECONDS[command]

    def read(text: str) -> float:
        if not shortest <= (time := seconds(text)) <= longest:
            bounds = f"from {shortest:g}s to {longest / 60:g}m"
            raise argparse.ArgumentTypeError(f"{quote(text)} must be a time {bounds}")
        return time

    meaning = f"how long to watch the threads for ({default})"
    parser.add_argument(flag, type=read, default=default, metavar="TIME", help=meaning)
    add_timeout(parser, "1m", "how much longer to wait for a node")


def add_timeout(
    parser: argparse.ArgumentParser, default: str, meaning: str = "how long to wait"
) -> None:
    parser.add_argument(
        "--timeout",
        type=seconds,
        default=default,
        metavar="TIME",
        help=f"{meaning} ({default})",
    )
