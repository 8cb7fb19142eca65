"""The rule that sends threads to the pool by their names."""

from nodeplugin.placement.grant import Request
from nodeplugin.placement.threads.model import POOL, Cpus, KnownThread, Wanted, Why
from nodeplugin.placement.threads.names import matcher

# DPDK puts its control threads on its main lcore's CPU, where no poller may be to displace them.
DPDK_CONTROL_THREADS = (
    *("dpdk-intr", "dpdk-mp-*", "dpdk-telemet*", "dpdk-vhost*"),
    *("eal-intr-thread", "rte_mp_*", "telemetry-v*"),  # their names before DPDK 23.11
)


def patterns(request: Request) -> tuple[str, ...]:
    """Return the patterns of a container's housekeeping threads."""
    by_default = request.auto or request.wishes.pin
    return request.wishes.housekeeping + (DPDK_CONTROL_THREADS if by_default else ())


def wanted(thread: KnownThread, patterns: tuple[str, ...], cpus: Cpus) -> Wanted | None:
    """Return the pool for a housekeeping thread, and None for a thread that other rules decide."""
    if thread.real_time or not (patterns and cpus.pool):
        return None
    if thread.why == Why.HOUSEKEEPING:
        # A new thread may have chosen the pool, and not inherited it, so it stays under any name.
        stays = thread.inherited or matcher(patterns)(thread.name)
        return Wanted(POOL, Why.HOUSEKEEPING) if stays else None
    has_chosen_the_pool = not thread.given and thread.mask.isdisjoint(cpus.exclusive)
    if has_chosen_the_pool or not matcher(patterns)(thread.name):
        return None
    return Wanted(POOL, Why.HOUSEKEEPING)
