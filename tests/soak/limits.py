"""Which of the documented limits, if any, made a pod fail."""

import re

from nodeplugin.names import BUDGET_RESOURCE
from testbed import RESOURCE

# The time that we have to register with a new kubelet. Emulation makes us several times slower.
REGISTRATION_SECONDS = 0.25
EMULATED_REGISTRATION_SECONDS = 1.5


def behind_failure(faults, name, message, has_run):
    ours = RESOURCE in message or BUDGET_RESOURCE in message
    # The kubelet can lose the reason as it kills a running pod that it did not admit again.
    killed = name.startswith("mixed") and name in faults.crashed
    if (ours or killed) and faults.unguarded_kubelet_restart:
        return "the kubelet restarted while the daemon was down"
    if ours and faults.daemon_was_away and not has_run:
        return "it was scheduled just as the daemon went down"
    if (ours or killed) and _was_denied_at_once(faults.cluster, name):
        return "a new kubelet admitted it before any plugin could register"
    if "not enough cpus" in message and not has_run:
        # Its CPU manager admits pods before it forgets those deleted just before its restart.
        return "a new kubelet found no exclusive CPU for it"
    return None


def _was_denied_at_once(cluster, name):
    allowed = EMULATED_REGISTRATION_SECONDS if cluster.record.guest else REGISTRATION_SECONDS
    listening_since = None
    for line in cluster.node.log("kubelet").splitlines():
        if '"Starting Kubelet Plugin Manager"' in line:
            listening_since = _seconds(line)
        elif '"Pod admission denied"' in line and f'pod="default/{name}"' in line:
            return (_seconds(line) - listening_since) % 86400 < allowed
    return False


def _seconds(line):
    hours, minutes, seconds = re.search(r"(\d\d):(\d\d):([\d.]+)", line).groups()
    return int(hours) * 3600 + int(minutes) * 60 + float(seconds)
