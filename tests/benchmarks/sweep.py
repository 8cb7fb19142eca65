"""The cost of the sweep, on real threads in real cgroups. These benchmarks need root."""

import contextlib
import os
import statistics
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
CROWD, CREATIONS = 10_000, 1000
SECONDS = 24  # long enough for the daemon to read each thread's name twice
CONFIG = {"sharedCpus": "0", "maxContainers": 2000}
ROOT = Path("/sys/fs/cgroup")
# The workload joins its cgroups and starts idle threads. Its main thread wakes ten times a second,
# so that the container never looks asleep, and polls from the first line of input to the second.
WORKLOAD = """
import os, select, sys, threading
for file in sys.argv[2:]: open(file, "w").write(str(os.getpid()))
threading.stack_size(65536)
for _ in range(int(sys.argv[1]) - 1):
    (last := threading.Thread(target=threading.Event().wait, daemon=True)).start()
open(f"/proc/self/task/{last.native_id}/comm", "w").write("pmd-0")
print(flush=True)
for pause in (0.1, 0, 0.1):
    while not select.select([0], [], [], pause)[0]: pass
    os.read(0, 1)
"""


class SweptNode:
    """A daemon between stand-ins, whose containers are real processes in real cgroups."""

    def __init__(self, stack, *flags, **options):
        self.cgroups, self._stack, self.workloads = Cgroups(ROOT), stack, {}
        # The sweep uses the testbed's cgroup, which the workspace also clears away.
        stack.enter_context(workspace.claim())
        self.rig = rig = Rig(Path(stack.enter_context(tempfile.TemporaryDirectory(dir=MEMORY))))
        stack.callback(rig.close)
        rig.kubelet.allocatable = [1]
        rig.start(CONFIG, f"--cgroup-root={ROOT}", *flags, **options)

    def start_workload(self, threads):
        return self.start_program(sys.executable, "-ISc", WORKLOAD, str(threads))

    def start_program(self, *argv, cpus=1):
        """Start a program that joins the cgroups named after `argv`, and then prints a line.

        Its pod has the weight of one with that many exclusive CPUs.
        """
        path = f"/{testbed_cgroups.NAME}/pod{len(self.workloads)}/app"
        directories = {Path(self.cgroups.directory(c, path)).resolve() for c in ("cpu", "cpuacct")}
        for directory in directories:
            directory.mkdir(parents=True)
            for parent in (directory.parent.parent, directory.parent) if self.cgroups.v2 else ():
                (parent / "cgroup.subtree_control").write_text("+cpu")
        weight, for_one = ("cpu.weight", 100) if self.cgroups.v2 else ("cpu.shares", 1024)
        Path(self.cgroups.directory("cpu", path)).with_name(weight).write_text(str(cpus * for_one))
        command = [*argv, *(directory / "cgroup.procs" for directory in directories)]
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self._stack.enter_context(process).stdout.readline()
        self.workloads[path] = process
        return path

    def threads_on(self, cpus):
        threads = (each for path in self.workloads for each in self.cgroups.threads_below(path))
        return sum(os.sched_getaffinity(each) == cpus for each in threads)

    def container(self, path, budget=0, **wishes):
        pod = self.rig.pod(parent=path.rpartition("/")[0], **wishes)
        container = self.rig.container(pod, "1", budget=budget)
        container.linux.cgroups_path, container.linux.resources.cpu.quota.value = path, -1
        return container

    @contextlib.contextmanager
    def running(self, **options):
        """Give each workload a container, with all its threads unpinned at the start."""
        containers = [self.container(path, **options) for path in self.workloads]
        for path, container in zip(self.workloads, containers, strict=True):
            for thread in self.cgroups.threads(path):
                os.sched_setaffinity(thread, {0, 1})
            self.rig.runtime.create(container)
            self.rig.runtime.start(container)
        yield
        for container in containers:
            self.rig.runtime.stop(container)

    def toggle_polling(self, count):
        for process in list(self.workloads.values())[:count]:
            process.stdin.write(b"\n")


def sweep():
    """Measure the daemon's CPU with 20 containers of 50 threads, under each of the rules."""
    total = CONTAINERS * THREADS
    with contextlib.ExitStack() as stack:
        node = SweptNode(stack)
        for _ in range(CONTAINERS):
            node.start_workload(THREADS)

        def figure(name, on_the_pool):
            eventually(lambda: node.threads_on({0}) == on_the_pool, 30)
            time.sleep(5)
            used = cpu_percent(node.rig.daemon.pid, SECONDS)
            assert node.threads_on({0}) == on_the_pool
            return Figure(name, used, "% of a CPU", at_most=1)

        with node.running():
            yield figure("Daemon while it sweeps 1,000 threads", 0)
            node.toggle_polling(CONTAINERS)  # they share CPU 1, so each waits when it does not run
            yield figure("The same, with a poller in each container", total - CONTAINERS)
            node.toggle_polling(CONTAINERS)
        with node.running(pin="pmd-*,reactor_*"):
            yield figure("The same, with names to match", total - CONTAINERS)
        with node.running(budget=1):
            yield figure("The same, with budgets", total)


def crowd():
    """Time creations while the sweep moves 10,000 threads off a poller's CPU, and before."""
    with contextlib.ExitStack() as stack:
        node = SweptNode(stack)
        node.start_workload(CROWD)
        node.toggle_polling(1)
        os.sched_setaffinity(next(iter(node.workloads.values())).pid, {1})

        def creations():
            for _ in range(CREATIONS):
                container = node.container(f"/{testbed_cgroups.NAME}/podnew/app")
                began = time.perf_counter()
                node.rig.runtime.create(container)
                yield 1000 * (time.perf_counter() - began)
                node.rig.runtime.stop(container)
                time.sleep(0.015)

        before = list(creations())
        with node.running():
            during = list(creations())
            assert node.threads_on({0}) == CROWD - 1
    for name, pick in (("median", statistics.median), ("longest", max)):
        detail = f"{pick(during):.1f} against {pick(before):.1f} ms"
        yield Figure(
            f"Creation beside 10,000 threads: {name}", pick(during) / pick(before), "x", detail
        )
