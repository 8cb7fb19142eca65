"""`nodeplugin run`."""

import argparse
import contextlib
import os
import re
import sys
from collections.abc import Iterator

from nodeplugin.cli import options
from nodeplugin.text import quote


def _plugin_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_.+-]+", text):
        raise argparse.ArgumentTypeError(f"{quote(text)} must be letters, digits and _ . + -")
    return text


def _plugin_index(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,2}", text):
        raise argparse.ArgumentTypeError(f"{quote(text)} must be a number from 00 to 99")
    return text.zfill(2)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser)
    options.add_paths(
        parser, "--cgroup-root", "--device-plugin-dir", "--nri-socket", "--run-dir", "--state-dir"
    )
    add = parser.add_argument
    add("--cri-socket", type=options.path, metavar="PATH", help="found by the runtime's name")
    add("--metrics-address", type=options.address, metavar="HOST:PORT", help="metrics and health")
    options.add_log_format(parser)
    add("--avoid-pools", action="store_true", help="keep the daemon's own threads off the pools")
    add("--name", "-name", type=_plugin_name, default="nodeplugin", help="the NRI plugin's name")
    add("--idx", "-idx", type=_plugin_index, default="99", help="its place among plugins (99)")


@contextlib.contextmanager
def _hidden(*modules: str) -> Iterator[None]:
    absent = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]  # None fails an import
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


def main(args: argparse.Namespace) -> int:
    # gRPC reads these as it is imported. Its own log would write, and block, from any thread.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # Libraries import these if they can. TLS alone is a tenth of the daemon's memory.
    with _hidden("grpc_tools", "google.auth", "ssl"):
        import asyncio

        import grpc  # noqa: F401

    from nodeplugin.cli.logs import start_logging
    from nodeplugin.daemon.main import serve
    from nodeplugin.daemon.settings import Settings

    start_logging(as_json=args.log_format == "json")
    settings = Settings(
        source=options.config_source(args),
        cgroup_root=args.cgroup_root,
        device_plugin_dir=args.device_plugin_dir,
        nri_socket=args.nri_socket,
        cri_socket=args.cri_socket,
        run_dir=args.run_dir,
        state_dir=args.state_dir,
        plugin_name=args.name,
        plugin_index=args.idx,
        metrics_address=args.metrics_address,
        avoid_pools=args.avoid_pools,
    )
    asyncio.run(serve(settings))
    return 0
