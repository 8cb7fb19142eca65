"""`nodeplugin webhook`, which serves the admission webhook."""

import argparse
import asyncio
import re

from nodeplugin import names
from nodeplugin.admission.certificate import reloading_context
from nodeplugin.admission.lookups import Lookups
from nodeplugin.admission.node_reports import NodeReports
from nodeplugin.admission.reviewer import Reviewer
from nodeplugin.admission.rules import NAMESPACE_ANNOTATION, WebhookSettings
from nodeplugin.admission.server import serve
from nodeplugin.apiserver.credentials import SERVICE_ACCOUNT, in_cluster_url
from nodeplugin.cli import options
from nodeplugin.cli.logs import start_logging
from nodeplugin.config.settings import Config, parse_governors, parse_tunings
from nodeplugin.errors import BadInputError
from nodeplugin.host.yaml_files import blaming
from nodeplugin.text import quote


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--address",
        type=options.address,
        default=":8443",
        metavar="HOST:PORT",
        help="where to serve HTTPS (:8443, which is all addresses)",
    )
    for flag, meaning in (("--tls-cert", "certificate"), ("--tls-key", "private key")):
        parser.add_argument(
            flag,
            type=options.path,
            required=True,
            metavar="FILE",
            help=f"the {meaning} in PEM, read again when it changes",
        )
    parser.add_argument(
        "--resource",
        type=_ticket,
        action="append",
        metavar="NAME",
        help=f"a resource that grants a pool; repeatable ({', '.join(names.DEFAULT_RESOURCES)})",
    )
    parser.add_argument(
        "--any-namespace",
        action="store_true",
        help=f"admit pods whatever their namespace's {NAMESPACE_ANNOTATION} says",
    )
    options.add_pod_level_resources(parser)
    parser.add_argument("--dra", action="store_true", help="also check pods with DRA claims")
    parser.add_argument("--fleet", action="store_true", help="also use what the nodes report")
    parser.add_argument(
        "--allow-tuning",
        metavar="LIST",
        help="the daemons' allowTuning; without this, the next or --fleet, they alone check it",
    )
    parser.add_argument("--allow-governors", metavar="LIST", help="their allowGovernors")
    parser.add_argument(
        "--api-server", metavar="URL", help="the Kubernetes API (that of the pod's cluster)"
    )
    parser.add_argument(
        "--service-account-dir",
        type=options.path,
        default=SERVICE_ACCOUNT,
        metavar="PATH",
        help=f"holds token and ca.crt for the API ({SERVICE_ACCOUNT})",
    )
    options.add_log_format(parser)


def main(args: argparse.Namespace) -> int:
    start_logging(as_json=args.log_format == "json")
    asyncio.run(_run(args))
    return 0


async def _run(args: argparse.Namespace) -> None:
    tickets = tuple(dict.fromkeys(args.resource or names.DEFAULT_RESOURCES))
    settings = WebhookSettings(
        tickets,
        args.any_namespace,
        knobs=_knobs(args),
        pod_level_resources=args.pod_level_resources,
    )
    tls = reloading_context(args.tls_cert, args.tls_key)
    lookups = Lookups(_api_server(args.api_server), args.service_account_dir)
    host, port = args.address
    nodes = NodeReports(lookups.client) if args.fleet else None
    reviewer = Reviewer(settings, lookups, args.dra, nodes)
    jobs = [asyncio.create_task(serve(reviewer, host, port, tls))]
    jobs += [asyncio.create_task(nodes.run())] if nodes else []
    # The server ends at a signal. The other job ends only by a bug, which must not go unseen.
    await next(asyncio.as_completed(jobs))


def _knobs(args: argparse.Namespace) -> tuple[str, ...] | None:
    if args.allow_tuning is None and args.allow_governors is None:
        return None
    with blaming("--allow-tuning"):
        tunings = parse_tunings(args.allow_tuning)
    with blaming("--allow-governors"):
        return Config(
            allow_tuning=tunings, allow_governors=parse_governors(args.allow_governors)
        ).knobs


def _ticket(name: str) -> str:
    if not re.fullmatch(names.RESOURCE_NAME, name) or name == names.BUDGET_RESOURCE:
        raise argparse.ArgumentTypeError(
            f"{quote(name)} is no ticket; use a name such as {names.DEFAULT_RESOURCES[0]}"
        )
    return name


def _api_server(given: str | None) -> str:
    if given is None:
        if not (url := in_cluster_url()):
            raise BadInputError("KUBERNETES_SERVICE_HOST is unset; outside a pod, use --api-server")
        return url
    if not re.fullmatch(r"https://[^\s/]+(/\S*)?", given):
        raise BadInputError(f"--api-server {quote(given)} must be https://HOST:PORT")
    return given
