"""Pods that crowd a pool, and the checks on them that several clusters share."""

import time

from nodeplugin.host.cgroups import CAP_NAME
from testbed import container, pod, wait_for
from tests import programs, real

METRICS = "127.0.0.1:9479"
_SCRAPE = f"""
import re, urllib.request
page = urllib.request.urlopen("http://{METRICS}/metrics").read().decode()
print(sum(map(float, re.findall(r"^nodeplugin_pool_wait_seconds_total\\S* (.*)", page, re.M))))
"""


def tenant(name, busy, cpu=1, poller=False, **options):
    """Return a pod in which Debian's busybox runs `busy` endless loops on the pool."""
    loop = "taskset -c $SHARED_CPUS yes >/dev/null &"
    last = "exec /bin/threads poller:exclusive:spin" if poller else "wait"
    script = f"trap exit TERM; for n in $(seq {busy}); do {loop} done; {last}"
    return pod(name, container(cpu=str(cpu), command=["sh", "-c", script], **options))


def use(apps, seconds):
    """Return each container's part of the time that they all get on the pool."""

    def ran():
        return [sum(t.seconds for t in programs.tasks(app) if t.name == "yes") for app in apps]

    before = ran()
    time.sleep(seconds)
    grown = [last - first for first, last in zip(before, ran(), strict=True)]
    return [each / sum(grown) for each in grown]


def cap(app):
    """Return the CPUs that the container's cap allows on cgroup v2, or None if it has no limit."""
    words = app.node.run("cat", app.cgroup / CAP_NAME / "cpu.max", check=False).stdout.split()
    return int(words[0]) / int(words[1]) if words and words[0] != "max" else None


def wait_held(app):
    wait_for(lambda: cap(app), f"{app.pod} to be held back", 60)
    return wait_for(lambda: real.problems(app.node).get("held_back"), "the report")


def waited(node):
    """Return the seconds that the daemon's metric has counted."""
    return float(node.run("python3", "-ISc", _SCRAPE).stdout)
