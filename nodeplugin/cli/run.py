"""`nodeplugin run` runs the daemon."""

import argparse
import contextlib
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import replace

from nodeplugin import names
from nodeplugin.cli import options
from nodeplugin.cli.plain_options import plugin_index, plugin_name
from nodeplugin.errors import BadInputError
from nodeplugin.placement.seats import MAX_ATTRIBUTE_LENGTH
from nodeplugin.text import quote


def _namespace(text: str) -> str:
    if not re.fullmatch(names.NAMESPACE, text):
        raise argparse.ArgumentTypeError(
            f"{quote(text)} must be a name from kubectl get namespaces"
        )
    return text


def _dra_resource(text: str) -> str:
    fits = re.fullmatch(names.RESOURCE_NAME, text) and len(text) <= MAX_ATTRIBUTE_LENGTH
    if not fits or "kubernetes.io/" in text or text == names.BUDGET_RESOURCE:
        raise argparse.ArgumentTypeError(
            f"{quote(text)} must be a ticket's name of up to {MAX_ATTRIBUTE_LENGTH} characters, "
            f"such as {names.DEFAULT_RESOURCES[0]}"
        )
    return text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_config(parser, required=False)
    options.add_paths(
        parser, "--cgroup-root", "--device-plugin-dir", "--nri-socket", "--run-dir", "--state-dir"
    )
    add = parser.add_argument
    add("--cri-socket", type=options.path, metavar="PATH", help="the runtime's (the kubelet's own)")
    add("--metrics-address", type=options.address, metavar="HOST:PORT", help="metrics and health")
    options.add_log_format(parser)
    add("--avoid-pools", action="store_true", help="keep the daemon's own threads off the pools")
    add(
        "--no-openshift-variable",
        action="store_true",
        help=f"leave out {names.SHARED_VARIABLES[1]}, on which CRI-O acts by itself",
    )
    claims = parser.add_mutually_exclusive_group().add_argument
    claims(
        "--dra", action="store_true", help="serve DRA claims; it is a problem if the node cannot"
    )
    claims(
        "--dra-if-possible", action="store_true", help="the default with --kubeconfig or --fleet"
    )
    claims("--no-dra", action="store_true", help="serve no claims")
    name = parser.add_mutually_exclusive_group().add_argument
    name(
        "--dra-resource",
        type=_dra_resource,
        metavar="NAME",
        help=f"serve this name through DRA ({names.DEFAULT_RESOURCES[0]}, where the node can)",
    )
    name("--no-dra-resource", action="store_true", help="offer every name as tickets")
    add(
        "--fail-closed",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="let no container with a ticket start without the daemon",
    )
    options.add_paths(parser, "--cdi-dir", "--irq-dir", "--procfs")
    add("--fleet", action="store_true", help="report to the API server, and take orders from it")
    add(
        "--policy", action="store_true", help="take the config from a SharedCpuPolicy; sets --fleet"
    )
    add("--namespace", type=_namespace, default="nodeplugin", help="of the Leases (nodeplugin)")
    add("--kubeconfig", type=options.path, metavar="FILE", help="in place of the pod's account")
    add("--node-name", type=options.node_name, metavar="NAME", help="this node's (its host name)")
    add("--name", "-name", type=plugin_name, default="nodeplugin", help="the NRI plugin's name")
    add("--idx", "-idx", type=plugin_index, default="99", help="its place among plugins (99)")


@contextlib.contextmanager
def _hidden(*modules: str) -> Iterator[None]:
    """Make the import of these modules fail for a while, so that a library does without them."""
    absent = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]  # None fails an import
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


def main(args: argparse.Namespace) -> int:
    fleet = args.fleet or args.policy
    if not args.policy and (args.config, args.shared_cpus, args.mutual_cpus) == (None,) * 3:
        raise BadInputError("no pool is given; use --config, --shared-cpus or --policy")
    dra = bool(args.dra or args.dra_if_possible or fleet or args.kubeconfig) and not args.no_dra
    if args.dra_resource and not dra:
        raise BadInputError("--dra-resource needs --dra; add it")
    usual_resource = names.DEFAULT_RESOURCES[0] if dra and not args.no_dra_resource else ""
    # gRPC reads these as it is imported. Its own log would write, and block, from any thread.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # Libraries import these if they can. TLS, a tenth of our memory, is for the API server alone.
    with _hidden("grpc_tools", "google.auth", *([] if dra or fleet else ["ssl"])):
        import asyncio

        import grpc  # noqa: F401

    from nodeplugin.cli.logs import start_logging
    from nodeplugin.daemon.main import serve
    from nodeplugin.daemon.settings import Settings

    start_logging(as_json=args.log_format == "json")
    policy = args.state_dir / names.POLICY_FILE if args.policy else None
    settings = Settings(
        source=replace(options.config_source(args), policy=policy),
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
        dra=dra,
        dra_resource=args.dra_resource or usual_resource,
        dra_required=args.dra or bool(args.dra_resource),
        dra_resource_required=bool(args.dra_resource),
        fail_closed=args.fail_closed,
        cdi_dir=args.cdi_dir,
        kubeconfig=args.kubeconfig,
        node_name=args.node_name or os.uname().nodename.lower(),
        fleet=fleet,
        namespace=args.namespace,
        irq_dir=args.irq_dir,
        procfs=args.procfs,
        shared_variables=names.SHARED_VARIABLES[: 1 if args.no_openshift_variable else None],
    )
    asyncio.run(serve(settings))
    return 0
