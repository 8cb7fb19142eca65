"""Says who gave a thread its mask, and why."""

from typing import NamedTuple

from nodeplugin.placement.threads.model import Why
from nodeplugin.verify.observed import Seen, Thread

_REASONS = {
    Why.START: "it has the exclusive CPUs, on which its container starts",
    Why.QUIET: "it left the CPU of a poller in its process",
    Why.DESCENDANT: "it left the CPU of a poller in an ancestor of its process",
    Why.EXEC: "it is an exec, and there is a poller",
    Why.HOUSEKEEPING: "its name marks it as housekeeping",
    Why.RETURNED: "it has its own mask back",
    Why.GUARD: "the guard moved it",
    Why.PIN: "pin matches its name",
    Why.INHERITED: "it had only inherited a CPU that pin needs",
}


class MaskOrigin(NamedTuple):
    who: str
    code: str
    reason: str

    def __str__(self) -> str:
        return f"{self.who}: {self.code}"


def origin(seen: Seen, thread: Thread) -> MaskOrigin:
    promise, online = seen.promise, seen.cpuset or seen.promise.cpuset
    has_first_mask = promise.auto and thread.mask == promise.exclusive & online
    if why := thread.why or (Why.START if has_first_mask else None):
        return MaskOrigin("nodeplugin", why.value, _REASONS[why])
    if thread.mask >= online:
        return MaskOrigin("runtime", "unpinned", "it has the whole cpuset")
    return MaskOrigin("program", "chosen", "it chose or inherited this mask")
