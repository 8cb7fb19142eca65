"""Judges from the scheduler's counters whether a thread polls, is busy or is quiet."""

from typing import NamedTuple

WINDOW_SECONDS = 1.4  # the shortest time between two samples; two sweeps take a little longer
STALE_SECONDS = 8.0  # an average over a longer time would hide a recent change

ACTIVE_SHARE = 0.1  # of a CPU
BUSY_SHARE = 0.5
POLLING_SHARE = 0.9
POLLING_SLEEPS = 2  # a second, at most
POLLING_WINDOWS = 2
QUIET_WINDOWS = 3


class Sample(NamedTuple):
    """A thread's counters at one moment. Times are in seconds."""

    at: float
    ran: float
    waited: float  # for a CPU
    sleeps: int | None = None  # it is dear to read, so it is None for a thread that did little
    runnable: bool = False


class Activity:
    """What a thread did in the last few windows. A window is the time between two samples."""

    __slots__ = ("active", "demand", "last", "polled", "polling", "quiet", "share")

    def __init__(self) -> None:
        self.last: Sample | None = None
        self.share = 0.0  # of the last window in which it ran
        self.demand = 0.0  # in which it ran or waited to run, as a starved thread looks cold
        self.polling = False
        # These count windows in a row.
        self.polled = self.active = self.quiet = 0

    @property
    def is_quiet(self) -> bool:
        return self.quiet >= QUIET_WINDOWS

    def needs_sleeps(self, sample: Sample) -> bool:
        """Say whether the thread did enough since the last sample that it could be a poller."""
        last = self.last
        grown = sample.ran + sample.waited - (last.ran + last.waited if last else 0)
        return self.polling or grown >= ACTIVE_SHARE * WINDOW_SECONDS

    def add(self, sample: Sample) -> None:
        last, self.last = self.last, sample
        if last is None or (seconds := sample.at - last.at) > STALE_SECONDS:
            self.quiet = 0
            return
        self.share = (sample.ran - last.ran) / seconds
        self.demand = self.share + (sample.waited - last.waited) / seconds
        sleeps = (
            None if last.sleeps is None or sample.sleeps is None else sample.sleeps - last.sleeps
        )
        # The times lag by up to a second on a CPU with no tick, and omit a hypervisor's share.
        if sleeps == 0 and last.runnable and sample.runnable:
            self.demand = 1.0
        seldom_sleeps = sleeps is not None and sleeps <= POLLING_SLEEPS * seconds
        self.polled = self.polled + 1 if seldom_sleeps and self.demand >= POLLING_SHARE else 0
        self.polling = self.polled >= POLLING_WINDOWS or (
            self.polling and self.demand >= BUSY_SHARE
        )
        if self.share < ACTIVE_SHARE and self.demand < BUSY_SHARE:
            self.quiet, self.active = self.quiet + 1, 0
        else:
            self.quiet, self.active = 0, self.active + 1
