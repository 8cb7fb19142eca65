"""A node on which one container has a borrowed pool, and one still has a reserved pool.

Later releases may add to this scenario, but must not change what is here.
"""

from nodeplugin.placement.threads.model import POOL, Given, Mask, Why
from nodeplugin.store.run_dir import RunDir
from nodeplugin.store.thread_records import Masks, ThreadGroup
from tests.compatibility import scenario
from tests.lending import start

CONFIG = {"sharedCpus": "unallocated", "splitBy": "numa", "threads": "manual", "fairness": False}
# Each thread's start, and what it was given. A stand-in's containers have no threads of their own.
THREADS = {
    11: (1.5, None),
    12: (2.5, Given(Why.QUIET, Mask({4, 5}), Mask({5}))),
    13: (2.5, Given(Why.DESCENDANT, Mask({4}), POOL, was=Mask({4}))),
}


def populate(rig):
    start(rig, {"sharedCpus": "0", "splitBy": "numa"})
    scenario.run(rig, "stays", "1", 0)
    rig.reload(CONFIG)
    rig.wait_remembered("cores_per_pool")
    scenario.run(rig, "borrows", "4", 1, threads="auto", housekeeping="log*")
    rig.runtime.stop(scenario.run(rig, "owner", "7", None, mixed=False))


def save_masks(rig):
    given = [ThreadGroup.of(g, {thread: at}) for thread, (at, g) in THREADS.items() if g]
    chose = {thread: at for thread, (at, g) in THREADS.items() if not g}
    RunDir(rig.run_dir).masks.save("borrows", Masks(1, "borrows", tuple(given), chose))
