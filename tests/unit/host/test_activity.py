"""Reading the kernel's counters of activity, such as /proc/interrupts."""

import os
import threading
from pathlib import Path

from nodeplugin.host import activity, thread_stats, threads
from tests.machines import write

INTERRUPTS = """\
           CPU0       CPU2       CPU10
 24:          7          0        900   PCI-MSIX-0000:00:03.0   1-edge      eth0 rx 1
LOC:       1000         15         16   Local timer interrupts
ERR:          0
"""


def test_columns_are_those_of_the_header(tmp_path):
    rows = activity.read_table(write(tmp_path / "interrupts", INTERRUPTS))
    assert {label: row.counts for label, row in rows.items()} == {
        "24": {0: 7, 2: 0, 10: 900},
        "LOC": {0: 1000, 2: 15, 10: 16},
    }
    assert rows["24"].description.endswith("  eth0 rx 1")
    assert activity.read_table(Path(os.devnull)) == {}  # in a pod, the file is masked like this


def test_steal_is_the_eighth_field(tmp_path):
    stat = write(tmp_path / "stat", "cpu  1 2 3 4 5 6 7 99 9 9\ncpu3 1 2 3 4 5 6 7 50 9 9")
    assert activity.read_steal(stat) == {3: 0.5}


def test_a_threads_name_may_hold_anything():
    def read():
        Path("/proc/thread-self/comm").write_bytes(b") R 1 (\xff\nx")
        own = threading.get_native_id()
        found.extend([thread_stats.read_stat(own), threads.name(own)])

    found = []
    (thread := threading.Thread(target=read)).start()
    thread.join()
    task, name = found
    assert task.name == name == ") R 1 (\N{REPLACEMENT CHARACTER}\nx"
    assert task.runnable
    assert task.last_cpu in os.sched_getaffinity(0)
