"""How much of its pool and of its exclusive CPUs a container used, in CPUs."""

from dataclasses import dataclass

from nodeplugin.verify.observed import Seen, Thread


@dataclass(frozen=True, slots=True)
class Usage:
    shared: float
    exclusive: float
    busiest_on_pool: Thread | None


def usage(seen: Seen) -> Usage:
    """The kernel keeps no time per thread and CPU, so a thread counts where it last ran."""
    exclusive = seen.promise.exclusive
    busy = [thread for thread in seen.threads if thread.busy]
    on_pool = [thread for thread in busy if thread.last_cpu not in exclusive]
    return Usage(
        shared=sum(thread.busy for thread in on_pool),
        exclusive=sum(thread.busy for thread in busy if thread.last_cpu in exclusive),
        busiest_on_pool=max(on_pool, key=lambda thread: thread.busy, default=None),
    )
