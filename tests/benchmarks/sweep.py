"""The cost of guard, pin and budget, on real threads in real cgroups. This benchmark needs root."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from nodeplugin.host.cgroups import Cgroups
from testbed import cgroups as testbed_cgroups
from testbed import workspace
from tests.benchmarks.figures import Figure, cpu_percent
from tests.machines import MEMORY
from tests.standins.rig import Rig, eventually

CONTAINERS, THREADS = 20, 50
SECONDS = 24  # long enough for the daemon to read each thread's name twice
ROOT = Path("/sys/fs/cgroup")
# The workload joins its cgroup, starts idle threads, and waits for the end of its input.
WORKLOAD = f"""
import os, sys, threading
open(sys.argv[1], "w").write(str(os.getpid()))
for _ in range({THREADS - 1}): threading.Thread(target=threading.Event().wait, daemon=True).start()
open(f"/proc/self/task/{{threading.enumerate()[-1].native_id}}/comm", "w").write("pmd-0")
print(flush=True); sys.stdin.read()
"""


def _start_workload(stack, cgroups, path):
    directory = Path(cgroups.directory("cpu", path))
    directory.mkdir(parents=True)
    if cgroups.v2:
        for parent in (directory.parent.parent, directory.parent):
            (parent / "cgroup.subtree_control").write_text("+cpu")
    command = [sys.executable, "-ISc", WORKLOAD, directory / "cgroup.procs"]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    stack.enter_context(process).stdout.readline()
    return process


def sweep():
    """Measure the daemon's CPU with 20 containers of 50 threads: plain, pinned, budgeted."""
    cgroups = Cgroups(ROOT)
    with contextlib.ExitStack() as stack:
        # The sweep uses the testbed's cgroup, which the workspace also clears away.
        stack.enter_context(workspace.claim())
        rig = Rig(Path(stack.enter_context(tempfile.TemporaryDirectory(dir=MEMORY))))
        stack.callback(rig.close)
        rig.kubelet.allocatable = [1]
        rig.start({"sharedCpus": "0"}, f"--cgroup-root={ROOT}")

        def run(path, budget, **wishes):
            pod = rig.pod(parent=path.rpartition("/")[0], **wishes)
            container = rig.container(pod, "1", budget=budget)
            container.linux.cgroups_path, container.linux.resources.cpu.quota.value = path, -1
            rig.runtime.create(container)
            rig.runtime.start(container)
            return container

        paths = [f"/{testbed_cgroups.NAME}/pod{number}/app" for number in range(CONTAINERS)]
        workloads = [_start_workload(stack, cgroups, path) for path in paths]
        plain = [run(path, budget=0) for path in paths]
        unused = cpu_percent(rig.daemon.pid, SECONDS)
        for container in plain:
            rig.runtime.stop(container)
        pinned = [run(path, budget=0, pin="pmd-*,reactor_*") for path in paths]
        threads = [thread for path in paths for thread in cgroups.threads(path)]
        eventually(
            lambda: (
                sum(os.sched_getaffinity(each) == {0} for each in threads)
                == len(threads) - CONTAINERS
            )
        )
        time.sleep(3)
        matching = cpu_percent(rig.daemon.pid, SECONDS)
        assert sum(os.sched_getaffinity(each) == {1} for each in threads) == CONTAINERS
        for container in pinned:
            rig.runtime.stop(container)
        for thread in threads:
            os.sched_setaffinity(thread, {0, 1})
        for path in paths:
            run(path, budget=1)
        # The containers' own cgroups are empty once every thread is in a cap.
        eventually(lambda: not any(cgroups.threads(path) for path in paths))
        eventually(lambda: all(os.sched_getaffinity(each.pid) == {0} for each in workloads))
        time.sleep(2)
        used = cpu_percent(rig.daemon.pid, SECONDS)
    yield Figure("Daemon while it sweeps 1,000 threads", used, "% of a CPU", at_most=1)
    yield Figure("The same, with names to match and no budget", matching, "% of a CPU", at_most=1)
    yield Figure("Daemon when no container uses the sweep", unused, "% of a CPU", at_most=0.1)
