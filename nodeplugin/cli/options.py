"""Flags that several commands share."""

import argparse
import re
from pathlib import Path

from nodeplugin.cli.plain_options import add_json as add_json
from nodeplugin.cli.plain_options import add_log_format as add_log_format
from nodeplugin.cli.plain_options import add_paths as add_paths
from nodeplugin.cli.plain_options import path as path
from nodeplugin.cli.plain_options import split_pod as split_pod
from nodeplugin.cpuset import CpuSet
from nodeplugin.discovery.config_source import ConfigSource
from nodeplugin.text import quote


def address(text: str) -> tuple[str, int]:
    host, _, port = text.rpartition(":")
    if not re.fullmatch(r"[0-9]{1,5}", port) or int(port) > 65535:
        raise argparse.ArgumentTypeError(f"{quote(text)} must be HOST:PORT, such as 127.0.0.1:9464")
    return host.strip("[]"), int(port)


def node_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", text):
        raise argparse.ArgumentTypeError(f"{quote(text)} must be a name from kubectl get nodes")
    return text


def add_config(parser: argparse.ArgumentParser, required: bool = True) -> None:
    """Add the flags that `config_source` reads."""
    source = parser.add_mutually_exclusive_group(required=required)
    source.add_argument("--config", type=path, metavar="FILE", help="a YAML or JSON config")
    source.add_argument("--shared-cpus", metavar="LIST", help="one pool: 2-3, say, or unallocated")
    source.add_argument(
        "--mutual-cpus",
        "-mutual-cpus",
        metavar="LIST",
        help="one pool, also under the Go prototype's resource and variable",
    )
    add_paths(parser, "--sysfs", "--kubelet-dir")


def add_low_latency(parser: argparse.ArgumentParser, verb: str) -> None:
    parser.add_argument(
        "--low-latency", action="store_true", help=f"{verb} the settings for quiet CPUs"
    )
    parser.add_argument(
        "--no-balancing", action="store_true", help="the same, with load balancing off there"
    )


def add_pod_level_resources(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--pod-level-resources",
        action="store_true",
        help="take pods with spec.resources, under the gate PodLevelResourceManagers",
    )


def config_source(args: argparse.Namespace) -> ConfigSource:
    return ConfigSource(
        sysfs=args.sysfs,
        kubelet_dir=args.kubelet_dir,
        path=args.config,
        shared_cpus=args.shared_cpus or args.mutual_cpus or "",
        prototype=args.mutual_cpus is not None,
        ask_allocatable=_ask_allocatable,
    )


def _ask_allocatable(kubelet_dir: Path) -> CpuSet:
    from nodeplugin.kubelet import pod_resources  # gRPC is slow to import, and seldom needed

    return pod_resources.allocatable_cpus_blocking(kubelet_dir)
