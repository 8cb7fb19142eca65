"""Checks of guard and budget that run on the host's kernel and in the guest alike."""

import statistics
import time

from nodeplugin.host.cgroups import CAP_NAME
from nodeplugin.names import BUDGET_RESOURCE
from testbed import container, pod, wait_for
from tests import real

# This script starts threads one by one, and prints how long each took to reach the pool.
_TIME_THE_GUARD = """
import os, signal, sys, time
pid, pool = int(sys.argv[1]), set(map(int, sys.argv[2:]))
for _ in range(3):
    known = set(os.listdir(f"/proc/{pid}/task"))
    os.sched_setaffinity(pid, range(os.cpu_count()))  # or the new thread would inherit the pool
    os.kill(pid, signal.SIGUSR1)
    while not (new := set(os.listdir(f"/proc/{pid}/task")) - known): time.sleep(0.01)
    born, thread = time.monotonic(), int(new.pop())
    while os.sched_getaffinity(thread) != pool and time.monotonic() < born + 20: time.sleep(0.01)
    print(time.monotonic() - born)
"""


def check_guard(cluster):
    command = ["/bin/threads", "poller:exclusive:tick", "plain:any:idle"]
    annotations = {"nodeplugin.io/guard": "true"}
    [app] = real.run_pods(
        cluster, pod("guarded", container(command=command), annotations=annotations)
    )
    node, exclusive, pool = cluster.node, app.exclusive(), app.shared()
    wanted = {"threads": pool, "plain": pool, "poller": exclusive}
    wait_for(lambda: app.masks() == wanted, "the guard to move the unpinned threads")

    delays = node.run(
        "python3", "-ISc", _TIME_THE_GUARD, str(app.pid), *map(str, pool)
    ).stdout.split()
    print("seconds until a new thread was on the pool:", delays)
    assert statistics.median(map(float, delays)) < 1

    probe = "sleep 1; grep Cpus_allowed_list /proc/$$/status; :"
    assert cluster.exec("guarded", "sh", "-c", probe).split()[1] == str(pool)
    assert app.cpus_seen("poller") == exclusive
    return app


def check_budget(cluster):
    command = ["/bin/threads", "poller:exclusive:spin", "runaway:any:spin"]
    spec = container(command=command, limits={BUDGET_RESOURCE: 20})
    # Neither annotation may widen the budget or turn it off.
    annotations = {"nodeplugin.io/guard": "false", BUDGET_RESOURCE: "400"}
    [app] = real.run_pods(cluster, pod("budgeted", spec, annotations=annotations))
    app.wait_threads("poller", "runaway")
    wanted = {"threads": CAP_NAME, "runaway": CAP_NAME, "poller": app.cgroup.name}
    wait_for(lambda: app.thread_cgroups() == wanted, "the cap to hold the unpinned threads")
    wait_for(lambda: app.masks()["runaway"] == app.shared(), "the guard that a budget implies")

    began, before = app.ticks()
    time.sleep(8)
    ended, after = app.ticks()
    use = {name: (after[name] - before[name]) / (ended - began) for name in after}
    print("CPUs used:", use)
    assert 0.17 <= use["runaway"] <= 0.23
    assert app.throttled() == [0, 0]
    assert app.times_throttled(app.cgroup / CAP_NAME) > 0
    assert app.thread_cgroups() == wanted
    # An exec joins the container's own cgroup, which the cap has made a parent.
    assert CAP_NAME in cluster.exec("budgeted", "sh", "-c", "sleep 2; cat /proc/$$/cgroup; :")

    # A new containerd asks runc for each container's processes, which a threaded cgroup can fail.
    cluster.node.restart(cluster.node.runtime.name)
    real.wait_ready(cluster)
    assert [each["id"] for each in real.status(cluster.node)["containers"]] == [app.id]
    wait_for(lambda: app.thread_cgroups() == wanted, "the cap to hold them again")
    app.assert_untouched()

    too_much = {BUDGET_RESOURCE: cluster.allocatable(BUDGET_RESOURCE) - 19}
    cluster.create(pod("greedy", container(limits=too_much)))
    real.wait_event(cluster, "greedy", f"Insufficient {BUDGET_RESOURCE}")
    assert cluster.pod("greedy")["status"]["phase"] == "Pending"
    cluster.delete_pods("greedy")

    # A capped thread that pins itself to an exclusive CPU is let out.
    cluster.node.sh(f"taskset -pc {app.exclusive()} {app.pid}")
    wait_for(lambda: app.thread_cgroups()["threads"] == app.cgroup.name, "it to be let out")
    cluster.delete_pods("budgeted")
    wait_for(lambda: cluster.node.run("test", "-e", app.cgroup, check=False).returncode, "removal")
