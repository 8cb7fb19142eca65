"""The flags that the keeper or the kubectl plugin shares with the other commands.

They are apart from `options.py`, which imports far more than those two should load.
"""

import argparse
import re
from collections.abc import Callable
from pathlib import Path

from nodeplugin import names
from nodeplugin.errors import BadInputError
from nodeplugin.text import parse_duration, quote

_HOUR = 3600
_PATHS = {
    "--sysfs": ("/sys", "where sysfs is mounted"),
    "--procfs": ("/proc", "the host's /proc"),
    "--irq-dir": ("/proc/irq", "where the host's /proc/irq is mounted"),
    "--cgroup-root": ("/sys/fs/cgroup", "where cgroups are mounted"),
    "--kubelet-dir": (names.KUBELET_DIR, "the kubelet's root directory"),
    "--device-plugin-dir": (f"{names.KUBELET_DIR}/device-plugins", "where kubelet.sock is"),
    "--nri-socket": (names.NRI_SOCKET, "the runtime's NRI socket"),
    "--cdi-dir": ("/var/run/cdi", "where the runtime looks for CDI specs"),
    "--run-dir": (names.RUN_DIR, "the daemon's files for this boot"),
    "--state-dir": ("/var/lib/nodeplugin", "the daemon's files that outlast a reboot"),
}


def path(text: str) -> Path:
    if not text.strip():
        raise argparse.ArgumentTypeError('the path "" is empty; give one or leave the flag out')
    return Path(text).absolute()


def add_paths(parser: argparse.ArgumentParser, *flags: str) -> None:
    for flag in flags:
        default, meaning = _PATHS[flag]
        parser.add_argument(
            flag, type=path, default=default, metavar="PATH", help=f"{meaning} ({default})"
        )


def add_log_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--log-format", choices=("text", "json"), default="text")


def plugin_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.+-]+", text):
        raise argparse.ArgumentTypeError(f"{quote(text)} must be letters, digits and _ . + -")
    return text


def plugin_index(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,2}", text):
        raise argparse.ArgumentTypeError(f"{quote(text)} must be a number from 00 to 99")
    return text.zfill(2)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def seconds(text: str) -> float:
    """Read a flag's time.

    A number with no unit counts as seconds where it can mean nothing else, as in `5` or `1m30`.
    """
    try:
        return parse_duration(f"{text}s" if re.fullmatch(r"(.*m)?[0-9.]+", text) else text)
    except BadInputError:
        raise argparse.ArgumentTypeError(
            f"{quote(text)} must be a time with a unit after each number, such as 500ms, 30s "
            "or 1h30m"
        ) from None


def time_to_watch(shortest: float) -> Callable[[str], float]:
    """Return the reader of a flag's time, which may be from `shortest` seconds to an hour."""

    def read(text: str) -> float:
        if not shortest <= (found := seconds(text)) <= _HOUR:
            raise argparse.ArgumentTypeError(
                f"{quote(text)} must be a time from {shortest:g}s to 1h, such as 30s"
            )
        return found

    return read


def split_pod(text: str) -> tuple[str, str]:
    *namespaces, pod = parts = text.split("/")
    if len(parts) > 2 or not all(parts):
        raise BadInputError(f"{quote(text)} must be NAMESPACE/POD, such as default/du-0")
    return namespaces[0] if namespaces else "default", pod
