"""The answer of `advise`. Each field is a key of its JSON, in camel case.

CPUs are counts here, and never CPU lists. A demand is in percent of one CPU, as a budget is.
"""

from collections.abc import Sequence
from typing import Any

from nodeplugin.status import Report

DEFAULT_SECONDS = 60.0
MIN_SECONDS = 1.0


class ThreadAdvice(Report, frozen=True, kw_only=True):
    """The threads of one container that have the same name."""

    name: str
    count: int
    demand: int  # of them all
    why: str = ""  # a hot thread keeps a CPU as it is "polling", "busy", "real-time" or a "worker"


class ContainerAdvice(Report, frozen=True, kw_only=True):
    name: str  # NAMESPACE/POD/CONTAINER
    cpus: int
    suggested_cpus: int
    budget: int  # the demand of its housekeeping
    hot_cpus: int = 0  # how many hot threads it had at once
    uses_pool: bool = False  # it has a pool, or needs one for `suggested_cpus`
    mixed: bool = False  # it has a pool already
    present_budget: int | None = None
    request_fits: bool | None = None  # these two are None unless it is mixed
    budget_fits: bool | None = None
    hot_threads: Sequence[ThreadAdvice] = ()
    housekeeping: Sequence[ThreadAdvice] = ()
    reason: str = ""
    # The change to its manifest: keys to set on the pod, and on the container.
    annotations: dict[str, str] = {}  # noqa: RUF012 (msgspec copies an empty default)
    resources: dict[str, Any] = {}  # noqa: RUF012
    warnings: Sequence[str] = ()


class LeftOut(Report, frozen=True):
    name: str
    reason: str


class Advice(Report, frozen=True, kw_only=True):
    seconds: float  # for how long it looked
    containers: Sequence[ContainerAdvice]
    freed_cpus: int
    pool_cpus: int
    net_cpus: int  # the CPUs freed less the pool's
    freed_without_pool: int = 0  # that part of `freed_cpus` which lower requests alone would free
    adopt: bool = False
    verdict: str = ""
    plan_flags: Sequence[str] = ()  # empty if no layout fits the machine
    percentile: int = 95
    window_seconds: float = 1.0
    cpu_multiple: int = 1
    left_out: Sequence[LeftOut] = ()
    notes: Sequence[str] = ()
