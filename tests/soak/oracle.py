"""Checks the documented promises against the kernel and the kubelet, and never asks the daemon."""

import json

from nodeplugin.cpuset import CpuSet
from nodeplugin.host.cgroups import CAP_NAME
from nodeplugin.names import BUDGET_RESOURCE
from testbed import RESOURCE, node_config
from tests.real import Running, cpu_manager_state


def violations(cluster, pods, pools):
    """Return a line for each broken promise.

    `pods` are the pods that should run now, and `pools` has the config's pools by name. One that
    borrows has no CPUs there.
    """
    node = cluster.node
    state = cpu_manager_state(node)
    given_out = CpuSet.union(
        CpuSet.parse(cpus) for pod in state.get("entries", {}).values() for cpus in pod.values()
    )
    found, mixed, budgets = [], 0, 0
    for pod in pods:
        name, limits = pod["metadata"]["name"], pod["spec"]["containers"][0]["resources"]
        limits = limits.get("limits", {})
        running = Running(cluster, name)
        if RESOURCE in limits or "resourceClaims" in pod["spec"]:
            mixed += 1
            budgeted = BUDGET_RESOURCE in limits or "budgeted" in str(
                pod["spec"].get("resourceClaims")
            )
            budgets += budgeted
            checks = _mixed(running, pools, given_out, budgeted)
            checks |= _borrowing(running, given_out) if not any(pools.values()) else {}
        elif "cpu" in limits:
            checks = {"an owner has only its own CPUs": running.cpuset() == running.exclusive()}
        else:
            checks = {
                "an ordinary container has the default cpuset": (
                    running.cpuset() == CpuSet.parse(state["defaultCpuSet"])
                ),
                "an ordinary container has none of our variables": not any(
                    "_CPUS=" in entry for entry in running.environment()
                ),
            }
        found += [
            f"{name}: not true that {promise}" for promise, holds in checks.items() if not holds
        ]
    for what, script, want in (
        ("ticket files", "find /run/nodeplugin/tickets /run/nodeplugin/claims -type f", 3 * mixed),
        ("grant records", "find /run/nodeplugin/*grants -type f", mixed),
        ("workloads", "pgrep -f '^/bin/threads poller'", mixed),
        ("budget cgroups", f"find /sys/fs/cgroup -name {CAP_NAME}", budgets),
    ):
        if (count := len(node.run("sh", "-c", script, check=False).stdout.split())) != want:
            found.append(f"{count} {what} where there should be {want}")
    return found


def _mixed(running, pools, given_out, budgeted):
    exclusive, cpuset, masks = running.exclusive(), running.cpuset(), running.masks()
    shared = cpuset - exclusive
    files = [running.file(name) for name in ("exclusive", "shared", "pool")]
    pool = pools.get(files[2]) or shared
    return {
        "it has all its exclusive CPUs": exclusive <= cpuset,
        "the rest of its cpuset is one pool": bool(shared) and shared == pool,
        "no shared CPU is given out": not shared & given_out,
        "its files are current": files[:2] == [str(exclusive), str(shared)] and files[2] in pools,
        "it has its variables": f"EXCLUSIVE_CPUS={exclusive}" in running.environment(),
        "it has no quota": running.quotas() == [None, None],
        "it was never throttled": running.throttled() == [0, 0],
        "its poller is pinned": masks.get("poller") == exclusive,
        "its poller never left": running.cpus_seen("poller") <= exclusive,
        "its pool thread is on the pool": masks.get("chores") == shared,
        "its budget holds": not budgeted or running.thread_cgroups().get("chores") == CAP_NAME,
    }


def _borrowing(running, given_out):
    shared = running.shared()
    lists = " ".join(
        f"/sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list" for n in shared
    )
    cores = CpuSet.union(map(CpuSet.parse, running.node.sh(f"cat /dev/null {lists}").split()))
    config = json.loads(running.node.read(node_config.KUBELET))
    is_reserved = shared <= CpuSet.parse(config["reservedSystemCPUs"])
    is_whole = cores == shared and not cores & given_out
    return {
        "it borrows whole cores that nobody holds, or is on reserved CPUs": is_whole or is_reserved
    }


def footprint(node):
    """Return the daemon's resident KiB and its number of open descriptors."""
    pid = node.daemon_pid()
    resident = node.sh(f"grep VmRSS /proc/{pid}/status").split()[1]
    return int(resident), len(node.sh(f"ls /proc/{pid}/fd").split())
