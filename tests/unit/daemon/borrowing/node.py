"""A node whose pools borrow. Core N has CPUs N and N+8, and CPU 0 is reserved.

NUMA node 0 has cores 0 to 3.
"""

import pytest

from tests.machines import cpus
from tests.standins.pages import scrape
from tests.standins.plugin_chain import Chain, Keeper


def pools(rig):
    return [f"{pool['cpus']} {pool['borrowed']}" for pool in rig.status()["pools"]]


def fallbacks(port):
    return [scrape(port)[f"pool_{name} numa0"] for name in ("away", "on_reserved")]


def plain(rig, exclusive):
    return rig.run(exclusive=exclusive, mixed=False)


def in_kernel(rig, container):
    return (rig.runtime.cgroup(container) / "cpuset.cpus").read_text().strip()


def add_keeper(rig, is_first):
    chain, both = Chain(), [rig.runtime.link, Keeper(rig.run_dir, rig.runtime.name)]
    chain.plugins, rig.runtime.link = both[::-1] if is_first else both, chain


def list_as(rig, container, exclusive):
    rig.list_pod(rig.runtime.pods[container.pod_sandbox_id], container, list(cpus(exclusive)))


def resize(rig, container, count, named=""):
    rig.runtime.update(container, named, quota=100_000 * count, shares=1024 * count)


EITHER_ORDER = pytest.mark.parametrize("keeper_is_first", [False, True])
