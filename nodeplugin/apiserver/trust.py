"""Decides how far a node's report can be believed. A report is true, or says that it does not know.

Whoever reads reports asks here whether one is current, whole, healthy, or about a given policy.
"""

import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec

from nodeplugin.apiserver import fleet
from nodeplugin.apiserver.fleet import FindingStatus, SharedCpuNodeStatus
from nodeplugin.text import plural

# The most entries in each list of a status. They keep the object well under the API server's limit.
MOST = {"pools": 1000, "knobs": 50, "containers": 1000, "waiting": 100}
MOST |= {"problems": 50, "findings": 50}
STOPPED = "Stopped"  # the reason of each condition, once the daemon has said goodbye
READ_SECONDS = 5  # a daemon that runs has heard of a new policy by then


class Doubt(NamedTuple):
    """Why a report may not be true any more."""

    state: Literal["missing", "stopped", "dead", "stale", "unknown"]
    message: str
    fix: str


MISSING = Doubt(
    "missing", "no daemon reports for it", "run the daemon there, with --fleet or --policy"
)


def stopped(message: str) -> list[fleet.Condition]:
    """Return the conditions of a node whose daemon has gone, and knows nothing of what follows."""
    values = {"Ready": "False", "ConfigApplied": "Unknown", "Healthy": "Unknown"}
    return [fleet.Condition(kind, value, STOPPED, message) for kind, value in values.items()]


def heartbeats(
    nodes: Iterable[fleet.SharedCpuNode], leases: Iterable[fleet.Lease]
) -> dict[str, fleet.Lease]:
    """Return each node's heartbeat by the node's name.

    A Lease counts only in the namespace that the node reports, as anyone could have made another.
    """
    by_place = {(each.metadata.namespace, each.metadata.name): each for each in leases}
    return {
        node.metadata.name: lease
        for node in nodes
        if (
            lease := by_place.get(
                (node.status.lease_namespace, fleet.heartbeat_name(node.metadata.name))
            )
        )
    }


def heard_at(heartbeat: fleet.Lease | None) -> float | None:
    """Return when the heartbeat came, by the API server's clock, as a node's own can be far off."""
    if not heartbeat or not heartbeat.spec.renew_time:
        return None
    writes = heartbeat.metadata.managed_fields
    stamps = (each.time for each in writes if each.time and each.is_renewal)
    return max(stamps, default=heartbeat.spec.renew_time).timestamp()


def doubt(status: SharedCpuNodeStatus, heartbeat: fleet.Lease | None, now: float) -> Doubt | None:
    """Say why a status is not to be taken as current, or return None if it is."""
    if (ready := status.condition("Ready")).reason == STOPPED:
        return Doubt("stopped", ready.message, "start it, or delete the node's SharedCpuNode")
    if not status.lease_namespace:
        return Doubt("unknown", "its daemon has yet to report", "if this lasts, read its log")
    if not heartbeat or (heard := heard_at(heartbeat)) is None:
        return Doubt("dead", "its daemon has no heartbeat", "read its log")
    age, lasts = now - heard, heartbeat.spec.lease_duration_seconds
    if age < -fleet.HEARTBEAT_SECONDS:
        ahead = f"its heartbeat is dated {duration(-age)} ahead of this machine's clock"
        return Doubt("unknown", ahead, "set the clocks of this machine and the API server right")
    if age > max(lasts, fleet.DEAD_SECONDS):
        fix = "read its log; if it runs, check this machine's clock against the API server's"
        return Doubt("dead", f"its daemon has not been heard from for {duration(age)}", fix)
    if lasts == fleet.VOID_SECONDS:
        why = heartbeat.metadata.annotations.get(fleet.STALE_ANNOTATION, "no cause is given")
        fix = "check the daemon's rights, and its way to the API server"
        return Doubt("stale", f"its report is out of date: {why}", fix)
    return None


def living(nodes: Sequence[fleet.SharedCpuNode], leases: Iterable[fleet.Lease]) -> set[str]:
    """Return the names of the nodes whose reports are current."""
    beats, now = heartbeats(nodes, leases), time.time()
    named = ((node.metadata.name, node.status) for node in nodes)
    return {name for name, status in named if not doubt(status, beats.get(name), now)}


def left_out(status: SharedCpuNodeStatus, *lists: str) -> str | None:
    """Say what these lists of a status lack, or return None if they are whole."""
    lacks = []
    for name in lists:
        noun = "waiting container" if name == "waiting" else name.removesuffix("s")
        if name == "containers":
            count = status.container_count - len(status.containers)
        elif status.unlisted:
            count = getattr(status.unlisted, name)
        else:  # an older daemon does not count what it cuts
            count = 0
            lacks += [f"any {noun}s past {MOST[name]}"] * (len(getattr(status, name)) >= MOST[name])
        if count > 0:
            lacks.append(plural(count, f"more {noun}"))
    return f"its report leaves out {', '.join(lacks)}" if lacks else None


def revision(policy: fleet.SharedCpuPolicy) -> str:
    """Identify what a policy says.

    A name and a generation come again when a policy is made anew, or after a restore of etcd.
    """
    spec = msgspec.json.decode(msgspec.json.encode(policy.spec))
    checksum = zlib.crc32(msgspec.json.encode(spec, order="sorted"))
    return f"{policy.metadata.uid}/{checksum:08x}"


def has_tried(
    config: fleet.ConfigStatus, heard: float | None, policy: fleet.PolicyMetadata, its_revision: str
) -> bool:
    """Say whether a status is about this very policy, and not an earlier one of its name."""
    if config.offered != f"{policy.name}/{policy.generation}":
        return False
    if config.offered_revision:
        return config.offered_revision == its_revision
    # An older daemon names no revision. It must at least have run since the policy was made.
    made = policy.creation_timestamp
    return bool(made and heard and heard > made.timestamp() + READ_SECONDS)


def why_unready(status: SharedCpuNodeStatus) -> str | None:
    ready = status.condition("Ready")
    return None if ready.status == "True" else ready.message or "it is starting"


def other_problems(status: SharedCpuNodeStatus) -> list[fleet.ProblemStatus]:
    """Return the problems that the reason for not being ready does not tell already."""
    why = why_unready(status) or ""
    return [problem for problem in status.problems if problem.message not in why]


def findings(status: SharedCpuNodeStatus) -> Iterator[FindingStatus]:
    """Yield all that is wrong by a current status. A node is healthy if none is an error."""
    log = "the daemon's log has more"
    if why := why_unready(status):
        no_policy = status.config.source == "none"
        fix = "give the node a policy that fits it" if no_policy else f"remove that cause; {log}"
        since = status.condition("Ready").last_transition_time or None
        yield FindingStatus("daemon-unready", "error", why, fix, since)
    problems = other_problems(status)
    for problem in (each for each in problems if each.kind == "config"):
        fix = "correct the policy" if status.config.offered else "correct the config"
        yield FindingStatus("config-invalid", "error", problem.message, fix)
    yield from status.findings
    for problem in (each for each in problems if each.kind != "config"):
        fix = f"it clears when its cause does; {log}"
        yield FindingStatus("daemon-problem", "warning", problem.message, fix)


def duration(seconds: float) -> str:
    """Put an age in the largest unit of which it has two."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
