"""The result type, rigs and measuring helpers that the benchmarks share."""

import contextlib
import math
import statistics
import tempfile
import time
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from nodeplugin.stubs import nri_pb2 as nri
from tests.machines import MEMORY, build_machine
from tests.standins.rig import Rig


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    detail: str = ""
    at_most: float | None = None
    at_least: float | None = None

    @property
    def holds(self):
        low = self.at_least is None or self.value >= self.at_least
        return low and (self.at_most is None or self.value <= self.at_most)


def median_and_interval(values):
    """Return the median, and the ends of its 95% interval by the sign test. That takes six values.

    Unlike a mean's interval, it holds however the values are distributed.
    """
    ranked, size = sorted(values), len(values)
    chances = accumulate(math.comb(size, below) / 2**size for below in range(size))
    outside = max(below for below, chance in enumerate(chances) if chance <= 0.025)
    return statistics.median(ranked), ranked[outside], ranked[-1 - outside]


@contextlib.contextmanager
def large_rig(machine=None):
    """Yield a rig whose machine has, by default, 512 CPUs on two sockets.

    The run directory is in memory, as /run is.
    """
    with tempfile.TemporaryDirectory(prefix="bench-", dir=MEMORY) as root:
        rig = Rig(Path(root).resolve(), machine or build_machine(cores=256))
        rig.kubelet.allocatable = [cpu for cpu in range(512) if cpu % 256 > 3]
        rig.configure({"sharedCpus": "2-3,258-259", "splitBy": "numa", "maxContainers": 2000})
        with contextlib.closing(rig):
            yield rig


def lifelike(rig, number, mixed=True):
    """Build a container whose NRI message is as large as a real one.

    The container and its pod have no quota, as under a kubelet that lifts quotas itself.
    """
    pod = rig.pod(quota="max 100000")
    pod.labels.update({f"app.kubernetes.io/label-{n}": "a-usual-value" for n in range(6)})
    pod.annotations.update({f"kubernetes.io/annotation-{n}": "x" * 40 for n in range(4)})
    cpu = rig.kubelet.allocatable[number % len(rig.kubelet.allocatable)]
    container = rig.container(pod, str(cpu), mixed=mixed, ticket=number)
    container.id = f"{container.id:0>64}"
    container.linux.resources.cpu.quota.value = -1
    container.labels.update({f"io.kubernetes.label.{n}": "x" * 30 for n in range(4)})
    container.env.extend(f"SERVICE_{n}_PORT=tcp://service:443".encode() for n in range(20))
    volumes = f"/var/lib/kubelet/pods/{pod.uid:0>36}/volumes"
    container.mounts.extend(
        nri.Mount(destination=f"/m{n}", source=f"{volumes}/{n}") for n in range(12)
    )
    return container


def run_lifelike(rig, count):
    for number in range(count):
        rig.runtime.create(container := lifelike(rig, number))
        rig.runtime.start(container)


def cpu_percent(pid, seconds):
    """Return the percentage of one CPU that the process uses over the next `seconds`."""
    before = _cpu_seconds(pid)
    time.sleep(seconds)
    return 100 * (_cpu_seconds(pid) - before) / seconds


def _cpu_seconds(pid):
    """Read the process's CPU clock, which is far finer than ticks and counts ended threads."""
    return time.clock_gettime(~pid << 3 | 2)  # what clock_getcpuclockid(3) gives


def resident_mib(pid):
    fields = Path(f"/proc/{pid}/smaps_rollup").read_text().split()
    return int(fields[fields.index("Rss:") + 1]) / 1024
