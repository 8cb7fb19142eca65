"""What `plan` and `setup` share: their flags, their look at the node, and the plan's files."""

import argparse
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nodeplugin.cli import options
from nodeplugin.config.kubelet.keys import ENFORCED, OPTIONS, POLICY, RESERVED, Version
from nodeplugin.config.kubelet.settings import can_borrow
from nodeplugin.config.node_facts import RuntimeFacts
from nodeplugin.cpuset import CpuSet
from nodeplugin.discovery.kubelet import DEFAULT_ROOT, Kubelet, find_kubelet
from nodeplugin.discovery.node import (
    cgroup_facts,
    kernel_version,
    kubelet_version,
)
from nodeplugin.discovery.runtime import find_runtime
from nodeplugin.discovery.versions import installed_version, parse_version
from nodeplugin.errors import BadInputError
from nodeplugin.host.power import read_policy
from nodeplugin.host.sysfs import read_efficient_cpus, read_machine
from nodeplugin.planning import files, low_latency
from nodeplugin.planning.cores import SPLITS, CoreRequest, Plan, Split, propose
from nodeplugin.planning.distributions import DISTRIBUTIONS, recognise
from nodeplugin.planning.target import Target
from nodeplugin.text import quote


@dataclass(frozen=True, slots=True)
class Proposal:
    plan: Plan
    efficient: CpuSet
    target: Target
    texts: dict[str, str]  # by the name of the file
    kubelet: Kubelet | None
    runtime: RuntimeFacts | None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--system-cores",
        type=_count,
        default=1,
        metavar="N",
        help="cores for host daemons and interrupts, on the whole node (1)",
    )
    parser.add_argument(
        "--shared-cores-per",
        type=_pool_size,
        default="numa=1",
        metavar="LEVEL=N",
        help=f"a pool of N cores for each of {', '.join(SPLITS)} (numa=1)",
    )
    parser.add_argument("--pods", type=_count, metavar="N", help="count the cores that N pods save")
    parser.add_argument(
        "--kubelet-version",
        type=_version,
        metavar="VERSION",
        help="such as 1.32 (asked of this machine's kubelet, unless --sysfs is given)",
    )
    parser.add_argument("--dra", action="store_true", help="insist that the node serve DRA claims")
    options.add_low_latency(parser, "also write")
    parser.add_argument(
        "--distribution",
        type=str.lower,
        choices=DISTRIBUTIONS,
        metavar="NAME",
        help=f"one of {', '.join(DISTRIBUTIONS)} (told by this machine's kubelet)",
    )
    parser.add_argument(
        "--mixed-cpus",
        action="store_true",
        help="write the profile for OpenShift's feature gate MixedCPUsAllocation",
    )
    parser.add_argument("--out", type=options.path, metavar="DIR", help="write the files there")
    parser.add_argument("--force", action="store_true", help="replace files that differ")
    options.add_paths(parser, "--sysfs", "--kubelet-dir", "--procfs", "--cgroup-root")


def make(args: argparse.Namespace) -> Proposal:
    machine = read_machine(args.sysfs)
    efficient = read_efficient_cpus(args.sysfs, machine)
    plan = propose(machine, efficient, CoreRequest(args.system_cores, *args.shared_cores_per))
    quiet = args.low_latency or args.no_balancing
    target = Target(
        version=args.kubelet_version,
        root=str(args.kubelet_dir),
        dra=args.dra,
        low_latency=quiet,
        no_balancing=args.no_balancing,
        mixed_cpus=args.mixed_cpus,
    )
    if named := DISTRIBUTIONS.get(args.distribution):
        root = named.root if args.kubelet_dir == DEFAULT_ROOT else target.root
        target = replace(
            target,
            distribution=named,
            root=root,
            service=named.service,
            drop_in_dir=named.drop_in_dir,
        )
    kubelet, runtime = None, None
    # Another machine's sysfs says nothing about this machine's kubelet.
    if args.sysfs == Path("/sys") or args.procfs != Path("/proc"):
        with suppress(BadInputError):  # a broken config is for `doctor` to report
            kubelet = find_kubelet(args.kubelet_dir, args.procfs)
        runtime = find_runtime(args.procfs, kubelet.runtime_socket if kubelet else None)
        cgroups = cgroup_facts(args.cgroup_root)
        settings = kubelet.settings if kubelet else None
        target = replace(
            _for_kubelet(target, kubelet),
            could_borrow=bool(
                settings
                and not plan.shared <= settings.reserved
                and can_borrow(settings, kernel_version(args.procfs))
            ),
            cgroup_version=cgroups.version if cgroups else None,
            resets_affinity=runtime.resets_affinity if runtime else None,
        )
    policy = read_policy(args.sysfs, plan.exclusive.first)
    allowed = low_latency.allowed(bool(policy and low_latency.GOVERNOR in policy.governors))
    texts = files.render_files(plan, target, allowed if quiet else {})
    texts |= low_latency.render_files(plan, args.no_balancing) if quiet else {}
    return Proposal(plan, efficient, target, texts, kubelet, runtime)


def _for_kubelet(target: Target, kubelet: Kubelet | None) -> Target:
    if kubelet:
        settings = kubelet.settings
        written = [POLICY, OPTIONS, RESERVED, *settings.reserved_cgroups]
        written += [ENFORCED] if settings.reserved_cgroups else []
        target = replace(
            target,
            flags=tuple(
                f for key in written if (f := settings.where(key)) in settings.flags_in_force()
            ),
            reserved_cgroups=settings.reserved_cgroups,
            enforced=settings.enforced,
        )
    if not (kubelet and kubelet.process):
        return replace(target, version=target.version or installed_version("kubelet"))
    distribution = target.distribution or recognise(kubelet.process.name, kubelet.places)
    unit_is_unseen = kubelet.service == "kubelet"
    return replace(
        target,
        version=target.version or kubelet_version(kubelet),
        root=kubelet.root,
        service=distribution.service if unit_is_unseen and distribution else kubelet.service,
        drop_in_dir=kubelet.drop_in_dir or (distribution.drop_in_dir if distribution else None),
        distribution=distribution,
    )


def _count(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,6}\s*", text) or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{quote(text)} must be a whole number, 1 or more")
    return int(text)


def _pool_size(text: str) -> tuple[Split, int]:
    level, equals, count = text.partition("=")
    for split in SPLITS:
        if equals and split == level.strip().lower():
            return split, _count(count)
    raise argparse.ArgumentTypeError(
        f"{quote(text)} must be LEVEL=N, such as numa=1; the levels are {', '.join(SPLITS)}"
    )


def _version(text: str) -> Version:
    if (version := parse_version(text)) and version[0] == 1:
        return version
    raise argparse.ArgumentTypeError(f"{quote(text)} must be a Kubernetes version, such as 1.32")
