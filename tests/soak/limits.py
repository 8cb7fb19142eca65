"""Which of the documented limits, if any, made a pod fail or restart."""

import math
import re

from nodeplugin.names import BUDGET_RESOURCE
from testbed import RESOURCE
from testbed.flavours import FLAVOURS

# The daemon has this long to register with a new kubelet. Emulation makes it several times slower.
REGISTRATION_SECONDS = 0.25
EMULATED_REGISTRATION_SECONDS = 1.5


def behind_failure(faults, name, message, has_run):
    # A pod's status can lose the reason when the kubelet kills a pod that it did not admit again.
    denial, seconds_up = _denial(faults.node.log("kubelet"), name)
    message += denial
    has_tickets = not FLAVOURS[faults.cluster.flavour].gates  # through DRA, nothing is excused
    ours = has_tickets and (RESOURCE in message or BUDGET_RESOURCE in message)
    guest = faults.cluster.record.guest
    if ours and faults.unguarded_kubelet_restart:
        return "the kubelet restarted while the daemon was down"
    if ours and faults.daemon_was_away and not has_run:
        return "it was scheduled just as the daemon went down"
    if ours and seconds_up < (EMULATED_REGISTRATION_SECONDS if guest else REGISTRATION_SECONDS):
        return "a new kubelet admitted it before the daemon could register"
    if "not enough cpus" in message and not has_run:
        # The CPU manager admits pods before it forgets the pods deleted just before the restart.
        return "a new kubelet found no exclusive CPU for it"
    return None


def has_second_shim(running):
    """Tell whether the container runs under a different shim from its pod's sandbox.

    When the pod's shim takes 100 ms to dial, containerd starts a second shim. The next restart of
    containerd then ends the pod.
    """
    if running.node.runtime.name != "containerd":
        return False
    siblings = running.node.sh(f"pgrep -P $(ps -o ppid= -p {running.pid})").split()
    return siblings == [str(running.pid)]  # the sandbox's process is not a child of this shim


def _denial(log, name):
    """Return the kubelet's line that denies the pod, and how long its socket had been open then."""
    opened = None
    for line in log.splitlines():
        if '"Starting Kubelet Plugin Manager"' in line:
            opened = _seconds(line)
        elif '"Pod admission denied"' in line and f'pod="default/{name}"' in line:
            return line, (_seconds(line) - opened) % 86400
    return "", math.inf


def _seconds(line):
    hours, minutes, seconds = re.search(r"(\d\d):(\d\d):([\d.]+)", line).groups()
    return int(hours) * 3600 + int(minutes) * 60 + float(seconds)
