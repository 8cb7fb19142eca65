"""Recognises programs that size themselves by their CPUs, and so would lose a worker."""

from collections import Counter

from nodeplugin.advice.roles import Roles, stem
from nodeplugin.placement.threads.names import matcher
from nodeplugin.text import quote

# The threads that give a program away, what it does, and what to do about it.
_KNOWN = {
    ("dpdk-worker*", "rte-worker-*", "lcore-worker-*"): (
        "DPDK starts an lcore for each CPU, and its main lcore takes one. Put that on the pool, "
        'as with --lcores "0@($SHARED_CPUS),1@$EXCLUSIVE_CPUS" for one worker'
    ),
    ("pmd-c*",): "Open vSwitch polls on the CPUs of its pmd-cpu-mask. Set that for the new CPUs",
    ("vpp_wk_*",): "VPP's main thread takes a CPU. Set main-core to a CPU of the pool",
    ("reactor_*",): "SPDK starts a reactor for each CPU of its core list. Check that list",
    ("reactor-*",): "Seastar starts a shard for each CPU. Check --smp, and how data is sharded",
    ("wrk:worker_*",): "Envoy starts a worker for each CPU. Set --concurrency",
    ("haproxy",): "HAProxy starts a thread for each CPU. Set nbthread",
    ("CPU */KVM", "CPU */TCG"): "KubeVirt fills the cpuset with virtual CPUs. Check their pinning",
}


def sizing(roles: Roles) -> str | None:
    """Say how the program depends on its number of CPUs, and the remedy, or return None."""
    threads = roles.seen.threads
    for patterns, text in _KNOWN.items():
        if any(matcher(patterns)(thread.name) for thread in threads):
            return text
    if roles.is_go:
        return "Go runs as many goroutines at once as it has CPUs. Set GOMAXPROCS"
    if roles.is_java:
        return "Java sizes its thread pools by its CPUs. Set -XX:ActiveProcessorCount"
    cpus, last = len(roles.seen.subject.exclusive), len(roles.seen.short_lived) - 1
    kinds = Counter(stem(thread.name) for thread in threads if last in thread.windows)
    # The main thread may be one of the workers under another name, or bear theirs and be none.
    for kind, count in kinds.most_common():
        if count > 1 and abs(count - cpus) <= 1:
            return (
                f"It has {count} threads called {quote(kind)} on {cpus} CPUs. If it starts them "
                "by its CPUs, give it their number"
            )
    return None
